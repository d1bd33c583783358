"""3x3 convolution by Winograd's F(4x4, 3x3): 36 products for a tile of 16 results, instead of 144.

Filters are transformed block by block on every run. Stored transformed, they would be four times as large,
and reading them would take longer than transforming them.
"""

import math
from collections.abc import Sequence

from onnxjit.backends.cpu.kernels.contract import each_vector
from onnxjit.backends.cpu.kernels.tile import Prefetch, Rows, Tiling
from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.render import cost, render
from onnxjit.backends.cpu.task import CACHE_LINE, THREADS, Task
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, Shape, dims
from onnxjit.ir.dtypes import F32, I64
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Load, walk

OUT, IN = 4, 6  # a tile's side
PLANES = IN * IN
# The polynomials are evaluated at 0, ±A, ±B and infinity. These points lose fewer bits than ±1 and ±2.
A, B = 0.625, 1.5
DEPTH = 64  # input channels in a block
TILES = 96  # in a block

# Cycles to transform one vector, for the cost model.
INPUT_CYCLES, FILTER_CYCLES, OUTPUT_CYCLES = 90, 60, 70


def pays(positions: Shape, channels: int, filters: int, width: int) -> bool:
    """Whether this beats direct convolution, on the sizes that are known."""
    height, across = (dims.estimate(extent) for extent in positions)
    tiles = math.ceil(height / OUT) * math.ceil(across / OUT)
    ins, outs = math.ceil(channels / width), math.ceil(filters / width)
    transforms = (
        tiles * (ins * INPUT_CYCLES + outs * OUTPUT_CYCLES) + math.ceil(tiles / TILES) * channels * outs * FILTER_CYCLES
    )
    products = max(tiles, 4) * PLANES * (channels + 8) * outs / 2
    return transforms + products < 0.85 * height * across * 9 * channels * outs / 2


def _transform_input(d: Sequence[Value]) -> list[Value]:
    def pair(point: float, other: float) -> list[Value]:
        even, odd = d[2].fma(-other * other, d[4]), d[1].fma(-other * other, d[3])
        return [odd.fma(point, even), odd.fma(-point, even)]

    def end(first: int) -> Value:
        return d[first].fma(A * A * B * B, d[first + 2].fma(-A * A - B * B, d[first + 4]))

    return [end(0), *pair(A, B), *pair(B, A), end(1)]


def _transform_filter(g: Sequence[Value]) -> list[Value]:
    """Lagrange's denominators are left to the output transform, which runs less often."""

    def pair(point: float) -> list[Value]:
        even = g[2].fma(point * point, g[0])
        return [g[1].fma(point, even), g[1].fma(-point, even)]

    return [g[0], *pair(A), *pair(B), g[2]]


def _transform_output(m: Sequence[Value]) -> list[Value]:
    a, b = 1 / (2 * A * A * (A * A - B * B)), 1 / (2 * B * B * (B * B - A * A))
    parts = [(m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])]
    results = []
    for power, extra in enumerate([m[0] * (1 / (A * A * B * B)), None, None, m[5]]):
        near, far = parts[power % 2]
        rest = far * (b * B**power) if extra is None else far.fma(b * B**power, extra)
        results.append(near.fma(a * A**power, rest))
    return results


def _input_tile(f: Function, width: int) -> None:
    """Transform `vectors` vectors of one tile. `pixels` holds the addresses of its 36 pixels."""
    pixels, start, vectors = f.pointer_parameter(I64), f.integer_parameter(), f.integer_parameter()
    into, plane = f.pointer_parameter(F32), f.integer_parameter()
    halfway = f.array(F32, PLANES * DEPTH)
    for j in f.loop(IN):
        column = [f.pointer(pixels[i * IN + j], F32) + start for i in range(IN)]
        for vector in f.loop(vectors):
            for i, value in enumerate(_transform_input([(pixel + vector * width).load(width) for pixel in column])):
                (halfway + ((i * IN + j) * DEPTH + vector * width)).store(value)
    for i, vector in f.nest([IN, vectors]):
        row = [(halfway + ((i * IN + j) * DEPTH + vector * width)).load(width) for j in range(IN)]
        for j, value in enumerate(_transform_input(row)):
            (into + ((i * IN + j) * plane + vector * width)).store(value)


def _output_tile(f: Function, tiling: Tiling) -> None:
    """From one tile's 36 sums to its results, as [4, 4, panel]."""
    sums, plane, into, vectors = (
        f.pointer_parameter(F32),
        f.integer_parameter(),
        f.pointer_parameter(F32),
        f.integer_parameter(),
    )
    width, halfway = tiling.width, f.array(F32, OUT * IN * tiling.width)
    for vector in f.loop(vectors):
        for j in f.loop(IN):
            column = [(sums + ((i * IN + j) * plane + vector * width)).load(width) for i in range(IN)]
            for i, value in enumerate(_transform_output(column)):
                (halfway + (i * IN + j) * width).store(value)
        for row in f.loop(OUT):
            values = _transform_output([(halfway + (row * IN + k) * width).load(width) for k in range(IN)])
            for k, value in enumerate(values):
                (into + ((row * OUT + k) * tiling.panel + vector * width)).store(value)


def _plane(elements: Dim) -> Dim:
    """A plane's size, an odd number of cache lines so that the 36 of them fall in different sets."""
    line = CACHE_LINE // F32.itemsize
    return dims.round_up(elements, 2 * line) + line


