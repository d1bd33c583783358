"""The register tile: the one inner loop of matmul, convolution, Winograd, attention and recurrent cells."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onnxjit.backends.cpu import casts, dots
from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.render import side_by_side
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.cpu.task import CACHE_LINE, Lanes, Task
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, DType, dims
from onnxjit.ir.dtypes import F32, I8, I16, I32, I64, U8
from onnxjit.ir.scalar import Access

SUM_BLOCK = 2048  # steps of depth that are summed before they join the total, which keeps deep products accurate
UNROLL = 4
PREFETCHES = 2  # in each unrolled step
MAX_ROWS = 8  # each row needs an address register
BUSY = 8  # independent sums that keep two multiply-add units of latency 4 busy


def each_vector(task: Task, vectors: Sequence[Lanes]) -> Iterator[tuple[int, Lanes]]:
    """The vectors of a panel that have any lanes, each with its offset in the panel."""
    for number, lanes in task.lockstep(enumerate(vectors)):
        with contextlib.nullcontext() if isinstance(lanes.count, int) else task.when(dims.less(0, lanes.count)):
            yield number * lanes.width, lanes


def each_result(
    task: Task, results: Pointer, rows: Dim, panel: int, vectors: Sequence[Lanes], epilogue: Access
) -> Iterator[tuple[Dim, int, Lanes, Value]]:
    """(row, offset in the panel, lanes, value) for each vector of [rows, panel], as `epilogue` is best fed them."""
    together = max(side_by_side(epilogue) // len(vectors), 1)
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

    @staticmethod
    def of(target: Target, dtype: DType, vectors: int) -> Tiling:
        is_fused = target.fuses_multiply_add if dtype.kind == "f" else bool(target.dot_product)
        free = target.registers - vectors - (not is_fused)  # after a row of b, and a product
        rows = min(free // (vectors + 1) if target.multiplies_by_lane else (free - 1) // vectors, MAX_ROWS)
        return Tiling(dtype, target.width(dtype), vectors, 6 if rows == 7 else rows)

    @staticmethod
    def best(target: Target, dtype: DType, columns: Dim) -> Tiling:
        """The tiling that wastes least on this many columns."""

        def cycles(tiling: Tiling) -> float:
            whole, rest = divmod(-(-dims.estimate(columns, 1024) // tiling.width), tiling.vectors)
            steps = (max(tiling.rows * n, tiling.rows + n, BUSY) / tiling.rows for n in [tiling.vectors, rest] if n)
            return sum(count * step for count, step in zip([whole, 1], steps, strict=False))

        choices = (2, 3, 1) if target.registers == 16 else (4, 3, 2, 1)
        return min((Tiling.of(target, dtype, vectors) for vectors in choices), key=cycles)

    def row_tiles(self, task: Task, count: Dim) -> Iterator[tuple[Dim, Dim]]:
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
        task: Task,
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
        scattered = isinstance(a.stride, Pointer)
        depth = a.depth // (self.dtype.itemsize // a.start.dtype.itemsize)
        routine = task.module.routine(_tile, self, vectors or self.vectors, a.start.dtype, b.dtype, scattered)
        address, step = ahead.take(depth * a.segments) if ahead else (b, 0)
        extra = (a.segment_offsets, a.segments) if scattered else ()
        task.call(routine, rows, a.start, a.stride, depth, b, c, c_stride, accumulate, address, step, *extra)

    def products(
        self,
        task: Task,
        rows: Dim,
        a: Rows,
        b: Pointer,
        vectors: Sequence[Lanes],
        epilogue: Access,
        ahead: Prefetch | None = None,
    ) -> Iterator[tuple[Dim, int, Lanes, Value]]:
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
    """Fetches `size` bytes from `start` little by little, during tiles that have `depth` in all."""

    def __init__(self, task: Task, start: Pointer, size: Dim, depth: Dim) -> None:
        self.task, self.start, self.done = task, start.view(U8), task.variable(0)
        self.step = task.let(dims.minimum(dims.ceil_div(size * (UNROLL // PREFETCHES), depth), CACHE_LINE))

    def take(self, depth: Dim) -> tuple[Pointer, Dim]:
        done = self.done.value
        self.done.set(done + depth // UNROLL * PREFETCHES * self.step)
        return self.start + done, self.step


def _tile(f: Function, tiling: Tiling, vectors: int, a_type: DType, b_type: DType, scattered: bool) -> None:
    dtype, width = tiling.dtype, tiling.width
    count, a = f.integer_parameter(), f.pointer_parameter(a_type)
    a_stride = f.pointer_parameter(I64) if scattered else f.integer_parameter()
    depth, b, c, c_stride = (
        f.integer_parameter(),
        f.pointer_parameter(b_type),
        f.pointer_parameter(dtype),
        f.integer_parameter(),
    )
    accumulate, ahead, ahead_step = f.integer_parameter(), f.pointer_parameter(U8), f.integer_parameter()
    segment_offsets, segments = (f.pointer_parameter(I64), f.integer_parameter()) if scattered else (None, 1)

    multiply_add = Value.fma if a_type == dtype else dots.add_pair_products if a_type == I16 else dots.add_byte_products
    # LLVM would reorder the plain integer sums of an unrolled step until they no longer fit the registers.
    is_plain = a_type == dtype or (a_type == I16 and f.target.dot_product != "vnni")
    unroll = 1 if dtype.kind != "f" and is_plain else UNROLL
    lanes = min(width, unroll) if f.target.multiplies_by_lane else 1  # steps of a that one load fetches

    def widen(b: Value) -> Value:
        return b if b_type == dtype else casts.convert(b, dtype) if a_type == dtype else b.view(I8).to(I16).view(I32)

    def tile_of(rows: int) -> None:
        cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
        # A small tile keeps several sums for each result, or it would wait for its own additions.
        chains = 4 if len(cells) <= BUSY // 4 else 2 if len(cells) < BUSY - 1 else 1
        sums = [{cell: f.variable(0, dtype, width) for cell in cells} for _ in range(chains)]
        starts = [a + (a_stride[row] if isinstance(a_stride, Pointer) else row * a_stride) for row in range(rows)]
        fetched = f.variable(0)

        def step(factors: Iterable[Value], right: Pointer, k: Dim, chain: int) -> None:
            columns = [widen((right + (k * tiling.panel + v * width)).load(width)) for v in range(vectors)]
            for row, factor in enumerate(factors):
                for vector, column in enumerate(columns):
                    total = sums[chain % chains][row, vector]
                    total.set(multiply_add(factor, column, total.value))

        for segment in f.loop(segments):
            lefts = starts if segment_offsets is None else [start + segment_offsets[segment] for start in starts]
            right = b + segment * depth * tiling.panel
            lefts = [left.view(dtype) for left in lefts]
            for block in f.loop(depth // unroll):
                for k in range(unroll):
                    if k % (UNROLL // PREFETCHES) == 0:
                        (ahead + fetched.value).prefetch()
                        fetched.set(fetched.value + (ahead_step if unroll > 1 else ahead_step // 2))
                    at = block * unroll + k
                    if lanes == 1:
                        step((left[at].spread(width) for left in lefts), right, at, k)
                        continue
                    if k % lanes == 0:
                        loaded = [(left + at).load(lanes) for left in lefts]
                    step((row.shuffle([k % lanes] * width) for row in loaded), right, at, k)
            for last in f.loop(depth // unroll * unroll, depth):
                step((left[last].spread(width) for left in lefts), right, last, 0)
        totals = [sum((chain[cell].value for chain in sums[1:]), sums[0][cell].value) for cell in cells]
        for adds in f.branches(accumulate):
            for (row, vector), total in zip(cells, totals, strict=True):
                place = c + (row * c_stride + vector * width)
                place.store(total + place.load(width) if adds else total)

    for rows in range(tiling.rows, 0, -1):
        with f.when(f.value(count).equals(rows)):
            tile_of(rows)
            f.leave()
