"""Conversions between element types."""

import numpy as np
import onnx

from onnxjit import ir
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ir import DType, Tensor, dtypes
from onnxjit.ops import text
from onnxjit.ops.arguments import check_option
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings

_STRING = np.dtype(object)
_FRACTION_BITS = 23  # of a float32
_ROUNDING_CARRY = {"down": 0, "nearest": 1 << _FRACTION_BITS - 1, "up": (1 << _FRACTION_BITS) - 1}


def element_type(code: int) -> DType:
    """The type with this number in ONNX's `TensorProto.DataType`."""
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise InvalidArgument(f"{code} is not an ONNX element type") from None


def convert(x: Tensor, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """ONNX's conversion. `saturate` matters for 8-bit floats alone, and `round_mode` for float8e8m0."""
    if x.dtype == dtype:
        return x
    if dtype.kind in "Oc":
        raise Unsupported(f"cannot convert {x.dtype.name} to {'strings' if dtype.kind == 'O' else dtype.name}")
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and dtypes.is_storage(dtype):
        # Unlike wider integers these round. What does not fit is undefined, and ONNX's own tests expect 0.
        whole, (low, high) = ir.apply("round", ir.widen(x)), dtypes.limits(dtype)
        return ir.cast(ir.where((whole >= low) & (whole <= high), whole, 0), dtype)
    if not dtypes.is_float(dtype) or dtype.itemsize > 1:
        return ir.cast(x, dtype)
    if dtype.name == "float8_e8m0fnu":
        return _to_power_of_two(ir.cast(x, dtypes.F32), dtype, saturate, round_mode)
    x = x if x.dtype == dtypes.F64 else ir.cast(x, dtypes.F32)
    can_overflow = dtype.name.startswith("float8") and not saturate  # narrower floats have no infinity or NaN
    return ir.cast(x if can_overflow else ir.clamp(x, *dtypes.limits(dtype)), dtype)


def _to_power_of_two(x: Tensor, dtype: DType, saturate: bool, round_mode: str) -> Tensor:
    """float8e8m0 is the exponent field of a float32, with 255 for NaN."""
    check_option("round_mode", round_mode, _ROUNDING_CARRY)
    inside = ir.clamp(abs(x), *dtypes.limits(dtype))
    bits = ir.bitcast(inside, dtypes.I32)
    # The smallest power is subnormal as a float32, so its fraction starts one bit lower.
    bits = ir.where(bits < 1 << _FRACTION_BITS, bits * 2 - (1 << _FRACTION_BITS), bits)
    exponent = (bits + _ROUNDING_CARRY[round_mode]) >> _FRACTION_BITS
    valid = ir.equal(inside, inside if saturate else abs(x))
    return ir.bitcast(ir.cast(ir.where(valid, exponent, 255), dtypes.U8), dtype)


def _cast(x: Tensor | Strings, dtype: DType, saturate: int, round_mode: str) -> Tensor | Strings:
    if dtype == _STRING:
        return x if isinstance(x, Strings) else text.spelled(x)
    return convert(text.parsed(x, dtype) if isinstance(x, Strings) else x, dtype, bool(saturate), round_mode)


@operator("Cast", widen=False, values=True)
def cast(x: Tensor | Strings, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor | Strings:
    """x in another element type."""
    return _cast(x, element_type(to), saturate, round_mode)


@operator("CastLike", widen=False, values=True)
def cast_like(
    x: Tensor | Strings, target_type: Tensor | Strings, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor | Strings:
    """x in the element type of another tensor."""
    return _cast(x, _STRING if isinstance(target_type, Strings) else target_type.dtype, saturate, round_mode)


@operator("BitCast", widen=False)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    """The bits of x, read as another type of the same width."""
    dtype = element_type(to)
    if dtype == dtypes.BOOL:  # a bool must hold 0 or 1
        return ir.cast(ir.bitcast(x, dtypes.U8), dtype)
    return ir.bitcast(x, dtype)