def winograd(task: Task, kernel: Kernel) -> None:
    """x is [batch, height, width, channels], in memory and in whole vectors; w is [channels * 9, filters]."""
    (x, w), output, tiling = kernel.operands, kernel.output, kernel.attrs["tiling"]
    batch, height, across, filters = output.shape
    channels, width, panel_size = w.shape[0] // 9, tiling.width, tiling.panel
    assert isinstance(x.value, Load) and isinstance(channels, int)
    grid = (batch, dims.ceil_div(height, OUT), dims.ceil_div(across, OUT))
    tiles, panels = dims.product(grid), dims.ceil_div(filters, panel_size)
    depth = math.ceil(channels / math.ceil(channels / DEPTH) / width) * width
    slabs = math.ceil(channels / depth)

    # Splitting the tiles repeats the filters' transform, and splitting the filters repeats the tiles'.
    least = dims.ceil_div(tiles, TILES)
    by_tiles = dims.less(filters * FILTER_CYCLES, tiles * INPUT_CYCLES)
    blocks = dims.minimum(
        dims.choose(dims.maximum(by_tiles, dims.less(1, least)), dims.round_up(least, THREADS), 1), tiles
    )
    parts = dims.clamp(dims.ceil_div(THREADS, blocks), 1, panels)
    task.count = blocks * parts
    most = dims.minimum(tiles, TILES)
    input_plane, sum_plane = (task.passed(_plane(most * size)) for size in (depth, panel_size))
    filter_plane = _plane(depth * panel_size)
    inputs = task.scratch(F32, slabs * PLANES * _plane(most * depth))
    sums, transformed = task.scratch(F32, PLANES * _plane(most * panel_size)), task.scratch(F32, PLANES * filter_plane)
    zeros, pixels = task.scratch(F32, x.shape[-1]), task.array(I64, PLANES)
    results = task.array(F32, OUT * OUT * panel_size)

    blocks, parts = task.passed(blocks), task.passed(parts)
    block, part = task.unflatten(task.number, (blocks, parts))
    first_tile, end_tile = task.part(task.passed(tiles), blocks, block)
    count = task.let(end_tile - first_tile)

    for vector in task.loop(x.shape[-1] // width):
        (zeros + vector * width).store(task.value(0, F32).spread(width))
    for tile in task.loop(count):
        image, row, column = task.unflatten(task.let(first_tile + tile), grid)
        for i, j in task.nest([IN, IN]):
            at = (row * OUT + i - kernel.attrs["before"][0], column * OUT + j - kernel.attrs["before"][1])
            is_inside = dims.product(
                dims.at_most(0, p) * dims.less(p, n) for p, n in zip(at, x.shape[1:], strict=False)
            )
            load = x.at(image, *at, 0)
            assert isinstance(load, Load)
            address = (task.buffer(load.buffer) + load.position).address()
            pixels[i * IN + j] = task.value(is_inside).differs(0).select(address, zeros.address())
        for slab in task.loop(slabs):
            vectors = dims.minimum(depth, x.shape[-1] - slab * depth) // width
            into = inputs + (slab * PLANES * input_plane + tile * depth)
            task.call(task.module.routine(_input_tile, width), pixels, slab * depth, vectors, into, input_plane)

    for panel, vectors in tiling.panels(task, filters, *task.part(panels, parts, part)):
        for slab in task.loop(slabs):
            size = task.let(dims.minimum(depth, channels - slab * depth))
            for channel in task.loop(size):
                for offset, lanes in each_vector(task, vectors):
                    taps = [render(task, w.at((slab * depth + channel) * 9 + k, lanes.index), lanes) for k in range(9)]
                    columns = [_transform_filter(taps[k::3]) for k in range(3)]
                    place = transformed + (channel * panel_size + offset)
                    for i in range(IN):
                        for j, value in enumerate(_transform_filter([column[i] for column in columns])):
                            (place + (i * IN + j) * filter_plane).store(value)
            ahead = _next_filters(
                task, kernel, panel * panel_size, slab * depth, size, dims.ceil_div(count, tiling.rows)
            )
            for plane in task.loop(PLANES):
                left = Rows(inputs + (slab * PLANES + plane) * input_plane, depth, size)
                for top, rows in tiling.row_tiles(task, count):
                    into = sums + (plane * sum_plane + top * panel_size)
                    right = transformed + plane * filter_plane
                    tiling.multiply(task, rows, left.skip(top), right, into, panel_size, len(vectors), slab, ahead)
        for tile in task.loop(count):
            task.call(
                task.module.routine(_output_tile, tiling), sums + tile * panel_size, sum_plane, results, len(vectors)
            )
            image, row, column = task.unflatten(task.let(first_tile + tile), grid)
            sizes = [task.let(dims.minimum(OUT, n - at * OUT)) for n, at in ((height, row), (across, column))]
            for i, j in task.nest(sizes):
                for offset, lanes in each_vector(task, vectors):
                    value = (results + ((i * OUT + j) * panel_size + offset)).load(width)
                    render(task, output.at(image, row * OUT + i, column * OUT + j, lanes.index), lanes, value)


def _next_filters(task: Task, kernel: Kernel, column: Dim, channel: Dim, size: Dim, row_tiles: Dim) -> Prefetch | None:
    """A prefetch of the packed filters that follow these `size` channels."""
    loads = [
        s
        for s in walk(kernel.operands[1].at(channel * 9, column))
        if isinstance(s, Load) and s.buffer.value is not None
    ]
    if len(loads) != 1 or any(symbol not in task.known for symbol in dims.symbols(loads[0].position)):
        return None
    elements = size * 9 * kernel.attrs["tiling"].panel
    start = task.buffer(loads[0].buffer) + (loads[0].position + elements)
    return Prefetch(task, start, elements * loads[0].dtype.itemsize, PLANES * row_tiles * size)
