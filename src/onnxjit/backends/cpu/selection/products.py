"""Matrix products."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.backends.cpu.kernels.tile import Tiling
from onnxjit.backends.cpu.selection import integers
from onnxjit.backends.cpu.selection.panels import packed, packed_once
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.operands import is_weight, reshaped, stored
from onnxjit.backends.statistics import reduce_in_steps
from onnxjit.ir import Dim, Shape, Tensor, dims, primitives
from onnxjit.ir.build import make
from onnxjit.passes.elements import source_index

PART_DEPTH = 512


def contract(target: Target, shape: Shape, a: Tensor, b: Tensor, depth_rank: int) -> Tensor:
    """See `kernels.contract`. A depth of several axes is a convolution's."""
    dtype = b.dtype
    if b.shape[-2] == 0:
        return ir.full(shape, 0, dtype)
    tiling = Tiling.best(target, dtype, b.shape[-1])
    b = (packed_once if depth_rank > 1 else packed)(
        b if a.dtype == dtype else integers.interleaved(b, a.dtype), tiling.panel
    )
    return make("contract", [a, b], shape, dtype, depth_rank=depth_rank, tiling=tiling)


def summed(shape: Shape, a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    """A product as a plain reduction, which streams both operands and packs neither."""
    both = [n if m == 1 else m for m, n in zip(a.shape, b.shape, strict=True)]
    return reshaped(reduce_in_steps("add", ir.broadcast_to(a, both) * ir.broadcast_to(b, both), axes), *shape)


def has_few_columns(target: Target, b: Tensor, run: Dim) -> bool:
    """Whether lanes are better spent along a contiguous `run` of the depth than on the columns of `b`."""
    columns, width = b.shape[-1], target.width(b.dtype)
    return isinstance(columns, int) and 0 < columns <= max(width // 4, 1) and dims.estimate(run) >= 2 * width


def _flipped(x: Tensor) -> Tensor:
    return ir.move_axis(x, -1, -2)


def _views(x: Tensor) -> list[Tensor]:
    """`x` and what it is a view of, down to a tensor that is computed."""
    return [x, *_views(x.inputs[0])] if x.primitive in (*primitives.MOVEMENT, "cast") and x.primitive != "pad" else [x]


def _is_transposed(x: Tensor) -> bool:
    """Whether the next row of the matrix, rather than the next column, is the next element in memory."""
    *views, source = _views(x)

    def offset(row: int, column: int) -> Dim:
        index: Shape = (*[0] * (x.rank - 2), row, column)
        for view in views:
            index = index if view.primitive == "cast" else source_index(view, index)
        return dims.flatten(index, source.shape)

    return 1 not in x.shape[-2:] and offset(1, 0) - offset(0, 0) == 1 != offset(0, 1) - offset(0, 0)


def matmul(target: Target, a: Tensor, b: Tensor) -> Tensor:
    shape, is_transposed = (*a.shape[:-1], b.shape[-1]), _is_transposed(b)
    is_one_row = dims.product(a.shape[b.rank - 2 : -1]) == 1 and not is_weight(b)
    if is_one_row or has_few_columns(target, b, a.shape[-1]):
        b = reshaped(b, *b.shape[:-2], *[1] * (a.rank - b.rank + 1), *b.shape[-2:])
        if is_one_row and not is_transposed:
            return summed(shape, reshaped(a, *a.shape, 1), b, [a.rank - 1])
        rows = reshaped(a, *a.shape[:-1], 1, a.shape[-1])
        return summed(shape, rows, _flipped(b) if is_one_row else stored(_flipped(b)), [a.rank])
    if a.rank != b.rank or is_weight(b):
        return _tiled(target, a, b)
    if _is_transposed(a) and (_has_small_result(a, b) if is_transposed else _is_costly_to_transpose(a, b)):
        return _flipped(_in_parts(target, _flipped(b), _flipped(a)))
    return _in_parts(target, a, b)


def _has_small_result(a: Tensor, b: Tensor) -> bool:
    """Whether the result is quicker to transpose than both operands."""
    rows, depth, columns = (dims.estimate(extent, 256) for extent in (*a.shape[-2:], b.shape[-1]))
    return rows * columns < (rows + columns) * depth


def _is_costly_to_transpose(a: Tensor, b: Tensor) -> bool:
    """For x.T @ b, as in a weight's gradient, packing transposes the left operand. That should be the smaller."""
    rows, depth, columns = (dims.estimate(extent, 256) for extent in (*a.shape[-2:], b.shape[-1]))
    return any(view.primitive == "unfold" for view in _views(a)) or columns < rows < 2 * depth


def _in_parts(target: Target, a: Tensor, b: Tensor) -> Tensor:
    """Cut a depth whose panels would overflow L2, into parts whose results take less room than the operands."""
    *batch, depth, _ = b.shape
    rows, columns = dims.estimate(a.shape[-2], 256), dims.estimate(b.shape[-1], 256)
    size = max(PART_DEPTH, 2 * rows * columns // max(rows + columns, 1))
    if dims.estimate(depth, 32) < 3 * size:
        return _tiled(target, a, b)
    parts = dims.maximum(dims.ceil_div(depth, size), 1)
    if isinstance(depth, int):
        parts = next((n for n in range(depth // size, 2 * depth // size) if depth % n == 0), parts)
    each = dims.ceil_div(depth, parts)

    def cut(x: Tensor) -> Tensor:
        zero, shape = ir.constant(0, x.dtype), (*batch, parts * each, x.shape[-1])
        return reshaped(make("pad", [x, zero], shape, x.dtype, before=(0,) * x.rank), *batch, parts, each, x.shape[-1])

    return ir.reduce("add", _tiled(target, _flipped(cut(_flipped(a))), cut(b)), [len(batch)], keepdims=False)


def _tiled(target: Target, a: Tensor, b: Tensor) -> Tensor:
    def multiply(a: Tensor, b: Tensor, _: Tensor) -> Tensor:
        shape = (*a.shape[:-1], b.shape[-1])
        a, b = reshaped(a, *a.shape[:-1], 1, a.shape[-1]), reshaped(b, *b.shape[:-2], 1, *b.shape[-2:])
        return contract(target, shape, a, b, 1)

    return integers.product(target, a, b, multiply, is_one_matrix=b.rank == 2)
