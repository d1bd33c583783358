"""Normalisation, which reads its operand once if a tile covers a row and otherwise twice."""

from dataclasses import dataclass

from onnxjit.backends.cuda import operations, tiles
from onnxjit.backends.cuda.kernels import loops
from onnxjit.backends.cuda.kernels.choices import either
from onnxjit.backends.cuda.kernels.rows import Layout, Rows
from onnxjit.backends.cuda.render import write
from onnxjit.backends.cuda.source import Span, Value
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu import accesses
from onnxjit.backends.gpu.interface import Launch, Scratch
from onnxjit.ir import Dim, dims
from onnxjit.ir.dtypes import F64
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Apply, Scalar

SHORT_RUN = 64  # elements: channels-last groups up to this size are summed channel by channel first


@dataclass(frozen=True)
class _Moments:
    """For each element of a tile, sums over the values that passed through it, less the first of them."""

    first: Value
    count: Value
    total: Value
    squares: Value

    @staticmethod
    def of(rows: Rows, x: Access) -> "_Moments":
        zero = rows.source.literal(0, x.dtype)
        variables = first, count, total, squares = [rows.source.variable(zero, rows.shape) for _ in range(4)]
        for span in rows.steps():
            value = rows.only(span, rows.read(x, span), 0)
            first.set(count.get().equals(0).select(value, first.get()))
            deviation = rows.only(span, value - first.get(), 0)
            count.set(count.get() + rows.only(span, zero.like(1), 0))
            total.set(total.get() + deviation)
            squares.set(operations.fma(deviation, deviation, squares.get()))
        return _Moments(*(variable.get().to(F64) for variable in variables))

    def sum(self) -> Value:
        return operations.across("add", self.total + self.count * self.first)

    def squares_about(self, centre: Value) -> Value:
        shift = self.first - centre
        return operations.across("add", self.squares + shift * (self.total * 2 + self.count * shift))


def _scale(kernel: Kernel, variance: Value) -> Value:
    return variance.like(1) / operations.OPERATIONS["sqrt"](operations.maximum(variance, 0) + kernel.attrs["epsilon"])


def _statistics(kernel: Kernel, mean: Value, variance: Value) -> list[Value]:
    """The mean in two parts, since it may be far larger than the spread, and the scale."""
    dtype = kernel.operands[0].dtype
    rounded = mean.to(dtype)
    return [rounded, (mean - rounded.to(F64)).to(dtype), _scale(kernel, variance).to(dtype)]


def _in_one_program(layout: Layout, kernel: Kernel) -> list[Launch]:
    (x,), rows, is_centred = kernel.operands, Rows(layout, "normalize"), kernel.attrs["centre"]
    if layout.steps == 1:
        share = rows.source.literal(1 / dims.estimate(layout.length), x.dtype)
        mean = rest = share.like(0)

        def deviation(span: Span) -> Value:
            return rows.read(x, span) - mean

        if is_centred:
            mean = rows.combined("add", x.dtype, deviation) * share
            rest = rows.combined("add", x.dtype, deviation) * share
        squares = rows.combined("add", x.dtype, lambda span: deviation(span) * deviation(span))
        scale = _scale(kernel, squares * share - rest * rest)
    else:
        moments, length = _Moments.of(rows, x), rows.source.index(layout.length).to(F64)
        exact = moments.sum() / length if is_centred else length.like(0)
        mean, rest, scale = _statistics(kernel, exact, moments.squares_about(exact) / length)
    for span in rows.steps():
        rows.write(kernel.output, span, (rows.read(x, span) - mean - rest) * scale)
    return rows.launches()


def _in_three_launches(layout: Layout, kernel: Kernel) -> list[Launch]:
    """Partial sums along the layout's axes; statistics for each of its rows; the result.

    The sums are of raw float32 values and their squares, which float64 holds with 29 bits to spare.
    """
    (x,), target, parts = kernel.operands, layout.target, dims.maximum(layout.parts, 1)
    shape = tuple(1 if axis in layout.axes else extent for axis, extent in enumerate(x.shape))
    partial, statistics = Scratch(F64, (2, *shape, parts)), Scratch(x.dtype, (3, *shape))

    rows = Rows(layout, "normalize_sums", parts)
    moments = _Moments.of(rows, x)
    for plane, total in enumerate([moments.sum(), moments.squares_about(rows.source.literal(0, F64))]):
        write(rows.source, accesses.store(partial, (plane, *rows.index, rows.part)), [rows.span], total)
    launches = rows.launches()

    # Each channel of a group adds up the sums of the whole group, so that the last launch needs no division.
    channels = [axis for axis in kernel.attrs["axes"] if axis not in layout.axes]
    terms: tuple[Dim, ...] = (*shape, loops.count(shape, channels), parts)
    rows = Rows(Layout.of(target, terms, [len(shape), len(shape) + 1]), "normalize_statistics")
    length = rows.source.index(loops.count(x.shape, kernel.attrs["axes"])).to(F64)

    def average(plane: int) -> Value:
        def term(index: tuple[Dim, ...]) -> Scalar:
            sibling = loops.unflatten(shape, (channels, index[-2]))
            place = [sibling[axis] if axis in channels else index[axis] for axis in range(len(shape))]
            return accesses.load(partial, (plane, *place, index[-1]))

        return rows.combined("add", F64, lambda span: rows.read(Access.over(terms, term), span)) / length

    mean = average(0) if kernel.attrs["centre"] else length.like(0)
    for plane, value in enumerate(_statistics(kernel, mean, average(1) - mean * mean)):
        write(rows.source, accesses.store(statistics, (plane, *rows.index[:-2])), [rows.span], value)
    launches += rows.launches()

    index = kernel.output.axes
    result, row = x.at(*index), [0 if axis in layout.axes else at for axis, at in enumerate(index)]
    for plane, primitive in list(enumerate(["sub", "sub", "mul"]))[0 if kernel.attrs["centre"] else 2 :]:
        result = Apply(x.dtype, primitive, (result, accesses.load(statistics, (plane, *row))))
    return launches + loops.each(target, loops.finishing(kernel.output, result), "normalize_apply")


def normalize(target: Target, kernel: Kernel) -> list[Launch]:
    (x,), axes = kernel.operands, kernel.attrs["axes"]
    layout = Layout.of(target, x.shape, axes, tiles.WHOLE_ROW)
    if x.dtype == F64 or layout.steps == 1:
        return _in_one_program(layout, kernel)
    last_kept = max((axis for axis in layout.kept if x.shape[axis] != 1), default=-1)
    outer = [axis for axis in axes if axis < last_kept and x.shape[axis] != 1]
    if outer and dims.bounds(loops.count(x.shape, [axis for axis in axes if axis > last_kept]))[1] <= SHORT_RUN:
        return _in_three_launches(Layout.of(target, x.shape, outer), kernel)
    return either(
        layout.should_split, lambda: _in_three_launches(layout, kernel), lambda: _in_one_program(layout, kernel)
    )
