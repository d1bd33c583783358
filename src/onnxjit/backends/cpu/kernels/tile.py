"""The register tile: the inner loop of matmul, convolution, Winograd, attention and recurrent cells."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onnxjit.backends.cpu import casts, dots
from onnxjit.backends.cpu.language import Function, Variable
from onnxjit.backends.cpu.render import side_by_side
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.cpu.task import CACHE_LINE, Lanes, Task
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, DType, dims
from onnxjit.ir.dtypes import F32, I8, I16, I32, I64, U8
from onnxjit.ir.scalar import Access

SUM_BLOCK = 2048  # steps of depth that are summed before they join the total, which keeps deep products accurate
PREFETCH_EVERY = 128  # bytes of b
MAX_ROWS = 8  # each row needs an address register
NARROW, WIDE = 4, 6  # vectors in a panel: the most whose row of b stays in registers, and where a broadcast is costly
STREAMS = 4  # parts of a panel that one row reads side by side, which keeps more lines in flight
STREAM_BYTES = 4096  # the fewest in each: the processor's prefetcher follows one stream in a page
BUSY = 8  # independent sums that keep two multiply-add units of latency 4 busy

Result = tuple[Dim, int, Lanes, Value]  # a row, an offset in the panel, the lanes there and their value
Chains = Sequence[Sequence[Sequence[Variable]]]  # for each chain, row and vector, a sum


def each_vector(task: Task, vectors: Sequence[Lanes]) -> Iterator[tuple[int, Lanes]]:
    """The vectors of a panel that have any lanes, each with its offset in the panel."""
    for number, lanes in task.lockstep(enumerate(vectors)):
        with contextlib.nullcontext() if isinstance(lanes.count, int) else task.when(dims.less(0, lanes.count)):
            yield number * lanes.width, lanes


def rows_together(epilogue: Access, vectors: Sequence[Lanes]) -> int:
    """How many rows of a panel give `epilogue` as many vectors as it should work on at once."""
    return max(side_by_side(epilogue) // len(vectors), 1)


def each_result(
    task: Task, results: Pointer, rows: Dim, panel: int, vectors: Sequence[Lanes], epilogue: Access
) -> Iterator[Result]:
    """Each vector of [rows, panel], as `epilogue` is best fed them."""
    together = rows_together(epilogue, vectors)
    for step in task.loop(dims.ceil_div(rows, together)):
        for later in task.lockstep(range(together)):
            # Doing the last row again is harmless, and spares the code for a remainder.
            row = task.let(dims.minimum(step * together + later, rows - 1)) if later else step * together
            for offset, lanes in each_vector(task, vectors):
                yield row, offset, lanes, (results + (row * panel + offset)).load(lanes.width)


class Tiling(NamedTuple):
    """Tiles of up to `rows` rows, over panels of columns that are `vectors` registers wide."""

    dtype: DType
    width: int
    vectors: int
    rows: int

    @property
    def panel(self) -> int:
        return self.width * self.vectors

    def reading(self, rows: Dim, depth: Dim) -> Dim:
        """The bytes of one panel that the tiles of this many rows read in all."""
        return dims.ceil_div(rows, self.rows) * depth * self.panel * self.dtype.itemsize

    @staticmethod
    def of(target: Target, dtype: DType, vectors: int) -> Tiling:
        is_fused = target.fuses_multiply_add if dtype.kind == "f" else bool(target.dot_product)
        free = target.registers - vectors - (not is_fused)  # after a row of b, and a product
        rows = min(free // (vectors + 1) if target.multiplies_by_lane else (free - 1) // vectors, MAX_ROWS)
        if vectors > NARROW:  # the factors stay in registers, and b passes through two
            rows = (target.registers - 2) // (vectors + 1)
        return Tiling(dtype, target.width(dtype), vectors, 6 if rows == 7 else rows)

    @staticmethod
    def best(target: Target, dtype: DType, columns: Dim) -> Tiling:
        """The tiling that wastes least on this many columns."""

        shuffles = dtype.kind == "f" and not target.fuses_multiply_add

        def cycles(tiling: Tiling) -> float:
            whole, rest = divmod(-(-dims.estimate(columns, 1024) // tiling.width), tiling.vectors)
            widths = [n for n in (tiling.vectors, rest) if n]
            steps = (max(tiling.rows * n, tiling.rows + n, BUSY) / tiling.rows + shuffles / 2 for n in widths)
            return sum(count * step for count, step in zip([whole, 1], steps, strict=False))

        choices = (2, 3, 1, *[WIDE] * shuffles) if target.registers == 16 else (4, 3, 2, 1)
        return min((Tiling.of(target, dtype, vectors) for vectors in choices), key=cycles)

    def row_tiles(self, task: Function, count: Dim) -> Iterator[tuple[Dim, Dim]]:
        """(first, rows) for tiles of nearly equal height, since a last tile of one row would run slowly."""
        tiles = task.let(dims.ceil_div(count, self.rows))
        least = task.let(count // tiles)
        taller = task.let(count - least * tiles)
        for tile in task.loop(tiles):
            yield task.let(tile * least + dims.minimum(tile, taller)), task.let(least + dims.less(tile, taller))

    def panels(
        self, task: Task, columns: Dim, first: Dim = 0, end: Dim | None = None
    ) -> Iterator[tuple[Dim, list[Lanes]]]:
        """Each panel in [first, end), with its vectors. The last panel may have fewer, and a partial one."""
        for lanes in task.vectors(columns, self.panel, first, end):
            counts = [dims.clamp(lanes.count - at, 0, self.width) for at in range(0, self.panel, self.width)]
            vectors = [Lanes(lanes.first + v * self.width, self.width, n) for v, n in enumerate(counts) if n != 0]
            yield lanes.first // self.panel, vectors

    def multiply(
        self,
        task: Function,
        rows: Dim,
        a: Rows,
        b: Pointer,
        c: Pointer,
        c_stride: Dim,
        vectors: int | None = None,
        accumulate: Dim = 0,
        ahead: Prefetch | None = None,
    ) -> None:
        """c = a @ b, or c += a @ b, for one tile. `b` is a packed panel: [depth, panel].

        If `a` is int16 or bytes, each element of `b` holds two or four integers, for consecutive steps of depth.
        """
        depth, vectors = a.depth // (self.dtype.itemsize // a.start.dtype.itemsize), vectors or self.vectors
        routine = task.module.routine(_tile, self.dtype, vectors, a.start.dtype, b.dtype)
        address, step = ahead.take(depth * a.segments * vectors * task.target.vector_bytes) if ahead else (b, 0)
        # One routine serves both forms of `a`, since each takes long to compile.
        listed = isinstance(a.stride, Pointer)
        places = (0, a.stride, a.segment_offsets, a.segments) if listed else (a.stride, "ptr null", "ptr null", 1)
        task.call(routine, rows, a.start, b, depth, c, self.panel, c_stride, accumulate, address, step, *places)

    def products(
        self,
        task: Task,
        rows: Dim,
        a: Rows,
        b: Pointer,
        vectors: Sequence[Lanes],
        epilogue: Access,
        ahead: Prefetch | None = None,
    ) -> Iterator[Result]:
        """Multiply one tile, and go through `each_result`."""
        tile = task.array(self.dtype, self.rows * self.panel)
        if self.dtype != F32 or a.segments != 1 or dims.nonnegative(2 * SUM_BLOCK - a.depth):
            self.multiply(task, rows, a, b, tile, self.panel, len(vectors), ahead=ahead)
        else:
            for block in task.loop(task.let(dims.maximum(dims.ceil_div(a.depth, SUM_BLOCK), 1))):
                done = block * SUM_BLOCK
                part = a._replace(start=a.start + done, depth=task.let(dims.minimum(SUM_BLOCK, a.depth - done)))
                self.multiply(task, rows, part, b + done * self.panel, tile, self.panel, len(vectors), block, ahead)
        return each_result(task, tile, rows, self.panel, vectors, epilogue)


class Rows(NamedTuple):
    """The left operand of a tile. `stride` is the distance between rows, or else a table of their offsets.

    With a table, a row is `segments` runs of `depth` elements, at `segment_offsets`: a convolution's taps.
    """

    start: Pointer
    stride: Dim | Pointer
    depth: Dim
    segment_offsets: Pointer | None = None
    segments: Dim = 1

    def skip(self, rows: Dim) -> Rows:
        if isinstance(self.stride, Pointer):
            return self._replace(stride=self.stride + rows)
        return self._replace(start=self.start + rows * self.stride)


class Prefetch:
    """Fetches `size` bytes from `start` little by little, during tiles that read `read` bytes of b in all."""

    def __init__(self, task: Task, start: Pointer, size: Dim, read: Dim) -> None:
        self.task, self.start, self.done = task, start.view(U8), task.variable(0)
        self.step = task.let(dims.minimum(dims.ceil_div(size * PREFETCH_EVERY, read), CACHE_LINE))

    def take(self, read: Dim) -> tuple[Pointer, Dim]:
        done = self.done.value
        self.done.set(done + read * self.step // PREFETCH_EVERY)
        return self.start + done, self.step


class _Routine:
    """The code of a tile that is `vectors` wide, at every height."""

    def __init__(self, f: Function, dtype: DType, vectors: int, a_type: DType, b_type: DType) -> None:
        self.f, self.dtype, self.vectors, self.width = f, dtype, vectors, f.width(dtype)
        self.count, self.a, self.b = f.integer_parameter(), f.pointer_parameter(a_type), f.pointer_parameter(b_type)
        self.depth, self.c = f.integer_parameter(), f.pointer_parameter(dtype)
        self.panel, self.c_stride, self.accumulate = (f.integer_parameter() for _ in range(3))
        self.ahead, self.ahead_step, self.a_stride = (
            f.pointer_parameter(U8),
            f.integer_parameter(),
            f.integer_parameter(),
        )
        self.row_offsets, self.segment_offsets = f.pointer_parameter(I64), f.pointer_parameter(I64)
        self.segments = f.integer_parameter()
        self.b_stride: Dim = self.panel  # for the height that is being written
        self.is_listed = self.row_offsets.address().differs(0)
        narrow = dots.add_pair_products if a_type == I16 else dots.add_byte_products
        self.multiply_add = Value.fma if a_type == dtype else narrow

    def _widened(self, b: Value) -> Value:
        if b.dtype == self.dtype:
            return b
        return casts.convert(b, self.dtype) if self.a.dtype == self.dtype else b.view(I8).to(I16).view(I32)

    def _unroll(self, cells: int, chains: int) -> int:
        dot_product = self.f.target.dot_product
        is_fused = self.a.dtype != self.dtype and (dot_product == "vnni" if self.a.dtype == I16 else dot_product)
        if self.dtype.kind != "f" and not is_fused:
            return 1  # LLVM would reorder the sums of several steps until they no longer fit the registers
        if self.f.target.multiplies_by_lane:
            return max(self.width, chains)
        products = cells * (1 if self.f.target.fuses_multiply_add else 2)
        # With a stride that is not a constant, four steps would need more address registers than there are.
        is_tight = products > BUSY and isinstance(self.b_stride, int) and self.f.target.fuses_multiply_add
        return max(chains, 1 if products >= 20 else 4 if is_tight else 2)

    def _step(self, sums: Sequence[Sequence[Variable]], factors: Iterable[Value], right: Variable) -> None:
        row = self.f.pointer(right.value, self.b.dtype)
        columns = (self._widened((row + v * self.width).load(self.width)) for v in range(self.vectors))
        lines: Iterable[Sequence[Variable]] = sums
        passing: Iterable[Value]
        if self.vectors > NARROW:
            lines, held, passing = zip(*sums, strict=True), list(factors), columns
        else:
            held, passing = list(columns), factors
        for totals, value in zip(lines, passing, strict=True):
            for total, other in zip(totals, held, strict=True):
                total.set(self.multiply_add(value, other, total.value))  # only floats, which commute, are swapped
        right.set((row + self.b_stride).address())

    def _in_order(
        self, sums: Chains, lefts: Sequence[Pointer], right: Variable, fetched: Variable, unroll: int
    ) -> None:
        f, width = self.f, self.width
        lanes = min(width, unroll) if f.target.multiplies_by_lane else 1  # steps of a that one load fetches
        read = unroll * self.vectors * f.target.vector_bytes
        fetches = -(-read // PREFETCH_EVERY)
        pace = f.value(self.ahead_step * read // (PREFETCH_EVERY * fetches))
        for block in f.loop(self.depth // unroll):
            for k in range(unroll):
                for _ in range((k + 1) * fetches // unroll - k * fetches // unroll):
                    f.pointer(fetched.value, U8).prefetch()
                    fetched.set(fetched.value + pace)
                if lanes > 1 and k % lanes == 0:
                    loaded = [(left + (block * unroll + k)).load(lanes) for left in lefts]
                factors = (
                    (part.shuffle([k % lanes] * width) for part in loaded)
                    if lanes > 1
                    else (left[block * unroll + k].spread(width) for left in lefts)
                )
                self._step(sums[k % len(sums)], factors, right)

    def _in_streams(self, sums: Chains, left: Pointer, right: Variable) -> None:
        """One row waits for b alone, so a prefetch would only compete with it."""
        f, length = self.f, self.f.let(self.depth // STREAMS)
        start = f.pointer(right.value, self.b.dtype)
        rights = [f.variable((start + part * length * self.b_stride).address()) for part in range(STREAMS)]
        for k in f.loop(length):
            for part, stream in enumerate(rights):
                self._step(sums[part % len(sums)], [left[part * length + k].spread(self.width)], stream)
        right.set(rights[-1].value)

    def write(self, rows: int) -> None:
        f, dtype, width, cells = self.f, self.dtype, self.width, rows * self.vectors
        # A tile may be the last vectors of a wider panel, unless it is taller than the tiles of any such panel.
        wider = (Tiling.of(f.target, dtype, vectors).rows for vectors in range(self.vectors + 1, WIDE + 1))
        self.b_stride = self.vectors * width if rows > max(wider, default=0) else self.panel
        # A small tile keeps several sums for each result, or it would wait for its own additions.
        chains = 4 if cells <= BUSY // 4 else 2 if cells < BUSY - 1 else 1
        unroll = self._unroll(cells, chains)
        sums = [
            [[f.variable(0, dtype, width) for _ in range(self.vectors)] for _ in range(rows)]
            for _ in range(min(chains, unroll))
        ]
        offsets = [f.variable(row * self.a_stride) for row in range(rows)]
        with f.when(self.is_listed):
            for row, offset in enumerate(offsets):
                offset.set(self.row_offsets[row])
        right, fetched, start = f.variable(self.b.address()), f.variable(self.ahead.address()), f.variable(0)
        for segment in f.loop(self.segments):
            with f.when(self.is_listed):
                start.set(self.segment_offsets[segment])
            lefts = [(self.a + (start.value + offset.value)).view(dtype) for offset in offsets]
            is_long = dims.at_most(STREAMS * STREAM_BYTES, self.depth * self.b_stride * self.b.dtype.itemsize)
            for is_streamed in f.branches(is_long if rows == 1 else 0):
                if is_streamed:
                    self._in_streams(sums, lefts[0], right)
                else:
                    self._in_order(sums, lefts, right, fetched, unroll)
                steps = STREAMS if is_streamed else unroll
                for last in f.loop(self.depth // steps * steps, self.depth):
                    self._step(sums[0], (left[last].spread(width) for left in lefts), right)
        self._store(sums)

    def _store(self, sums: Chains) -> None:
        places = {}
        for row, totals in enumerate(sums[0]):
            for vector, total in enumerate(totals):
                places[total] = self.c + (row * self.c_stride + vector * self.width)
                for chain in sums[1:]:
                    total.set(total.value + chain[row][vector].value)
        with self.f.when(self.accumulate):
            for total, place in places.items():
                total.set(total.value + place.load(self.width))
        for total, place in places.items():
            place.store(total.value)


def _tile(f: Function, dtype: DType, vectors: int, a_type: DType, b_type: DType) -> None:
    routine = _Routine(f, dtype, vectors, a_type, b_type)
    for rows in range(Tiling.of(f.target, dtype, vectors).rows, 0, -1):
        with f.when(f.value(routine.count).equals(rows)):
            routine.write(rows)
            f.leave()
