"""Fused elementwise work, gathers among it."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxjit.backends.cuda import tiles
from onnxjit.backends.cuda.kernels.choices import with_aligned_twin
from onnxjit.backends.cuda.render import write
from onnxjit.backends.cuda.source import Source, Span
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu.interface import Launch
from onnxjit.ir import Dim, Shape, Symbol, dims
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Given, Load, Scalar, Store, substitute, walk

TRANSPOSED_COLUMNS = 64


@dataclass(frozen=True)
class Patch:
    """The elements that one program works on."""

    index: Shape
    spans: tuple[Span, Span]

    @property
    def warps(self) -> int:
        return min(tiles.warps(self.spans[0].size * self.spans[1].size), 8)


def unflatten(shape: Shape, *parts: tuple[Sequence[int], Dim]) -> Shape:
    """An index into `shape`, from a row-major offset for each set of its axes."""
    index: list[Dim] = [0] * len(shape)
    for axes, offset in parts:
        for axis, position in zip(axes, dims.unflatten(offset, [shape[axis] for axis in axes]), strict=True):
            index[axis] = position
    return tuple(index)


def count(shape: Shape, axes: Sequence[int]) -> Dim:
    return dims.product(shape[axis] for axis in axes)


def _columns(access: Access, axes: list[int]) -> list[int]:
    """The most trailing axes that can be walked as one without a division."""

    def divisions(merged: list[int]) -> int:
        offset = Symbol("column", extent=count(access.shape, merged))
        index = unflatten(access.shape, (merged, offset))
        values = {access.axes[axis]: index[axis] for axis in merged}
        positions = (dims.substitute(position, values) for position in access.positions)
        return sum(offset in call.symbols for call in dims.calls(*positions))

    first, allowed = len(axes) - 1, divisions(axes[-1:])
    while first > 0 and divisions(axes[first - 1 :]) <= allowed:
        first -= 1
    return axes[first:]


def _read_along(access: Access, rows: Sequence[int], last: int) -> int | None:
    """An axis among `rows` along which some tensor lies that the columns cut across."""
    for load in (scalar for scalar in walk(access.value) if isinstance(scalar, Load)):
        if dims.stride(load.position, access.axes[last]) not in (0, 1):
            for axis in rows:
                if dims.stride(load.position, access.axes[axis]) == 1:
                    return axis
    return None


def patch(source: Source, access: Access, axes: Sequence[int] | None = None) -> Patch:
    """Share out the access's `axes`, or all of them, among programs."""
    shape = access.shape
    axes = [axis for axis in (range(len(shape)) if axes is None else axes) if shape[axis] != 1]
    columns = _columns(access, axes)
    rows = axes[: len(axes) - len(columns)]
    height, width = count(shape, rows), count(shape, columns)
    touched = [scalar.dtype.itemsize for scalar in walk(access.value) if isinstance(scalar, Load | Store)]
    spread = dims.estimate(height * width, 1024) // (tiles.WAVES * source.target.processors)
    elements = tiles.power_of_two(spread, min(tiles.STREAM_BYTES // max(min(touched), 2), 2048), 256)
    # A width that only the run knows may be small, which wide tiles would mostly miss.
    most = elements if isinstance(width, int) or height == 1 else min(elements, 256)
    if rows and (along := _read_along(access, rows, columns[-1])) is not None:
        rows.sort(key=lambda axis: axis == along)
        elements, most = max(elements, 1024), TRANSPOSED_COLUMNS
    across = tiles.fitting(width, most)
    down = tiles.power_of_two(height, elements // across)
    row, column = source.programs(dims.ceil_div(height, down), dims.ceil_div(width, across))
    spans = source.span(row, down, height, 0), source.span(column, across, width, 1)
    return Patch(unflatten(shape, (rows, spans[0].index), (columns, spans[1].index)), spans)


def each(target: Target, output: Access, name: str = "loop") -> list[Launch]:
    source = Source(target, name)
    mine = patch(source, output)
    write(source, output.at(*mine.index), mine.spans)
    return with_aligned_twin(source.launch(mine.warps), [mine.spans[1].extent])


def finishing(output: Access, result: Scalar) -> Access:
    """An epilogue, with `result` for the anchor's result."""
    given: dict[Scalar, Scalar] = {scalar: result for scalar in walk(output.value) if isinstance(scalar, Given)}
    return Access(output.axes, substitute(output.value, {}, given))


def loop(target: Target, kernel: Kernel) -> list[Launch]:
    return each(target, kernel.output)
