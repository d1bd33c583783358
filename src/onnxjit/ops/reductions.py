"""Reductions, running totals and selection along axes."""

import math
from collections.abc import Callable, Sequence

from onnxjit import ir
from onnxjit.ir import Tensor, dims, dtypes
from onnxjit.ops.arguments import as_dim, from_attribute, static_ints
from onnxjit.ops.arithmetic import exp, in_floats, log, sqrt
from onnxjit.ops.logic import is_nan
from onnxjit.ops.registry import operator

Reduction = Callable[[Tensor, Sequence[int]], Tensor]  # keeps the reduced axes, with size 1


def _without(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ir.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


def _reduction(name: str, attribute_until: int = 17) -> Callable[[Reduction], Callable[..., Tensor]]:
    """Register a Reduce operator. They all choose their axes alike: by attribute in old opsets, then by input."""

    def register(combine: Reduction) -> Callable[..., Tensor]:
        def reduce(
            data: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Tensor:
            given = static_ints(axes) or range(0 if noop_with_empty_axes else data.rank)
            chosen = sorted({ir.axis_of(axis, data.rank) for axis in given})
            result = combine(data, chosen)
            return result if keepdims else _without(result, chosen)

        @operator(name, until=attribute_until)
        def reduce_by_attribute(data: Tensor, *, axes: list[int] | None = None, keepdims: int = 1) -> Tensor:
            return reduce(data, from_attribute(axes), keepdims=keepdims)

        reduce.__name__ = reduce.__qualname__ = combine.__name__
        reduce.__doc__ = combine.__doc__
        return operator(name)(reduce)

    return register


@_reduction("ReduceSum", attribute_until=12)
def reduce_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum."""
    return ir.reduce("add", x, axes)


@_reduction("ReduceProd")
def reduce_prod(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The product."""
    return ir.reduce("mul", x, axes)


@_reduction("ReduceMax")
def reduce_max(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The largest element."""
    return ir.reduce("max", x, axes)


@_reduction("ReduceMin")
def reduce_min(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The smallest element."""
    return ir.reduce("min", x, axes)


@_reduction("ReduceMean")
def reduce_mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The average. That of nothing is 0, as in onnxruntime."""
    count = dims.product(x.shape[axis] for axis in axes)
    divisor = count if ir.assume(dims.less(0, count)) else dims.maximum(count, 1)
    return in_floats(lambda real: ir.reduce("add", real, axes) / divisor, x)


@_reduction("ReduceSumSquare")
def reduce_sum_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum of squares."""
    return ir.reduce("add", x * x, axes)


@_reduction("ReduceL1")
def reduce_l1(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum of magnitudes."""
    return ir.reduce("add", abs(x), axes)


@_reduction("ReduceL2")
def reduce_l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The Euclidean norm."""
    return in_floats(lambda real: sqrt(ir.reduce("add", real * real, axes)), x)


@_reduction("ReduceLogSum")
def reduce_log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The logarithm of the sum."""
    return log(ir.reduce("add", x, axes))


@_reduction("ReduceLogSumExp")
def reduce_log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The logarithm of the sum of exponentials, without overflow."""

    def shifted(real: Tensor) -> Tensor:
        peak = ir.reduce("max", real, axes)
        shift = ir.where(abs(peak) < math.inf, peak, 0)
        return log(ir.reduce("add", exp(real - shift), axes)) + shift

    return in_floats(shifted, x)


def extreme_position(combiner: str, x: Tensor, axis: int, last: bool = False) -> Tensor:
    """Where along an axis, which is kept, the max or min first or last occurs. NaN beats every number."""
    found = ir.equal(x, ir.reduce(combiner, x, [axis]))
    if dtypes.is_float(x.dtype):
        found |= is_nan(x)
    candidates = ir.where(found, ir.coordinates(x.shape)[axis], 0 if last else x.shape[axis])
    return ir.reduce("max" if last else "min", candidates, [axis])


def _arg_reduce(combiner: str, x: Tensor, axis: int, keepdims: int, last: int) -> Tensor:
    axis = ir.axis_of(axis, x.rank)
    ir.require(dims.less(0, x.shape[axis]), "axis {} is empty, so it has no extreme element", axis)
    positions = extreme_position(combiner, x, axis, bool(last))
    return positions if keepdims else _without(positions, [axis])


@operator("ArgMax")
def arg_max(data: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    """The first or last position of the largest element along an axis."""
    return _arg_reduce("max", data, axis, keepdims, select_last_index)


@operator("ArgMin")
def arg_min(data: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    """The first or last position of the smallest element along an axis."""
    return _arg_reduce("min", data, axis, keepdims, select_last_index)


def _running(combiner: str, x: Tensor, axis: Tensor, exclusive: int, reverse: int) -> Tensor:
    along = ir.axis_of(static_ints(ir.reshape(axis, ()))[0], x.rank)
    direction = (*[slice(None)] * along, slice(None, None, -1 if reverse else 1))
    ordered = x[direction]
    if exclusive:
        delay = [int(other == along) for other in range(x.rank)]
        ordered = ir.pad(ordered, delay, [-amount for amount in delay], dtypes.identity(combiner, x.dtype))
    return ir.scan(combiner, ordered, along)[direction]


@operator("CumSum")
def cum_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Running sums along an axis. `exclusive` leaves out each element's own value."""
    return _running("add", x, axis, exclusive, reverse)


@operator("CumProd")
def cum_prod(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Running products along an axis. `exclusive` leaves out each element's own value."""
    return _running("mul", x, axis, exclusive, reverse)


@operator("TopK", widen=False)
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """The k largest or smallest elements along an axis, always in order, and their positions."""
    positions = ir.argsort(ir.widen(x), axis, as_dim(k), descending=bool(largest))
    indices = ir.coordinates(positions.shape)
    indices[axis] = positions
    return ir.gather(x, indices), positions


@operator("TopK", until=9, widen=False)
def _top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return top_k(x, ir.constant([k], dtypes.I64), axis=axis)
