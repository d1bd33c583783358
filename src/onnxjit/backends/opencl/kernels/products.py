"""Matrix products, in tiles of local memory. Convolution, attention and recurrent cells come here too."""

from collections.abc import Callable
from dataclasses import dataclass

from onnxjit.backends.gpu import accesses
from onnxjit.backends.gpu.interface import Launch, Scratch
from onnxjit.backends.opencl.kernels import reductions
from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.operations import wrapping
from onnxjit.backends.opencl.render import render
from onnxjit.backends.opencl.writer import Writer, power_of_two
from onnxjit.ir import Dim, DType, Shape, dims
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Apply, Scalar

SIDE = 4  # of the square of results that a work-item holds in registers
STEP = 16  # of the depth, in local memory at a time
PART_DEPTH = 512
FEW = 2  # rows or columns: a product with no more is a plain reduction


@dataclass(frozen=True)
class Operand:
    """A matrix whose rows or columns are the indices of `outer`, and whose other side is the depth."""

    outer: Shape
    element: Callable[[Shape, Shape, Shape], Scalar]  # from the batch's, the outer and the depth's index
    runs_along_depth: bool


@dataclass(frozen=True)
class Product:
    dtype: DType
    batch: Shape
    depth: Shape
    left: Operand
    right: Operand
    index: Callable[[Shape, Shape, Shape], Shape]  # the output's, from the batch's, the row's and the column's


def multiply(limits: Limits, product: Product, output: Access) -> list[Launch]:
    rows, columns = (dims.product(operand.outer) for operand in (product.left, product.right))
    across = power_of_two(-(-dims.estimate(columns) // SIDE), SIDE, 16)
    down = power_of_two(-(-dims.estimate(rows) // SIDE), SIDE, min(32, limits.group // across))
    tiles = (*product.batch, dims.ceil_div(rows, SIDE * down), dims.ceil_div(columns, SIDE * across))
    parts = reductions.parts_for(dims.product(tiles), dims.product(product.depth) // PART_DEPTH)
    w = Writer(limits, down * across)
    part, *batch, top, left = w.groups(parts, *tiles)
    corner, (y, x) = (top * SIDE * down, left * SIDE * across), w.split(w.item, (down, across))
    share = dims.round_up(dims.ceil_div(dims.product(product.depth), parts), STEP)
    sides = [
        _Tile(w, product, operand, tuple(batch), first, SIDE * items)
        for operand, first, items in zip((product.left, product.right), corner, (down, across), strict=True)
    ]
    vector = f"{w.type(wrapping(product.dtype))}{SIDE}"
    sums = [w.declare(vector, "0") for _ in range(SIDE)]
    with w.loop(dims.product(product.depth), part * share, STEP, part * share + share) as start:
        for side in sides:
            side.fill(start)
        w.barrier()
        w.line("#pragma unroll")
        with w.loop(STEP) as step:
            a, b = (w.declare(vector, side.vector(step, at)) for side, at in zip(sides, (y, x), strict=True))
            for row, total in enumerate(sums):
                w.line(f"{total} += {a}.s{row} * {b};")
        w.barrier()
    # Through an array, the epilogue is written once while the sums stay in registers.
    results = w.array(wrapping(product.dtype), SIDE * SIDE, "private")
    for row, total in enumerate(sums):
        w.line(f"vstore{SIDE}({total}, {row}, {results});")
    partial = None if parts == 1 else Scratch(product.dtype, (parts, *output.shape))
    with w.loop(SIDE) as i, w.below(corner[0] + y * SIDE + i, rows) as m:
        row_index = w.split(m, product.left.outer)
        with w.loop(SIDE) as j, w.below(corner[1] + x * SIDE + j, columns) as n:
            index = product.index(tuple(batch), row_index, w.split(n, product.right.outer))
            finish = output.at(*index) if partial is None else accesses.store(partial, (part, *index))
            render(w, finish, f"{results}[{w.dim(i * SIDE + j)}]")
    return [w.launch()] if partial is None else [w.launch(), reductions.join_parts(limits, "add", partial, output)]


class _Tile:
    """A step's worth of `width` rows or columns. Each work-item copies a short run of the depth of one of them."""

    def __init__(self, w: Writer, product: Product, operand: Operand, batch: Shape, first: Dim, width: int) -> None:
        self.w, self.product, self.operand, self.batch = w, product, operand, batch
        self.pitch, runs = width + SIDE, w.group // width  # the padding spreads a column over the memory's banks
        self.array, self.run = w.array(wrapping(product.dtype), STEP * self.pitch, "local"), STEP // runs
        layout = w.split(w.item, (width, runs) if operand.runs_along_depth else (runs, width))
        self.line, self.number = layout if operand.runs_along_depth else layout[::-1]
        count = dims.product(operand.outer)
        # Lines beyond the edge repeat the last, which spares a test in the loop. Their results are dropped.
        self.outer = w.split(w.let(dims.minimum(first + self.line, count - 1), count), operand.outer)

    def fill(self, start: Dim) -> None:
        w, depth = self.w, self.product.depth
        with w.loop(self.run) as at:
            step, value = self.number * self.run + at, w.variable(wrapping(self.product.dtype), "0")
            with w.below(start + step, dims.product(depth)) as k:
                w.line(f"{value} = {render(w, self.operand.element(self.batch, self.outer, w.split(k, depth)))};")
            w.line(f"{self.array}[{w.dim(step * self.pitch + self.line)}] = {value};")

    def vector(self, step: Dim, number: Dim) -> str:
        return f"vload{SIDE}({self.w.dim(step * (self.pitch // SIDE) + number)}, {self.array})"


def matmul(limits: Limits, kernel: Kernel) -> list[Launch]:
    a, b = kernel.operands
    return product_of(limits, a, b, kernel.output)


def product_of(limits: Limits, a: Access, b: Access, output: Access) -> list[Launch]:
    """`b` is one matrix for all of `a`'s rows, or has `a`'s batch axes."""
    rank, depth, columns = len(b.shape) - 2, a.shape[-1], b.shape[-1]
    rows = a.shape[rank:-1]
    if any(isinstance(count, int) and count <= FEW for count in (dims.product(rows), columns)):
        return _summed(limits, a, b, output)
    left = Operand(rows, lambda batch, row, k: a.at(*batch, *row, *k), not accesses.runs_along(a, -2))
    right = Operand((columns,), lambda batch, column, k: b.at(*batch, *k, *column), accesses.runs_along(b, -2))
    product = Product(a.dtype, a.shape[:rank], (depth,), left, right, lambda batch, m, n: (*batch, *m, *n))
    return multiply(limits, product, output)


def _summed(limits: Limits, a: Access, b: Access, output: Access) -> list[Launch]:
    def term(index: Shape) -> Scalar:
        *row, column, k = index
        return Apply(a.dtype, "mul", (a.at(*row, k), b.at(*row[: len(b.shape) - 2], k, column)))

    terms = Access.over((*output.shape, a.shape[-1]), term)
    finish = Access.over((*output.shape, 1), lambda index: output.at(*index[:-1]))
    attrs = {"combiner": "add", "axes": (len(output.shape),)}
    return reductions.reduce(limits, Kernel("reduce", [terms], finish, attrs))
