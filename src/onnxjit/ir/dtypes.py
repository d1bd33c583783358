"""Element types, which are NumPy dtypes.

Arithmetic exists for bool, the standard integers, float32 and float64. The rest are storage types:
they can be moved, gathered, selected and cast, and operators widen them to compute.
"""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
U8: DType = np.dtype(np.uint8)
I16: DType = np.dtype(np.int16)
U16: DType = np.dtype(np.uint16)
I32: DType = np.dtype(np.int32)
U32: DType = np.dtype(np.uint32)
I64: DType = np.dtype(np.int64)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_integer(dtype: DType) -> bool:
    return dtype.name.startswith(("int", "uint"))


def is_signed(dtype: DType) -> bool:
    return dtype.name.startswith("int")


def is_storage(dtype: DType) -> bool:
    return dtype.kind not in "biu" and dtype not in (F32, F64)


def widened(dtype: DType) -> DType:
    """The type in which values of `dtype` are computed."""
    if not is_storage(dtype):
        return dtype
    return F32 if is_float(dtype) else I8 if is_signed(dtype) else U8 if is_integer(dtype) else dtype


def bits_type(dtype: DType) -> DType:
    """The unsigned integer of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


def limits(dtype: DType) -> tuple[Any, Any]:
    """The lowest and highest finite values."""
    if dtype == BOOL:
        return False, True
    if is_float(dtype):
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)


def identity(combiner: str, dtype: DType) -> Any:
    """The value that `combiner` (add, mul, max or min) leaves others unchanged with."""
    if combiner in ("add", "mul"):
        return int(combiner == "mul")
    low, high = (-np.inf, np.inf) if is_float(dtype) else limits(dtype)
    return low if combiner == "max" else high
