"""Matrix products, and convolution as a product whose left matrix is never built."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from onnxjit.backends.cuda import operations, tiles
from onnxjit.backends.cuda.kernels import loops, window
from onnxjit.backends.cuda.kernels.choices import either, with_aligned_twin
from onnxjit.backends.cuda.render import read, write
from onnxjit.backends.cuda.source import Source, Span, Value
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.cuda.tiles import Tile
from onnxjit.backends.gpu import accesses
from onnxjit.backends.gpu.interface import Launch, Scratch
from onnxjit.ir import Dim, DType, Shape, dims, dtypes
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Apply, Scalar

Matrices = Callable[[Dim, Dim, Dim], Scalar]  # the element at a matrix's number, a row and a column


@dataclass(frozen=True)
class Product:
    name: str
    operand: DType
    matrices: Dim
    rows: Dim
    columns: Dim
    depth: Dim
    left: Matrices
    right: Matrices
    output: Access
    place: Callable[[Dim, Dim, Dim], Shape]  # of a result in the output

    def programs(self, tile: Tile) -> Dim:
        return self.matrices * dims.ceil_div(self.rows, tile.rows) * dims.ceil_div(self.columns, tile.columns)


def operands(source: Source, left: Scalar, right: Scalar, *spans: Span) -> tuple[Value, Value]:
    """Tiles for the spans of rows, depth as columns, depth as rows, and columns. Both are 0 beyond the depth."""
    return read(source, left, spans[:2], 0, [spans[1].room]), read(source, right, spans[2:], 0, [spans[2].room])


def depth_spans(source: Source, step: Dim, size: int, depth: Dim) -> tuple[Span, Span]:
    return source.span(step, size, depth, 1), source.span(step, size, depth, 0)


def _tiled(
    target: Target, product: Product, tile: Tile, parts: int, output: Callable[[Dim, Shape], Scalar]
) -> list[Launch]:
    source, dtype = Source(target, product.name), dtypes.widened(product.operand)
    down, across = dims.ceil_div(product.rows, tile.rows), dims.ceil_div(product.columns, tile.columns)
    group = math.gcd(down, tiles.ROW_GROUP) if isinstance(down, int) and dims.estimate(across) > tiles.ROW_GROUP else 1
    part, matrix, band, column, row = source.programs(parts, product.matrices, down // group, across, group)
    rows = source.span(band * group + row, tile.rows, product.rows, 0)
    columns = source.span(column, tile.columns, product.columns, 1)
    steps, total = dims.ceil_div(product.depth, tile.depth), source.variable(source.literal(0, dtype), tile[:2])
    share = dims.ceil_div(steps, parts)
    limits = [dims.minimum(share * at, steps) for at in (part, part + 1)] if parts > 1 else []
    for step in source.loop(steps, *limits):
        ours, theirs = depth_spans(source, step, tile.depth, product.depth)
        left, right = product.left(matrix, rows.index, ours.index), product.right(matrix, theirs.index, columns.index)
        total.set(operations.dot(*operands(source, left, right, rows, ours, theirs, columns), total.get()))
    write(source, output(part, product.place(matrix, rows.index, columns.index)), (rows, columns), total.get())
    return with_aligned_twin(source.launch(tile.warps, tile.stages), [product.depth, product.columns])


def _with_tile(target: Target, product: Product, tile: Tile) -> list[Launch]:
    """A deep product with few results is split along its depth, and its parts are added in a fixed order."""
    programs, steps = product.programs(tile), dims.estimate(dims.ceil_div(product.depth, tile.depth), 1024)
    is_deep = (
        isinstance(programs, int) and programs > 0 and steps * tile.depth >= tiles.SPLIT_STEPS * max(tile.depth, 16)
    )
    parts = min(target.processors // dims.estimate(programs), steps // tiles.PART_STEPS, 16) if is_deep else 1
    output = product.output
    if parts < 2:
        return _tiled(target, product, tile, 1, lambda _, index: output.at(*index))
    partial = Scratch(dtypes.widened(product.operand), (parts, *output.shape))
    terms: list[Scalar] = [accesses.load(partial, (part, *output.axes)) for part in range(parts)]
    total = functools.reduce(lambda a, b: Apply(partial.dtype, "add", (a, b)), terms)
    return [
        *_tiled(target, product, tile, parts, lambda part, index: accesses.store(partial, (part, *index))),
        *loops.each(target, loops.finishing(output, total), f"{product.name}_sum"),
    ]


def _multiply(target: Target, product: Product) -> list[Launch]:
    table = tiles.product_tiles(target, product.operand, product.rows, product.columns, product.depth)

    def fills(tile: Tile) -> Dim:
        return dims.at_most(target.processors * 7 // 8, product.programs(tile))

    # Where the sizes are open, the run chooses between a large tile and a small one.
    large = next((tile for tile in table if dims.estimate(fills(tile), 1024)), table[-1])
    small = next((tile for tile in table if fills(tile) == 1), table[-1])
    choice = 1 if large == small else fills(large)
    return either(choice, lambda: _with_tile(target, product, large), lambda: _with_tile(target, product, small))


def matmul(target: Target, kernel: Kernel) -> list[Launch]:
    (a, b), output = kernel.operands, kernel.output
    batch, (depth, columns) = b.shape[:-2], b.shape[-2:]
    rows = a.shape[len(batch) : -1]

    def place(matrix: Dim, row: Dim, column: Dim) -> Shape:
        return (*dims.unflatten(matrix, batch), *dims.unflatten(row, rows), column)

    def left(matrix: Dim, row: Dim, at: Dim) -> Scalar:
        return a.at(*place(matrix, row, at))

    def right(matrix: Dim, at: Dim, column: Dim) -> Scalar:
        return b.at(*dims.unflatten(matrix, batch), at, column)

    sizes = dims.product(batch), dims.product(rows), columns, depth
    return _multiply(target, Product("matmul", a.dtype, *sizes, left, right, output, place))


def conv(target: Target, kernel: Kernel) -> list[Launch]:
    (x, w), output, groups = kernel.operands, kernel.output, kernel.attrs["groups"]
    if w.shape[-2] == 1 and groups > 1:
        return window.depthwise(target, kernel)
    pixels, field, filters = output.shape[:-1], w.shape[:-1], w.shape[-1] // groups

    def place(group: Dim, row: Dim, column: Dim) -> Shape:
        return (*dims.unflatten(row, pixels), group * filters + column)

    def left(group: Dim, row: Dim, at: Dim) -> Scalar:
        *tap, channel = dims.unflatten(at, field)
        return accesses.tapped(x, kernel.attrs, dims.unflatten(row, pixels), tap, group * field[-1] + channel, 0)

    def right(group: Dim, at: Dim, column: Dim) -> Scalar:
        return w.at(*dims.unflatten(at, field), group * filters + column)

    sizes = groups, dims.product(pixels), filters, dims.product(field)
    return _multiply(target, Product("conv", x.dtype, *sizes, left, right, output, place))
