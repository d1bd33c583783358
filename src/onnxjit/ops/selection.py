"""Operators whose results have a size that depends on the data."""

from collections.abc import Sequence

import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Tensor, dims, dtypes
from onnxjit.ops import text
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings


def _flat(x: Tensor) -> Tensor:
    return ir.reshape(x, [x.size])


def _any(mask: Tensor) -> Tensor:
    return ir.reduce("max", mask, range(mask.rank))


def _true_positions(mask: Tensor) -> Tensor:
    """The row-major offsets of the true elements."""
    mask = _flat(mask)
    ones = ir.cast(mask, dtypes.I64)
    count = ir.bind(ir.reduce("add", ones, [0]), 0)
    slots = ir.where(mask, ir.scan("add", ones, 0), 0)  # slot 0 takes all that is dropped
    return ir.narrow(ir.scatter(ir.full([count + 1], 0, dtypes.I64), [slots], ir.iota(mask.size)), 0, 1, count)


def _unravel(offsets: Tensor, shape: Sequence[Dim]) -> Tensor:
    """The coordinates [rank, count] of row-major `offsets`."""
    strides = ir.constant([dims.product(shape[axis + 1 :]) for axis in range(len(shape))], dtypes.I64)
    return ir.apply("rem", offsets // strides[:, None], ir.constant(list(shape), dtypes.I64)[:, None])


@operator("NonZero", widen=False)
def non_zero(x: Tensor) -> Tensor:
    """The coordinates [rank, count] of the elements that are not zero, in row-major order."""
    return _unravel(_true_positions(ir.cast(x, dtypes.BOOL)), x.shape)


@operator("Compress", widen=False)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """The slices along `axis`, or else the elements, for which `condition` holds."""
    if condition.dtype != dtypes.BOOL:
        raise InvalidArgument(f"the condition must be bool, got {condition}")
    x, axis = (_flat(x), 0) if axis is None else (x, ir.axis_of(axis, x.rank))
    return ir.take(x, _true_positions(_flat(condition)[: x.shape[axis]]), axis)


def _lexical_order(rows: Tensor) -> Tensor:
    """The stable order of a matrix's rows, by one sort for each column from the last to the first."""
    count, width = rows.shape
    if width == 1:
        return ir.argsort(rows[:, 0], 0, count)

    def refine(step: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        keys = ir.gather(rows, [state[0], width - 1 - step])
        return ir.constant(True), [ir.take(state[0], ir.argsort(keys, 0, count), 0)], []

    return ir.loop(width, None, [ir.iota(count)], refine)[0]


def _inverse(order: Tensor) -> Tensor:
    return ir.scatter(order, [order], ir.iota(order.size))


@operator("Unique", widen=False, values=True)
def unique(
    x: Tensor | Strings, *, axis: int | None = None, sorted: int = 1
) -> tuple[Tensor | Strings, Tensor, Tensor, Tensor]:
    """The distinct elements or slices, where each first occurs, which of them each of x's is, and their counts."""
    if isinstance(x, Strings):
        _, firsts, groups, counts = unique(text.ranks(x), axis=axis, sorted=sorted)
        return Strings(ir.take(_flat(x.ids) if axis is None else x.ids, firsts, axis or 0)), firsts, groups, counts
    x, axis = (_flat(x), 0) if axis is None else (x, ir.axis_of(axis, x.rank))
    slices = ir.move_axis(ir.cast(x, dtypes.U8) if x.dtype == dtypes.BOOL else ir.widen(x), axis, 0)
    rows = ir.reshape(slices, [slices.shape[0], dims.product(slices.shape[1:])])
    order, at = _lexical_order(rows), ir.iota(rows.shape[0])
    row, previous = ir.take(rows, order, 0), ir.take(rows, ir.take(order, ir.maximum(at - 1, 0), 0), 0)
    differs = ~ir.equal(row, previous) & (ir.equal(row, row) | ir.equal(previous, previous))  # NaNs count as one
    is_new = ir.equal(at, 0) | ir.reduce("max", differs, [1], keepdims=False)
    firsts = ir.take(order, _true_positions(is_new), 0)
    groups = ir.take(ir.scan("add", ir.cast(is_new, dtypes.I64), 0) - 1, _inverse(order), 0)
    if not sorted:
        by_arrival = ir.argsort(firsts, 0, firsts.size)
        firsts, groups = ir.take(firsts, by_arrival, 0), ir.take(_inverse(by_arrival), groups, 0)
    counts = ir.scatter(ir.full(firsts.shape, 0, dtypes.I64), [groups], ir.full(groups.shape, 1, dtypes.I64), "add")
    return ir.take(x, firsts, axis), firsts, groups, counts


def _edges(boxes: Tensor, centred: bool) -> list[Tensor]:
    """The two low edges of each box, then the two high ones."""
    a, b, c, d = (boxes[..., at] for at in range(4))
    if centred:
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [ir.minimum(a, c), ir.minimum(b, d), ir.maximum(a, c), ir.maximum(b, d)]


def _overlaps(a: Sequence[Tensor], b: Sequence[Tensor], threshold: Tensor | float) -> Tensor:
    """Whether the intersection over union of two boxes exceeds `threshold`."""
    height, width = (ir.minimum(a[2 + axis], b[2 + axis]) - ir.maximum(a[axis], b[axis]) for axis in range(2))
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    return (height > 0) & (width > 0) & (shared / (first + second - shared) > threshold)


def _suppress(edges: Sequence[Tensor], order: Tensor, counts: Tensor, limit: Tensor, threshold: Tensor) -> Tensor:
    """Greedy picks [batch, class, step] among each class's first `counts` of `order`: a box's number, or else -1."""
    batch, label, rank = ir.coordinates(order.shape)
    edges, none = [ir.gather(edge, [batch, order]) for edge in edges], order.shape[2]

    def first(remaining: Tensor) -> Tensor:
        return ir.reduce("min", ir.where(remaining, rank, none), [2])

    def pick(_: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Every class takes its best remaining box, and drops those that overlap it."""
        remaining, best = state
        at = [batch, label, ir.minimum(best, none - 1)]
        remaining = remaining & (rank > best) & ~_overlaps(edges, [ir.gather(edge, at) for edge in edges], threshold)
        picked, following = ir.where(best < none, ir.gather(order, at), -1), first(remaining)
        return _any(following < none), [remaining, following], [picked[..., 0]]

    passing = rank < counts
    return ir.move_axis(ir.loop(limit, _any(counts > 0), [passing, first(passing)], pick)[2], 0, 2)


def _passing(scores: Tensor, threshold: Tensor | None) -> tuple[Tensor, Tensor]:
    """The scores, with those that do not pass `threshold` put last, and how many of each class pass."""
    if threshold is None:
        return scores, ir.broadcast_to(ir.constant(scores.shape[2], dtypes.I64), [*scores.shape[:2], 1])
    passes = scores > ir.reshape(threshold, ())
    return ir.where(passes, scores, -np.inf), ir.reduce("add", ir.cast(passes, dtypes.I64), [2])


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Rows of (batch, class, box) for the best boxes of each class that overlap no better one too much."""
    ir.require(scores.rank == 3, "scores must be [batch, classes, boxes], got rank {}", scores.rank)
    ir.require(center_point_box in (0, 1), "center_point_box must be 0 or 1, got {}", center_point_box)
    boxes = ir.conform(boxes, [scores.shape[0], scores.shape[2], 4], "boxes")
    threshold = ir.constant(0, boxes.dtype) if iou_threshold is None else ir.reshape(iou_threshold, ())
    if (value := ir.known_value(threshold)) is not None and not 0 <= value <= 1:
        raise InvalidArgument(f"iou_threshold must lie between 0 and 1, got {value}")
    scores, counts = _passing(scores, score_threshold)
    most = ir.reduce("max", counts, [0, 1, 2], keepdims=False)
    limit = ir.constant(0) if max_output_boxes_per_class is None else ir.reshape(max_output_boxes_per_class, ())
    limit = ir.maximum(ir.minimum(limit, most), 0)

    def attempt(_: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Sort and compare only the best few. They usually fill the limit; if not, the next attempt takes more."""
        depth = ir.minimum(state[0], most)
        order = ir.argsort(scores, 2, ir.bind(depth, 0), descending=True)
        picks = _suppress(_edges(boxes, bool(center_point_box)), order, counts, limit, threshold)
        is_short = ir.reduce("add", ir.cast(picks >= 0, dtypes.I64), [2]) < limit
        return _any(is_short & (counts > depth)), [8 * depth, picks], []

    picks = ir.loop(None, limit > 0, [2 * limit, ir.full([*scores.shape[:2], 0], -1, dtypes.I64)], attempt)[1]
    kept = _unravel(_true_positions(picks >= 0), picks.shape)
    chosen = ir.gather(picks, [kept[0], kept[1], kept[2]])
    return ir.concat([column[:, None] for column in (kept[0], kept[1], chosen)], 1)
