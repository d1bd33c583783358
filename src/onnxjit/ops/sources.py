"""Operators that make tensors: constants and ranges."""

import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, budget, dims, dtypes
from onnxjit.ir.build import folded
from onnxjit.ir.values import BOUND_LIMIT
from onnxjit.ops import strings
from onnxjit.ops.arguments import require_that
from onnxjit.ops.casts import element_type
from onnxjit.ops.registry import operator


@operator("Constant", widen=False)
def constant(
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Tensor | strings.Strings:
    """The tensor that the one given attribute holds."""
    forms = {
        None: (value, sparse_value),
        dtypes.F32: (value_float, value_floats),
        dtypes.I64: (value_int, value_ints),
        np.dtype(object): (value_string, value_strings),
    }
    given = [(form, dtype) for dtype, pair in forms.items() for form in pair if form is not None]
    ir.require(len(given) == 1, "expected one attribute with the value, got {}", len(given))
    with np.errstate(all="ignore"):
        return strings.stored(np.asarray(*given[0]))


@operator("ConstantOfShape", widen=False)
def constant_of_shape(shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    """A tensor filled with one value, by default a float32 zero."""
    value = np.zeros((), dtypes.F32) if value is None else value
    ir.require(value.dtype != object, "value must be a number, got a string")
    ir.require(value.size == 1, "value must have one element, got {}", value.size)
    return ir.full(ir.as_dims(shape), value.reshape(()), value.dtype)


@operator("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """start, start + delta, ... up to but without limit. Narrow floats are always computed in float32."""
    dtype = start.dtype
    if limit.dtype != dtype or delta.dtype != dtype:
        raise InvalidArgument(f"start, limit and delta must have one type, got {start}, {limit} and {delta}")
    working = dtype if dtypes.is_float(dtype) else dtypes.I64
    start, limit, delta = (ir.cast(ir.reshape(x, ()), working) for x in (start, limit, delta))
    require_that(~ir.equal(delta, 0), "delta cannot be 0")
    if dtypes.is_float(dtype):
        count = ir.cast(ir.apply("ceil", ir.cast(limit - start, dtypes.F64) / ir.cast(delta, dtypes.F64)), dtypes.I64)
    else:
        count = (limit - start + (delta - ir.clamp(delta, -1, 1))) // delta
    length = ir.bind(count, low=0)
    ir.require(dims.less(length, BOUND_LIMIT), "it is too long: the limit is 2**40 elements")
    values = ir.cast(ir.cast(ir.iota(length), working) * delta + start, dtype)
    is_short = isinstance(length, int) and length <= budget.FOR_ONE_FOLD and budget.can_keep(length)
    known = ir.known_value(values) if is_short else None
    return values if known is None else folded(known)


@operator("EyeLike", widen=False)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    """A matrix of the shape of x, with ones on its k-th diagonal and zeros elsewhere."""
    ir.require(x.rank == 2, "expected a matrix, got rank {}", x.rank)
    rows, columns = ir.coordinates(x.shape)
    return ir.cast(ir.equal(columns - rows, k), x.dtype if dtype is None else element_type(dtype))
