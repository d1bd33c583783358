"""Matrix products, which direct and pointwise convolutions are too.

The left operand is [*batch, *rows, groups, *depth], the right one [*batch, groups, depth, columns] and the
result [*batch, *rows, groups * columns]. Operands that lie in memory as the tile wants them are used in
place. Any other is computed into scratch first, and that is where its prologue runs.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from onnxjit.backends.cpu.kernels.axes import simplest
from onnxjit.backends.cpu.kernels.tile import Prefetch, Rows, Tiling
from onnxjit.backends.cpu.render import cost, render
from onnxjit.backends.cpu.task import THREADS, Lanes, Task, task_count
from onnxjit.backends.cpu.values import Pointer
from onnxjit.ir import Dim, Shape, Symbol, dims, dtypes
from onnxjit.ir.dtypes import I64
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Apply, Load, index_symbols

MAX_BLOCK_ROWS = 768


def _is_fixed(dim: Dim | None) -> bool:
    """Whether `dim` is the same throughout a kernel."""
    return dim is not None and all(symbol.extent is None for symbol in dims.symbols(dim))


class Left:
    """The left operand of a product, which is `scattered` if its rows will be listed one by one."""

    def __init__(self, task: Task, a: Access, batch_rank: int, depth_rank: int, scattered: bool = False) -> None:
        self.task, self.a = task, a
        self.row_shape, self.depth_shape = a.shape[batch_rank : -depth_rank - 1], a.shape[-depth_rank:]
        self.depth = dims.product(self.depth_shape)
        self.runs = self._runs(a.axes[-depth_rank:]) if isinstance(a.value, Load) else None
        self.row_stride: Dim | None = None
        if self.runs is not None and len(self.runs) == 1 and not scattered:
            row = Symbol("row", extent=dims.product(self.row_shape))
            stride = dims.stride(self._position(a.axes[:batch_rank], row, a.axes[-depth_rank - 1]), row)
            self.row_stride = stride if _is_fixed(stride) else None

    def _runs(self, axes: Sequence[Symbol]) -> list[tuple[Dim, Dim]] | None:
        """The depth axes as (extent, stride), merged where they can be, if the innermost is contiguous."""
        assert isinstance(self.a.value, Load)
        runs: list[tuple[Dim, Dim]] = [(1, 1)]
        for axis, extent in reversed(list(zip(axes, self.depth_shape, strict=True))):
            stride = dims.stride(self.a.value.position, axis)
            if stride is None or not _is_fixed(stride):
                return None
            if stride == runs[0][0] * runs[0][1]:
                runs[0] = (runs[0][0] * extent, runs[0][1])
            elif extent != 1:
                runs.insert(0, (extent, stride))
        is_worthwhile = len(runs) == 1 or dims.estimate(runs[-1][0]) >= 4
        return runs if is_worthwhile else None

    def _position(self, batch: Sequence[Dim], row: Dim, group: Dim) -> Dim:
        load = self.a.at(*batch, *dims.unflatten(row, self.row_shape), group, *[0] * len(self.depth_shape))
        assert isinstance(load, Load)
        return load.position

    def reserve(self, limit: Dim) -> None:
        task = self.task
        if self.runs is None:
            self.pitch = dims.round_up(self.depth, task.width(self.a.dtype)) + task.width(self.a.dtype)
            self.packed = task.scratch(self.a.dtype, limit * self.pitch)
        elif self.row_stride is None:
            extents = [extent for extent, _ in self.runs[:-1]]
            self.offsets, self.segments = task.scratch(I64, limit), task.scratch(I64, dims.product(extents))
            for index in task.nest(extents):
                offset = sum(i * stride for i, (_, stride) in zip(index, self.runs, strict=False))
                self.segments[dims.flatten(index, extents)] = offset

    def block(self, batch: Shape, group: Dim, first: Dim, count: Dim) -> Rows:
        """`count` consecutive rows."""
        if self.row_stride is None:
            return self.listed(batch, group, lambda row: self.task.let(first + row), count)
        return Rows(self._memory() + self._position(batch, first, group), self.row_stride, self.depth)

    def listed(self, batch: Shape, group: Dim, row_at: Callable[[Dim], Dim], count: Dim) -> Rows:
        """The rows `row_at(0)` to `row_at(count - 1)`."""
        task, a = self.task, self.a
        if self.runs is not None:
            for row in task.loop(count):
                self.offsets[row] = self._position(batch, row_at(row), group)
            segments = dims.product(extent for extent, _ in self.runs[:-1])
            return Rows(self._memory(), self.offsets, self.runs[-1][0], self.segments, segments)
        loops = simplest(self.depth_shape, (a, range(len(a.shape) - len(self.depth_shape), len(a.shape))))
        for row in task.loop(count):
            at = dims.unflatten(row_at(row), self.row_shape)
            for outer in task.nest(loops.shape[:-1]):
                for lanes in task.vectors(loops.shape[-1], task.width(a.dtype)):
                    value = render(task, a.at(*batch, *at, group, *loops.index([*outer, lanes.index])), lanes)
                    (self.packed + (row * self.pitch + dims.flatten([*outer, lanes.first], loops.shape))).store(value)
        return Rows(self.packed, self.pitch, self.depth)

    def _memory(self) -> Pointer:
        assert isinstance(self.a.value, Load)
        return self.task.buffer(self.a.value.buffer)


def each_vector(task: Task, vectors: Sequence[Lanes]) -> Iterator[tuple[int, Lanes]]:
    """The vectors of a panel that have any lanes, each with its offset in the panel."""
    for number, lanes in enumerate(vectors):
        with contextlib.nullcontext() if isinstance(lanes.count, int) else task.when(dims.less(0, lanes.count)):
            yield number * lanes.width, lanes


class Right:
    """The right operand of a product, as packed panels."""

    def __init__(self, task: Task, b: Access, tiling: Tiling, few_rows: bool) -> None:
        self.task, self.b, self.tiling = task, b, tiling
        self.depth, self.columns = b.shape[-2:]
        self.panels = dims.ceil_div(self.columns, tiling.panel)
        panel, column = index_symbols([self.panels, tiling.panel])
        value = b.at(*b.axes[:-1], panel * tiling.panel + column)
        # Few rows are bound by memory, so narrow weights are widened in registers. Many reuse a widened copy.
        if few_rows and isinstance(value, Apply) and value.primitive == "cast":
            value = value.operands[0] if value.operands[0].dtype in (dtypes.F16, dtypes.BF16) else value
        self.load, self.panel_symbol = None, panel
        if isinstance(value, Load) and value.buffer.shape[-1] == tiling.panel:
            steps = (dims.stride(value.position, column), dims.stride(value.position, b.axes[-2]))
            if steps == (1, tiling.panel * (self.depth != 1)) and value.buffer.value is not None:
                self.load = (value.buffer, dims.substitute(value.position, {column: 0, b.axes[-2]: 0}))
        self.panel_bytes = self.depth * tiling.panel * (value if self.load else b).dtype.itemsize

    def reserve(self, panels: Dim) -> None:
        if self.load is None:
            self.packed = self.task.scratch(self.b.dtype, panels * self.depth * self.tiling.panel)

    def prepare(self, batch: Shape, first: Dim, end: Dim) -> Callable[[Dim], Pointer]:
        """Make panels [first, end) ready, and return how to find each."""
        task, size = self.task, self.tiling.panel
        if self.load is None:
            for panel, vectors in self.tiling.panels(task, self.columns, first, end):
                for k in task.loop(self.depth):
                    place = self.packed + ((panel - first) * self.depth + k) * size
                    for number, lanes in enumerate(vectors):
                        if not isinstance(lanes.count, int):  # stale denormals would slow the tile down
                            (place + number * lanes.width).store(task.value(0, self.b.dtype).spread(lanes.width))
                    for offset, lanes in each_vector(task, vectors):
                        (place + offset).store(render(task, self.b.at(*batch, k, lanes.index), lanes))
            return lambda panel: self.packed + (panel - first) * self.depth * size
        (buffer, position), place = self.load, dict(zip(self.b.axes, batch, strict=False))
        return lambda panel: self.task.buffer(buffer) + dims.substitute(position, place | {self.panel_symbol: panel})


def contract(task: Task, kernel: Kernel) -> None:
    (a, b), output, tiling = kernel.operands, kernel.output, kernel.attrs["tiling"]
    batch_shape = b.shape[:-2]  # ends with the groups
    left = Left(task, a, len(batch_shape) - 1, kernel.attrs["depth_rank"])
    rows = dims.product(left.row_shape)
    right = Right(task, b, tiling, few_rows=dims.estimate(rows, 1) <= 4 * tiling.rows)
    columns, depth, panels, matrices = right.columns, right.depth, right.panels, dims.product(batch_shape)

    # A chunk of panels stays in L2 while a block of rows streams past it, tile by tile.
    budget = task.target.l2_bytes // 4
    chunk = dims.clamp(budget // right.panel_bytes, 1, dims.maximum(panels, 1))
    row_bytes = dims.maximum(depth, 1) * tiling.dtype.itemsize
    limit = (
        MAX_BLOCK_ROWS
        if left.runs is not None
        else dims.clamp(2 * budget // row_bytes, 16 * tiling.rows, MAX_BLOCK_ROWS)
    )
    vector_cycles = depth // 2 + cost(output)
    cycles = matrices * dims.maximum(rows, 4) * dims.ceil_div(columns, tiling.width) * vector_cycles
    row_tiles = dims.ceil_div(rows, tiling.rows)
    wanted = dims.ceil_div(task_count(matrices * row_tiles * panels, cycles), matrices)
    # Threads divide the larger operand, so that each reads only its part of it.
    least_blocks = dims.ceil_div(row_tiles, limit // tiling.rows)
    is_tall = dims.less(columns, rows)
    tall_blocks = dims.round_up(least_blocks, dims.minimum(wanted, THREADS))
    blocks = dims.choose(is_tall, dims.minimum(dims.maximum(tall_blocks, wanted), row_tiles), least_blocks)
    if left.runs is None:  # every part of the columns packs the rows again
        wanted = dims.minimum(wanted, THREADS)
    parts = dims.clamp(dims.ceil_div(wanted, blocks), 1, panels)
    task.count = matrices * blocks * parts

    left.reserve(dims.minimum(limit, rows))
    right.reserve(chunk)
    results = task.array(tiling.dtype, tiling.rows * tiling.panel)
    blocks, parts, chunk = task.passed(blocks), task.passed(parts), task.passed(chunk)
    *batch, part, block = task.unflatten(task.number, (*batch_shape, parts, blocks))
    first_tile, end_tile = task.part(task.passed(row_tiles), blocks, block)
    first_row = first_tile * tiling.rows
    count = task.let(dims.minimum(end_tile * tiling.rows, rows) - first_row)
    first_panel, end_panel = task.part(panels, parts, part)
    operand = left.block(tuple(batch[:-1]), batch[-1], first_row, count)
    chunks = task.let(dims.ceil_div(end_panel - first_panel, chunk))
    for number in task.loop(chunks):
        first, end = (task.let(first_panel + at) for at in task.part(task.let(end_panel - first_panel), chunks, number))
        panel_at = right.prepare(tuple(batch), first, end)
        ahead = None
        if right.load is not None:
            ahead = Prefetch(task, panel_at(end), right.panel_bytes, dims.ceil_div(count, tiling.rows) * depth)
        for top, height in tiling.row_tiles(task, count):
            for panel, vectors in tiling.panels(task, columns, first, end):
                tiling.multiply(
                    task, height, operand.skip(top), panel_at(panel), results, tiling.panel, len(vectors), ahead=ahead
                )
                for row in task.loop(height):
                    at = (*batch[:-1], *dims.unflatten(task.let(first_row + top + row), left.row_shape))
                    for offset, lanes in each_vector(task, vectors):
                        value = (results + (row * tiling.panel + offset)).load(tiling.width)
                        render(task, output.at(*at, batch[-1] * columns + lanes.index), lanes, value)
