"""Convolution by Winograd's method, along one axis or two. F(4x4, 3x3), say, needs 36 products for 144.

Filters are transformed slab by slab on every run. Stored transformed, they would be several times as large,
and reading them would take longer than transforming them.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxjit.backends.cpu.kernels.operands import Right
from onnxjit.backends.cpu.kernels.tile import Prefetch, Rows, Tiling, each_result, each_vector
from onnxjit.backends.cpu.kernels.toom_cook import Axis, Filtering, Halving
from onnxjit.backends.cpu.language import Function, share
from onnxjit.backends.cpu.render import render
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.cpu.task import CACHE_LINE, THREADS, Lanes, Task, lane_symbol
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, Shape, dims
from onnxjit.ir.dtypes import F32, I64, U8, U64
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Load, Lookup, Store, walk

MIN_TILES, MAX_TILES = 24, 96  # in a block
# Planes times input channels: the transformed filters of one panel, which share L2 with the sums.
SLAB = 2304
DIRECT = Filtering(1, 1)
# Modelled cycles, as a share of a direct convolution's. With strides, the transforms are mere additions.
WORTHWHILE, WORTHWHILE_STRIDED = 0.85, 1.05


class Method(NamedTuple):
    """A filtering for each spatial axis, of which one or two are not DIRECT."""

    axes: tuple[Axis, ...]

    @property
    def passes(self) -> tuple[Axis, Axis]:
        *_, first, second = DIRECT, *(axis for axis in self.axes if axis != DIRECT)
        return first, second

    @property
    def planes(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def filter_planes(self) -> int:
        return math.prod(axis.filters for axis in self.axes)

    def filter_plane(self, plane: Dim) -> Dim:
        """The one that this plane of inputs is multiplied by."""
        if self.filter_planes == self.planes:
            return plane
        places = zip(dims.unflatten(plane, [axis.size for axis in self.passes]), self.passes, strict=True)
        return dims.flatten(
            [dims.minimum(at, axis.filters - 1) for at, axis in places], [x.filters for x in self.passes]
        )

    def slab(self, width: int) -> int:
        """The most channels that are multiplied at a time."""
        return SLAB // self.filter_planes // width * width

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    def grid(self, positions: Shape, dilations: Sequence[int]) -> Shape:
        """Tiles on each axis. A dilated tile takes every d-th position, so d of them interleave."""
        spans = zip(positions, self.axes, dilations, strict=True)
        return tuple(dims.ceil_div(extent, axis.results * gap) * gap for extent, axis, gap in spans)

    def block(self, target: Target, channels: int, panel: int) -> int:
        """Tiles in a block: few enough for their inputs and sums to stay in L2, yet worth a filter's transform."""
        fitting = target.l2_bytes // 2 // (self.planes * (channels + panel) * F32.itemsize)
        return min(max(fitting // 24 * 24, MIN_TILES), MAX_TILES)

    def cycles(self) -> tuple[int, int, int]:
        """To transform one vector of a tile's inputs, of the filter, and of a tile's sums."""
        first, second = self.passes
        sweeps = self.planes * (first.size + second.size) // 5
        return sweeps + self.planes // 2 + 4, self.filter_planes * 5 // 3, sweeps * 3 // 4 + self.planes // 2 + 4


def choose(
    shape: Shape,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    channels: int,
    target: Target,
    useful: float = 1.0,
) -> Method | None:
    """The quickest method for a result of `shape`, or None if direct convolution is about as quick.

    A direct convolution would need only the `useful` share of the taps.
    """
    long = [taps for taps in kernel if taps > 1]
    if len(long) not in (1, 2):
        return None
    batch, filters = dims.estimate(shape[0], 1), dims.estimate(shape[-1])
    positions = tuple(dims.estimate(extent, 256) for extent in shape[1:-1])
    width = target.width(F32)
    ins, outs = math.ceil(channels / width), math.ceil(filters / width)

    def cycles(method: Method) -> float:
        tiles, (inputs, weights, sums) = (
            batch * dims.estimate(dims.product(method.grid(positions, dilations))),
            method.cycles(),
        )
        blocks = math.ceil(tiles / method.block(target, channels, min(outs, 4) * width))
        transforms = tiles * (ins * inputs + outs * sums) + blocks * channels * outs * weights
        slab = min(channels, method.slab(1))
        return transforms + max(tiles, 4) * method.planes * channels * outs * (1 + 5 / slab) / 2

    # Errors multiply over the axes. These sizes keep one operator's within 5e-6.
    sizes = (6, 8) if len(long) == 2 else (6, 8, 10)

    def ways(taps: int, stride: int, gap: int) -> Sequence[Axis]:
        if stride == 1:
            return [Filtering(n, taps) for n in sizes if n > taps] if taps > 1 else [DIRECT]
        if (taps, stride, gap) != (3, 2, 1):
            return []
        return [Halving(Filtering(n, 2)) for n in ((4,) if len(long) == 2 else (4, 6))]

    options = map(ways, kernel, strides, dilations)
    best = min(map(Method, itertools.product(*options)), key=cycles, default=None)
    direct = batch * math.prod(positions) * math.prod(kernel) * channels * outs / 2
    worthwhile = WORTHWHILE if max(strides) == 1 else WORTHWHILE_STRIDED
    return best if best is not None and cycles(best) < worthwhile * useful * direct else None


def _input_tile(f: Function, method: Method, width: int, rest: int) -> None:
    """Transform `count` channels of one tile, from `start` on. `pixels` holds the address of each of its pixels.

    The channels fill whole vectors, or leave `rest` over.
    """
    pixels, start, count = f.pointer_parameter(I64), f.integer_parameter(), f.integer_parameter()
    into, plane = f.pointer_parameter(F32), f.integer_parameter()
    (first, second), pitch = method.passes, method.slab(width)
    halfway = f.array(F32, method.planes * pitch)

    def source(i: Dim, j: Dim) -> Pointer:
        return f.pointer(pixels[i * second.size + j], F32) + start

    def middle(i: Dim, j: Dim) -> Pointer:
        return source(i, j) if first == DIRECT else halfway + (i * second.size + j) * pitch

    def sweep(axis: Axis, sources: Sequence[Pointer], targets: Sequence[Pointer], is_image: bool) -> None:
        def transform(vector: Dim, lanes: int) -> None:
            values = axis.transform_input([(place + vector * width).load(width, lanes) for place in sources])
            for place, value in zip(targets, values, strict=True):
                (place + vector * width).store(value)

        for vector in f.loop(count // width if is_image or not rest else dims.ceil_div(count, width)):
            transform(vector, width)
        if rest and is_image:
            with f.when(count % width):
                transform(count // width, rest)

    rows, columns = range(first.size), range(second.size)
    for j in f.loop(second.size if first != DIRECT else 0):
        sweep(first, [source(i, j) for i in rows], [middle(i, j) for i in rows], True)
    for i in f.loop(first.size):
        planes = [into + (i * second.size + j) * plane for j in columns]
        sweep(second, [middle(i, j) for j in columns], planes, first == DIRECT)


def _filters(f: Function, method: Method, tiling: Tiling) -> None:
    """Transform the filters of `count` channels, from [count * taps, panel] to planes of [count, panel]."""
    raw, count, vectors = f.pointer_parameter(F32), f.integer_parameter(), f.integer_parameter()
    into, plane = f.pointer_parameter(F32), f.integer_parameter()
    (first, second), width, panel = method.passes, tiling.width, tiling.panel
    for channel, vector in f.nest([count, vectors]):
        g = [(raw + ((channel * method.taps + k) * panel + vector * width)).load(width) for k in range(method.taps)]
        place = into + (channel * panel + vector * width)
        for row in zip(*(first.transform_filter(g[k :: second.taps]) for k in range(second.taps)), strict=True):
            for value in second.transform_filter(row):
                place.store(value)
                place += plane


def _output_tile(f: Function, method: Method, tiling: Tiling) -> None:
    """From one tile's sums to its results, as [results, panel]."""
    sums, plane = f.pointer_parameter(F32), f.integer_parameter()
    into, vectors = f.pointer_parameter(F32), f.integer_parameter()
    (first, second), width = method.passes, tiling.width
    halfway = f.array(F32, method.planes * width)
    for vector in f.loop(vectors):

        def total(i: Dim, j: Dim, vector: Dim = vector) -> Value:
            return (sums + ((i * second.size + j) * plane + vector * width)).load(width)

        for j in f.loop(second.size if first != DIRECT else 0):
            for row, value in enumerate(first.transform_output([total(i, j) for i in range(first.size)])):
                (halfway + (row * second.size + j) * width).store(value)
        for i in f.loop(first.results):
            values = [
                total(i, j) if first == DIRECT else (halfway + (i * second.size + j) * width).load(width)
                for j in range(second.size)
            ]
            for column, value in enumerate(second.transform_output(values)):
                (into + ((i * second.results + column) * tiling.panel + vector * width)).store(value)


def _plane(elements: Dim) -> Dim:
    """A plane's size: an odd number of cache lines, so that the planes fall in different sets."""
    line = CACHE_LINE // F32.itemsize
    return dims.round_up(elements, 2 * line) + line


class _Convolution:
    """One task: a block of tiles, transformed once, against some panels of filters."""

    def __init__(self, task: Task, kernel: Kernel) -> None:
        self.task, (self.x, self.w), self.output, self.attrs = task, kernel.operands, kernel.output, kernel.attrs
        self.method: Method = kernel.attrs["method"]
        self.tiling: Tiling = kernel.attrs["tiling"]
        planes, width, panel = self.method.planes, self.tiling.width, self.tiling.panel
        self.channels, self.columns = dims.estimate(self.w.shape[1]) // self.method.taps, self.w.shape[2]
        self.slabs = math.ceil(self.channels / self.method.slab(width))
        self.depth = math.ceil(self.channels / self.slabs / width) * width
        self.slabs = math.ceil(self.channels / self.depth)
        self.grid = (self.output.shape[0], *self.method.grid(self.output.shape[1:-1], self.attrs["dilations"]))
        block = self.method.block(task.target, self.channels, panel)
        most = self._divide(self.w.shape[0], dims.product(self.grid), self.columns, block)
        self.inputs = task.scratch(F32, self.slabs * planes * _plane(most * self.depth))
        self.sums = task.scratch(F32, planes * _plane(most * panel))
        self.filters = task.scratch(F32, self.method.filter_planes * _plane(self.depth * panel))
        self.input_plane, self.sum_plane = (task.passed(_plane(most * size)) for size in (self.depth, panel))
        self.filter_plane = _plane(self.depth * panel)
        self.right = Right(task, self.w, self.tiling, few_rows=False)
        if opening := self.right.opening(1, is_shared=dims.estimate(dims.product(self.grid)) > 2 * block):
            task.opening = dataclasses.replace(opening, size=self.depth * self.method.taps * panel * F32.itemsize)
        self.widened = task.scratch(F32, 0 if self.right.load else self.depth * self.method.taps * panel)
        self.streams = self._list_streams()

    def _divide(self, groups: Dim, tiles: Dim, filters: Dim, size: int) -> Dim:
        """Splitting the tiles repeats the filters' transform, and splitting the filters repeats the tiles'.

        Blocks have about `size` tiles. Returns the most that one may have.
        """
        task, (input_cycles, filter_cycles, _) = self.task, self.method.cycles()
        least = dims.choose(dims.at_most(tiles, max(2 * size, 3 * MIN_TILES)), 1, dims.ceil_div(tiles, size))
        panels = dims.ceil_div(filters, self.tiling.panel)
        threads = dims.ceil_div(THREADS, groups)
        by_tiles = dims.maximum(dims.less(filters * filter_cycles, tiles * input_cycles), dims.less(1, least))
        blocks = dims.minimum(dims.choose(by_tiles, dims.round_up(least, threads), 1), tiles)
        parts = dims.clamp(dims.ceil_div(threads, blocks), 1, panels)
        task.count = blocks * groups * parts
        blocks, parts = task.passed(blocks), task.passed(parts)
        block, self.group, part = task.unflatten(task.number, (blocks, groups, parts))
        self.first_tile, end = task.part(task.passed(tiles), blocks, block)
        self.count, self.panels = task.let(end - self.first_tile), task.part(panels, parts, part)
        return dims.ceil_div(tiles, dims.maximum(least, 1))

    def _corner(self, tile: Dim) -> tuple[Dim, Shape]:
        """The image that a tile lies in, and the position of its first result."""
        image, *numbers = self.task.unflatten(self.task.let(self.first_tile + tile), self.grid)
        places = zip(numbers, self.method.axes, self.attrs["dilations"], strict=True)
        return image, tuple(self.task.let(n // gap * gap * axis.results + n % gap) for n, axis, gap in places)

    def _positions(self, corner: Sequence[Dim], counts: Sequence[Dim]) -> Iterator[tuple[Shape, Shape]]:
        for steps in self.task.nest(counts):
            yield steps, tuple(at + i * gap for at, i, gap in zip(corner, steps, self.attrs["dilations"], strict=True))

    def transform_inputs(self) -> None:
        task, x, width, sizes = self.task, self.x, self.tiling.width, [axis.size for axis in self.method.axes]
        zeros, pixels = task.scratch(F32, self.slabs * self.depth), task.array(I64, self.method.planes)
        routine = task.module.routine(_input_tile, self.method, width, self.channels % width)
        for vector in task.loop(self.slabs * self.depth // width):
            (zeros + vector * width).store(task.value(0, F32).spread(width))
        along = max(axis for axis, size in enumerate(sizes) if size > 1)
        distances = task.value(lane_symbol(sizes[along]) * self.attrs["dilations"][along])
        pitch = dims.product(x.shape[2 + along :]) * F32.itemsize
        for tile in task.loop(self.count):
            image, corner = self._corner(tile)
            # The addresses of a whole row of the tile are worked out at once.
            steps_back = zip(corner, self.attrs["strides"], self.attrs["before"], strict=True)
            starts = [at * stride - before for at, stride, before in steps_back]
            for steps, at in self._positions(starts, [*sizes[:along], 1, *sizes[along + 1 :]]):
                # From the row's start, because `x.at` drops the index of an axis of size 1, even one in the padding.
                load, row = x.at(image, *at[:along], 0, *at[along + 1 :], self.group, 0), distances + at[along]
                assert isinstance(load, Load)
                addresses = (task.buffer(load.buffer) + load.position).address() + row * task.value(pitch)
                for axis, (position, extent) in enumerate(zip(at, x.shape[1:], strict=False)):
                    places = row if axis == along else task.value(position)
                    addresses = (places.view(U64) < extent).select(addresses, zeros.address())
                (pixels + dims.flatten(steps, sizes)).store(addresses)
            for slab in task.loop(self.slabs):
                start, planes = slab * self.depth, self.inputs + slab * self.method.planes * self.input_plane
                count = dims.minimum(self.depth, self.channels - start)
                task.call(routine, pixels, start, count, planes + tile * self.depth, self.input_plane)

    def _raw_filters(self, panel: Dim, start: Dim, count: Dim, vectors: Sequence[Lanes]) -> Pointer:
        """These channels' filters as float32 rows of a panel, in place if they are stored so."""
        task, first, size = self.task, start * self.method.taps, self.tiling.panel
        if self.right.load is not None:
            return self.right.prepare((self.group,), panel, panel + 1)(panel) + first * size
        for k in task.loop(count * self.method.taps):
            for offset, lanes in each_vector(task, vectors):
                (self.widened + (k * size + offset)).store(
                    render(task, self.w.at(self.group, first + k, lanes.index), lanes)
                )
        return self.widened

    def _next_filters(self, panel: Dim, start: Dim, count: Dim) -> Prefetch | None:
        """A prefetch of the packed filters that follow these channels'."""
        task, taps = self.task, self.method.taps
        scalars = list(walk(self.w.at(self.group, start * taps, panel * self.tiling.panel)))
        loads = [s for s in scalars if isinstance(s, Load) and s.buffer.shape[-1:] == (self.tiling.panel,)]
        if len(loads) != 1 or any(isinstance(scalar, Lookup) for scalar in scalars):
            return None
        elements, read = count * taps * self.tiling.panel, self.method.planes * self.tiling.reading(self.count, count)
        following = task.buffer(loads[0].buffer) + (loads[0].position + elements)
        return Prefetch(task, following, elements * loads[0].dtype.itemsize, read)

    def _list_streams(self) -> int:
        """Where the filters stay in L2, the products fetch this block's results and the next block's inputs."""
        task, tiles = self.task, dims.product(self.grid)
        filter_bytes = self.w.shape[0] * self.w.shape[1] * self.columns * F32.itemsize
        if dims.estimate(filter_bytes) > task.target.l2_bytes // 4:
            return 0
        assert isinstance(self.x.value, Load)
        accesses = [part for part in walk(self.output.value) if isinstance(part, Load | Store)]
        images = {part.buffer: 0 for part in accesses if self.output.axes[1] in dims.symbols(part.position)}
        images[self.x.value.buffer] = 1  # blocks ahead
        self.stream_table = task.array(I64, 2 * len(images))
        for number, (buffer, ahead) in enumerate(images.items()):
            size, tile = task.passed(buffer.bytes), self.first_tile + self.count * ahead
            self.stream_table[2 * number] = task.buffer(buffer).address() + share(size, task.passed(tiles), tile)
            self.stream_table[2 * number + 1] = share(size, task.passed(tiles), self.count)
        return len(images)

    def _next_pixels(self, turn: Dim, count: Dim) -> Prefetch:
        """The streams take turns, one for each plane that is multiplied."""
        task, turns = self.task, dims.ceil_div(self.columns, self.tiling.panel) * self.slabs * self.method.planes
        stream, part = task.let(turn % self.streams), task.let(turn // self.streams)
        size = task.let(task.symbol(self.stream_table[2 * stream + 1]) // dims.maximum(turns // self.streams, 1))
        start = task.pointer(self.stream_table[2 * stream], U8) + part * size
        return Prefetch(task, start, size, self.tiling.reading(self.count, count))

    def multiply(self, panel: Dim, vectors: Sequence[Lanes]) -> None:
        task, tiling, planes = self.task, self.tiling, self.method.planes
        for slab in task.loop(self.slabs):
            start = slab * self.depth
            count = task.let(dims.minimum(self.depth, self.channels - start))
            raw, routine = (
                self._raw_filters(panel, start, count, vectors),
                task.module.routine(_filters, self.method, tiling),
            )
            task.call(routine, raw, count, len(vectors), self.filters, self.filter_plane)
            ahead = None if self.streams else self._next_filters(panel, start, count)
            for plane in task.loop(planes):
                if self.streams:
                    ahead = self._next_pixels((panel * self.slabs + slab) * planes + plane, count)
                left = Rows(self.inputs + (slab * planes + plane) * self.input_plane, self.depth, count)
                right = self.filters + self.method.filter_plane(plane) * self.filter_plane
                for top, rows in tiling.row_tiles(task, self.count):
                    into = self.sums + (plane * self.sum_plane + top * tiling.panel)
                    tiling.multiply(task, rows, left.skip(top), right, into, tiling.panel, len(vectors), slab, ahead)

    def finish(self, vectors: Sequence[Lanes]) -> None:
        task, tiling, sizes = self.task, self.tiling, [axis.results for axis in self.method.axes]
        results, routine = (
            task.array(F32, math.prod(sizes) * tiling.panel),
            task.module.routine(_output_tile, self.method, tiling),
        )
        for tile in task.loop(self.count):
            image, corner = self._corner(tile)
            task.call(routine, self.sums + tile * tiling.panel, self.sum_plane, results, len(vectors))
            room = zip(sizes, self.output.shape[1:], corner, self.attrs["dilations"], strict=False)
            counts = [task.let(dims.clamp(dims.ceil_div(extent - at, gap), 0, size)) for size, extent, at, gap in room]
            for steps, at in self._positions(corner, [*counts[:-1], 1]):
                row = results + dims.flatten(steps, sizes) * tiling.panel
                for column, _, lanes, value in each_result(task, row, counts[-1], tiling.panel, vectors, self.output):
                    last = at[-1] + column * self.attrs["dilations"][-1]
                    render(
                        task,
                        self.output.at(image, *at[:-1], last, self.group * self.columns + lanes.index),
                        lanes,
                        value,
                    )


def winograd(task: Task, kernel: Kernel) -> None:
    """x is [batch, *spatial, groups, channels], in memory; w is [groups, channels * taps, filters]."""
    convolution = _Convolution(task, kernel)
    convolution.transform_inputs()
    for panel, vectors in convolution.tiling.panels(task, convolution.columns, *convolution.panels):
        convolution.multiply(panel, vectors)
        convolution.finish(vectors)
