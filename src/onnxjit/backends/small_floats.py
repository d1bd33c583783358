"""The bit layouts of float16, bfloat16 and the smaller floats, for back ends that convert them by hand."""

import functools
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from onnxjit.ir.dtypes import F32, DType, bits_type


class Format(NamedTuple):
    """A small float type. Codes are bit patterns without the sign."""

    mantissa_bits: int
    bias: int
    sign_bit: int  # its value, or 0 for an unsigned type
    largest: int
    overflow: int  # what infinity becomes
    nan: int
    has_denormals: bool


@functools.cache
def format_of(dtype: DType) -> Format:
    info = ml_dtypes.finfo(dtype)

    def code(number: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(number, F32).astype(dtype).view(bits_type(dtype)))

    sign_bit = 1 << (info.bits - 1) if float(info.min) < 0 else 0
    special = code(float(info.max)), code(math.inf), code(math.nan)
    return Format(info.nmant, code(1) >> info.nmant, sign_bit, *special, has_denormals=bool(sign_bit))
