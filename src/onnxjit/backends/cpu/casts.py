"""Conversions between element types, with the meaning of `ir.primitives.convert`."""

import math

import ml_dtypes
import numpy as np

from onnxjit.backends.cpu.values import Value
from onnxjit.backends.small_floats import format_of
from onnxjit.ir import DType, dtypes
from onnxjit.ir.dtypes import BF16, F16, F32, I32, I64, U8, U32


def _decode(x: Value) -> Value:
    if x.dtype == F16 and x.function.target.converts_half:
        half = x.type.replace("i16", "half")
        return x.derived(
            f"fpext {half} {x.function.assign(f'bitcast {x} to {half}')} to {half.replace('half', 'float')}", F32
        )
    bits = x.view(dtypes.bits_type(x.dtype)).to(I32)
    if x.dtype == BF16:
        return (bits << 16).view(F32)
    form = format_of(x.dtype)
    code = bits & (form.sign_bit - 1)
    value = ((code << (23 - form.mantissa_bits)) + ((127 - form.bias) << 23)).view(F32)
    tiny = code.to(F32) * 2.0 ** (1 - form.bias - form.mantissa_bits) if form.has_denormals else 2.0**-form.bias
    value = (code < 1 << form.mantissa_bits).select(tiny, value)
    value = (code > form.largest).select(math.nan, value)
    if form.largest < form.overflow != form.nan:
        value = code.equals(form.overflow).select(math.inf, value)
    if form.nan == form.sign_bit == form.overflow:
        value = bits.equals(form.nan).select(math.nan, value)
    return (bits & form.sign_bit).differs(0).select(-value, value)


def _encode(x: Value, dtype: DType) -> Value:
    if (x.dtype, dtype) == (F32, F16) and x.function.target.converts_half:
        half = x.type.replace("float", "half")
        return x.derived(
            f"bitcast {half} {x.function.assign(f'fptrunc {x} to {half}')} to {half.replace('half', 'i16')}", F16
        )
    form, info, integer = format_of(dtype), np.finfo(x.dtype), I32 if x.dtype == F32 else I64
    size, dropped = abs(x), info.nmant - form.mantissa_bits
    bits = size.view(integer)
    tie = (bits >> dropped) & 1 if form.mantissa_bits else 1
    code = ((bits + ((1 << (dropped - 1)) - 1) + tie) >> dropped) - (
        (info.maxexp - 1 - form.bias) << form.mantissa_bits
    )
    if form.has_denormals:
        # Adding a number whose last place is the smallest denormal makes the processor round.
        rounder = np.array(2.0 ** (1 - form.bias + dropped), x.dtype)
        code = (size < 2.0 ** (1 - form.bias)).select((size + rounder).view(integer) - int(rounder.view(integer)), code)
    elif x.dtype == F32:  # the smallest value is a denormal of float32, whose exponent field does not tell its size
        code = (size < 1.5 * 2.0**-form.bias).select(0, code)
    code = (code > form.largest).select(form.overflow, code.at_least(0))
    is_negative = x.view(integer) < 0
    if form.nan == form.sign_bit == form.overflow:  # these types have no negative zero
        is_negative = is_negative & code.differs(0)
    code = is_negative.select(code | form.sign_bit, code)
    is_nan = x.differs(x) if form.sign_bit else ~(x > 0)
    return is_nan.select(form.nan, code).to(dtypes.bits_type(dtype)).view(dtype)


def _truncate(x: Value, dtype: DType) -> Value:
    wide = dtype if dtype.itemsize >= 4 else I32
    low, high = dtypes.limits(wide)
    is_high = x >= float(high + 1 if wide != U32 or x.dtype == F32 else high)
    fitting = (is_high | x.differs(x)).select(0, x.at_least(low))
    return is_high.select(high, fitting.to(wide)).to(dtype)


def convert(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if dtypes.is_storage(x.dtype):
        if dtypes.is_float(x.dtype):
            return convert(_decode(x), dtype)
        unused = 8 - ml_dtypes.iinfo(x.dtype).bits
        return convert(x.view(dtypes.widened(x.dtype)) << unused >> unused, dtype)
    if dtypes.is_storage(dtype):
        if dtypes.is_float(dtype):
            return _encode(x if x.is_float else x.to(F32), dtype)
        return (convert(x, U8) & ((1 << ml_dtypes.iinfo(dtype).bits) - 1)).view(dtype)
    return _truncate(x, dtype) if x.is_float and dtype.kind in "iu" else x.to(dtype)
