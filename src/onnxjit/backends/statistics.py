"""Reductions, and normalisation of channels-last data."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.backends.operands import reshaped, stored
from onnxjit.ir import Tensor, dims, dtypes

PARALLEL_REDUCTION = 16384  # elements: a reduction of more is split, if it has too few results to share out
SHORT_RUN = 32  # elements: innermost runs this short are reduced last, so that the first step has long rows


def _outer_and_inner(x: Tensor, axes: Sequence[int]) -> tuple[list[int], list[int]]:
    """The axes that lie before the last one that is kept, and those after it."""
    axes = [axis for axis in axes if x.shape[axis] != 1]
    kept = max((axis for axis in range(x.rank) if axis not in axes and x.shape[axis] != 1), default=-1)
    return [axis for axis in axes if axis < kept], [axis for axis in axes if axis > kept]


def reduce_in_steps(combiner: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """A reduction whose first step has enough results for threads to share, each reading its own rows."""
    outer, inner = _outer_and_inner(x, axes)
    if outer and inner and dims.estimate(dims.product(x.shape[axis] for axis in inner)) <= SHORT_RUN:
        return ir.reduce(combiner, stored(reduce_in_steps(combiner, x, outer)), inner)
    first = axes[0]
    rows, terms = dims.estimate(dims.product(x.shape[:first]), 1), dims.product(x.shape[axis] for axis in axes)
    if rows >= 8 or dims.estimate(x.size) < PARALLEL_REDUCTION or dims.estimate(terms) < 64:
        return ir.reduce(combiner, x, axes)
    extent = x.shape[first]
    parts = next((n for n in (8, 7, 6, 10, 4, 2) if extent % n == 0), None)
    if parts is None and len(axes) > 1:
        # The first axis may be a batch of one.
        kept = 2 if dims.estimate(dims.product(x.shape[axis] for axis in axes[2:])) >= 64 else 1
        return ir.reduce(combiner, ir.reduce(combiner, x, axes[kept:]), axes[:kept])
    parts = parts or 8
    after = [dims.round_up(extent, parts) - extent if axis == first else 0 for axis in range(x.rank)]
    padded = ir.pad(x, [0] * x.rank, after, dtypes.identity(combiner, x.dtype))
    split = reshaped(padded, *x.shape[:first], parts, dims.ceil_div(extent, parts), *x.shape[first + 1 :])
    partial = ir.reduce(combiner, split, [axis + 1 for axis in axes], keepdims=True)
    return ir.reduce(combiner, reshaped(partial, *partial.shape[: first + 1], *partial.shape[first + 2 :]), [first])


def normalize(node: Tensor, x: Tensor) -> Tensor | None:
    """A row kernel serves trailing axes. Channels-last data takes statistics for each channel instead."""
    axes = node.attrs["axes"]
    outer, _ = _outer_and_inner(x, axes)
    if not outer:
        return None
    per_channel = [1 if axis in outer else extent for axis, extent in enumerate(x.shape)]

    def mean(terms: Tensor) -> Tensor:
        return reduce_in_steps("add", terms, axes) / dims.product(x.shape[axis] for axis in axes)

    def spread(statistic: Tensor) -> Tensor:
        return stored(ir.broadcast_to(statistic, per_channel))

    centred, rest = x, ir.constant(0, x.dtype)
    if node.attrs["centre"]:
        # The mean is kept in two parts, since it may be far larger than the spread.
        exact = mean(ir.cast(x, dtypes.F64))
        rounded = ir.cast(exact, x.dtype)
        centred, rest = x - spread(rounded), ir.cast(exact - ir.cast(rounded, dtypes.F64), x.dtype)
    variance = ir.maximum(mean(centred * centred) - rest * rest, 0)
    scale = spread(1 / ir.apply("sqrt", variance + node.attrs["epsilon"]))
    return (centred - spread(rest)) * scale if node.attrs["centre"] else centred * scale
