"""Walking the rows of a tensor, where a row is everything along some of its axes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from onnxjit.backends.cuda import operations, tiles
from onnxjit.backends.cuda.kernels import loops
from onnxjit.backends.cuda.kernels.choices import with_aligned_twin
from onnxjit.backends.cuda.render import read, write
from onnxjit.backends.cuda.source import Source, Span, Value
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu.interface import Launch
from onnxjit.ir import Dim, DType, Shape, dims, dtypes
from onnxjit.ir.scalar import Access, Scalar

PART_STEPS = 4  # the fewest in each part of a row that is split


@dataclass(frozen=True)
class Layout:
    """Tiles of `down` rows by `across` of their elements."""

    target: Target
    shape: Shape
    kept: Sequence[int]
    axes: Sequence[int]
    down: int
    across: int

    @staticmethod
    def of(target: Target, shape: Shape, axes: Sequence[int], whole: int = 2048) -> "Layout":
        """Rows of up to `whole` elements get a tile that covers them."""
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        rows, length = loops.count(shape, kept), loops.count(shape, axes)
        if max((axis for axis, extent in enumerate(shape) if extent != 1), default=None) in kept:
            down = tiles.power_of_two(rows, 64)
            across = tiles.power_of_two(length, 1024 // down)
            down = tiles.power_of_two(rows, max(down, 256 // across))
        else:
            most = whole if dims.bounds(length)[1] <= whole else 2048 if isinstance(length, int) or rows == 1 else 512
            across, spread = tiles.power_of_two(length, most), dims.estimate(rows) // target.processors
            down = tiles.power_of_two(rows, tiles.power_of_two(spread * across, 1024, 128) // across)
        return Layout(target, shape, kept, axes, down, across)

    @property
    def rows(self) -> Dim:
        return loops.count(self.shape, self.kept)

    @property
    def length(self) -> Dim:
        return loops.count(self.shape, self.axes)

    @property
    def steps(self) -> Dim:
        return dims.ceil_div(self.length, self.across)

    @property
    def parts(self) -> Dim:
        """Into how many each row is best split, to give every processor work."""
        wanted = tiles.WAVES * self.target.processors // dims.maximum(dims.ceil_div(self.rows, self.down), 1)
        return dims.minimum(wanted, self.steps // PART_STEPS)

    @property
    def should_split(self) -> Dim:
        return dims.at_most(4, self.parts)


class Rows:
    """One program's rows, or one of `parts` of them."""

    def __init__(self, layout: Layout, name: str, parts: Dim = 1) -> None:
        self.layout, self.source = layout, Source(layout.target, name)
        self.part, number = self.source.programs(parts, dims.ceil_div(layout.rows, layout.down))
        self.span = self.source.span(number, layout.down, layout.rows, 0)
        self.index = loops.unflatten(layout.shape, (layout.kept, self.span.index))
        self.shape = (layout.down, layout.across)
        share = dims.ceil_div(layout.steps, parts)
        self._limits = [dims.minimum(share * at, layout.steps) for at in (self.part, self.part + 1) if parts != 1]

    def steps(self) -> Iterator[Span]:
        """One pass. Where a tile covers the rows, passes share their loads and arithmetic."""
        layout = self.layout
        for step in self.source.loop(layout.steps, *self._limits):
            yield self.source.span(step, layout.across, layout.length, 1)

    def at(self, access: Access, span: Span) -> Scalar:
        layout = self.layout
        return access.at(*loops.unflatten(layout.shape, (layout.kept, self.span.index), (layout.axes, span.index)))

    def read(self, access: Access, span: Span) -> Value:
        return read(self.source, self.at(access, span), (self.span, span))

    def write(self, access: Access, span: Span, value: Value) -> None:
        write(self.source, self.at(access, span), (self.span, span), value)

    def only(self, span: Span, value: Value, fill: Any) -> Value:
        """`value`, with `fill` beyond the rows' end."""
        return value if dims.nonnegative(span.room) else self.source.holds(span.room).select(value, fill)

    def combined(self, combiner: str, dtype: DType, term: Callable[[Span], Value], keeps_nan: bool = True) -> Value:
        identity = dtypes.identity(combiner, dtype)
        total = self.source.variable(self.source.literal(identity, dtype), self.shape)
        for span in self.steps():
            total.set(operations.OPERATIONS[combiner](total.get(), self.only(span, term(span), identity)))
        return operations.across(combiner, total.get(), keeps_nan)

    def launches(self) -> list[Launch]:
        launch = self.source.launch(tiles.warps(self.layout.down * self.layout.across))
        return with_aligned_twin(launch, self.layout.shape[-1:])
