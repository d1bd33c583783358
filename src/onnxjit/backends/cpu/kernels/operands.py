"""The operands of a product.

One that lies in memory as the tile wants it is used in place. Any other is computed into scratch first, and
that is where its prologue runs.
"""

from collections.abc import Callable, Iterator, Sequence

from onnxjit.backends.axes import simplest
from onnxjit.backends.cpu.kernels.tile import Rows, Tiling, each_vector
from onnxjit.backends.cpu.kernels.transposition import copy_transposed, lies_along
from onnxjit.backends.cpu.render import render
from onnxjit.backends.cpu.task import THREADS, Lanes, Opening, Task
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, Shape, Symbol, dims, dtypes
from onnxjit.ir.dtypes import I64
from onnxjit.ir.scalar import Access, Apply, Load, index_symbols, walk

SHARED_STEPS = 8


def is_weight_matrix(b: Access) -> bool:
    """Whether `b` is computed from constants alone."""
    return all(part.buffer.value is not None for part in walk(b.value) if isinstance(part, Load))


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
        self.is_dense = self.runs is None or self.row_stride is not None  # whether a block's rows are each one run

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
        if self.runs is None and self._pack_across(batch, group, first, count):
            return Rows(self.packed, self.pitch, self.depth)
        if self.row_stride is None:
            return self.listed(batch, group, lambda row: self.task.let(first + row), count)
        return Rows(self._memory() + self._position(batch, first, group), self.row_stride, self.depth)

    def _pack_across(self, batch: Shape, group: Dim, first: Dim, count: Dim) -> bool:
        """Pack an operand that is contiguous from row to row, as a transposed matrix or an NCHW image is."""
        task, (row, k) = self.task, index_symbols([dims.product(self.row_shape), self.depth])
        matrix = Access(
            (row, k),
            self.a.at(*batch, *dims.unflatten(row, self.row_shape), group, *dims.unflatten(k, self.depth_shape)),
        )
        if not lies_along(matrix.value, k, row):
            return False

        def element(at: Dim, lanes: Lanes) -> Value:
            return render(task, matrix.at(first + lanes.index, at), lanes)

        copy_transposed(task, element, self.depth, count, self.packed, self.pitch, task.width(self.a.dtype))
        return True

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
            start = dims.substitute(value.position, {column: 0, b.axes[-2]: 0})
            # The tile reads whole rows of a panel, so they must be whole rows of the buffer.
            if steps == (1, tiling.panel * (self.depth != 1)) and start % tiling.panel == 0:
                self.load = (value.buffer, start)
        self.panel_bytes = self.depth * tiling.panel * (value if self.load else b).dtype.itemsize

    def opening(self, panels: Dim, is_shared: bool) -> Opening | None:
        """For threads that start with this many panels, of the same columns if `is_shared`."""
        if self.load is None or self.load[0].value is None or not dims.is_static(*self.b.shape):
            return None
        stride = 0 if is_shared else self.panels // THREADS * self.panel_bytes
        return Opening(self.load[0], stride, dims.minimum(panels * self.panel_bytes, self.load[0].bytes))

    def reserve(self, panels: Dim) -> None:
        if self.load is None:
            self.packed = self.task.scratch(self.b.dtype, panels * self.depth * self.tiling.panel)

    def _pack(self, batch: Shape, vectors: Sequence[Lanes], into: Pointer) -> None:
        task, b, size, width = self.task, self.b, self.tiling.panel, self.tiling.width
        if lies_along(b.value, b.axes[-1], b.axes[-2]):
            start = vectors[0].first

            def element(column: Dim, lanes: Lanes) -> Value:
                return render(task, b.at(*batch, lanes.index, start + column), lanes)

            copy_transposed(
                task, element, task.let(sum(lanes.count for lanes in vectors)), self.depth, into, size, width
            )
            return
        for number, lanes in enumerate(vectors):
            for k in task.loop(0 if isinstance(lanes.count, int) else self.depth):
                # Stale denormals would slow the tile down.
                (into + (k * size + number * width)).store(task.value(0, b.dtype).spread(width))
        for k, _, offset, value in self.computed(batch, vectors):
            (into + (k * size + offset)).store(value)

    def computed(self, batch: Shape, vectors: Sequence[Lanes]) -> Iterator[tuple[Dim, int, int, Value]]:
        """(step of depth, its place in an unrolled group, offset in the panel, value) for each vector of a panel."""
        task, b = self.task, self.b
        # Steps that share a word of codes and a scale go together, so that these are loaded once.
        shares = any(dims.stride(position, b.axes[-2]) is None for position in b.positions)
        together = SHARED_STEPS if shares and is_weight_matrix(b) and self.depth % SHARED_STEPS == 0 else 1
        for group in task.loop(self.depth // together):
            for later in range(together):
                k = group * together + later
                for offset, lanes in each_vector(task, vectors):
                    yield k, later, offset, render(task, b.at(*batch, k, lanes.index), lanes)

    def prepare(self, batch: Shape, first: Dim, end: Dim) -> Callable[[Dim], Pointer]:
        """Make panels [first, end) ready, and return how to find each."""
        task, size = self.task, self.tiling.panel
        if self.load is None:
            for panel, vectors in self.tiling.panels(task, self.columns, first, end):
                self._pack(batch, vectors, self.packed + (panel - first) * self.depth * size)
            return lambda panel: self.packed + (panel - first) * self.depth * size
        (buffer, position), matrix = self.load, dict(zip(self.b.axes, batch, strict=False))
        return lambda panel: task.buffer(buffer) + dims.substitute(position, matrix | {self.panel_symbol: panel})
