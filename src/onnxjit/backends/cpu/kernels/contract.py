"""Matrix products, which direct and pointwise convolutions are too.

The left operand is [*batch, *rows, groups, *depth], the right one [*batch, groups, depth, columns] and the
result [*batch, *rows, groups * columns].
"""

from collections.abc import Iterator, Sequence

from onnxjit.backends.cpu.kernels import shallow
from onnxjit.backends.cpu.kernels.operands import Left, Right, is_weight_matrix
from onnxjit.backends.cpu.kernels.tile import Prefetch, each_vector
from onnxjit.backends.cpu.render import cost, prefetch, render
from onnxjit.backends.cpu.task import CACHE_LINE, THREADS, Lanes, Task, task_count
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, Shape, dims
from onnxjit.ir.plan import Kernel

MAX_BLOCK_ROWS = 768
ROWS_WORTH_PACKING = 192
GROUPED_ROWS = 96  # groups share cache lines, so all of them take a small block of rows in turn


def _row_times_panel(
    task: Task, row: Pointer, right: Right, batch: Shape, vectors: Sequence[Lanes]
) -> Iterator[tuple[Lanes, Value]]:
    """One row uses each weight once, so weights are widened in registers and never stored."""
    width, chains = right.tiling.width, 2
    sums = {
        (chain, v * width): task.variable(0, row.dtype, width) for chain in range(chains) for v in range(len(vectors))
    }
    for k, later, offset, weights in right.computed(batch, vectors):
        total = sums[later % chains, offset]
        total.set(weights.fma(row[k], total.value))
    for offset, lanes in each_vector(task, vectors):
        yield lanes, sums[0, offset].value + sums[1, offset].value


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
    is_grouped = batch_shape[-1] != 1
    if is_grouped:
        limit = dims.minimum(limit, GROUPED_ROWS)
    vector_cycles = depth // 2 + cost(output)
    cycles = matrices * dims.maximum(rows, 4) * dims.ceil_div(columns, tiling.width) * vector_cycles
    row_tiles = dims.ceil_div(rows, tiling.rows)
    wanted = dims.ceil_div(task_count(matrices * row_tiles * panels, cycles), matrices)
    # Threads divide the larger operand, so that each reads only its part of it.
    least_blocks = dims.ceil_div(row_tiles, limit // tiling.rows)
    is_tall = dims.less(columns, rows)
    if right.load is None and left.runs is not None:  # every block of rows packs its panels again
        is_tall *= dims.less(panels, 4 * THREADS)
        most = THREADS * dims.maximum(rows // (THREADS * ROWS_WORTH_PACKING), 1)
        wanted = dims.choose(is_tall, dims.minimum(wanted, most), wanted)
    tall_blocks = dims.round_up(least_blocks, dims.minimum(wanted, THREADS))
    # A few panels that threads cannot share evenly are cut across the rows too.
    is_uneven = dims.less(0, columns % (THREADS * tiling.panel)) * dims.less(panels, 4 * THREADS)
    wide_blocks = dims.choose(is_uneven * dims.at_most(2 * THREADS, row_tiles), tall_blocks, least_blocks)
    blocks = dims.minimum(dims.choose(is_tall, dims.maximum(tall_blocks, wanted), wide_blocks), row_tiles)
    if left.runs is None:  # every part of the columns packs the rows again
        wanted = dims.minimum(wanted, THREADS)
    parts = dims.clamp(dims.ceil_div(wanted, blocks), 1, panels)
    task.count = matrices * blocks * parts

    task.opening = right.opening(chunk, is_shared=dims.estimate(rows, 1) > dims.estimate(columns))
    left.reserve(dims.minimum(limit, rows))
    right.reserve(chunk)
    blocks, parts, chunk = task.passed(blocks), task.passed(parts), task.passed(chunk)
    if is_grouped:
        *batch, block, group, part = task.unflatten(task.number, (*batch_shape[:-1], blocks, batch_shape[-1], parts))
        batch.append(group)
    else:
        *batch, part, block = task.unflatten(task.number, (*batch_shape, parts, blocks))
    first_tile, end_tile = task.part(task.passed(row_tiles), blocks, block)
    first_row = first_tile * tiling.rows
    count = task.let(dims.minimum(end_tile * tiling.rows, rows) - first_row)
    first_panel, end_panel = task.part(panels, parts, part)
    operand = left.block(tuple(batch[:-1]), batch[-1], first_row, count)
    chunks = task.let(dims.ceil_div(end_panel - first_panel, chunk))
    first_column = batch[-1] * columns

    def row_index(row: Dim) -> Shape:
        return (*batch[:-1], *dims.unflatten(task.let(first_row + row), left.row_shape))

    def finish(row: Dim, lanes: Lanes, product: Value) -> None:
        render(task, output.at(*row_index(row), first_column + lanes.index), lanes, product)

    can_stream = right.load is None and left.is_dense and a.dtype == b.dtype and is_weight_matrix(b)
    is_streamed = task.passed(dims.equal(rows, 1)) if can_stream else 0
    for _ in task.loop(is_streamed):
        for _, vectors in tiling.panels(task, columns, first_panel, end_panel):
            for lanes, product in _row_times_panel(task, operand.start, right, tuple(batch), vectors):
                finish(0, lanes, product)

    for number in task.loop(0 if is_streamed == 1 else task.let(chunks * (1 - is_streamed))):
        first, end = (task.let(first_panel + at) for at in task.part(task.let(end_panel - first_panel), chunks, number))
        panel_at = right.prepare(tuple(batch), first, end)
        ahead = None
        if right.load is not None:
            is_finishing = task.let(dims.equal(end, end_panel))
            following = dims.choose(is_finishing * dims.less(block + 1, blocks), first_panel, end)
            upcoming = task.upcoming(panel_at(task.let(following)), chunk * right.panel_bytes, is_finishing)
            ahead = Prefetch(task, *upcoming, tiling.reading(count, depth) * task.let(end - first))
        for top, height in tiling.row_tiles(task, count):
            if right.load is None and left.row_stride is not None:  # the panels are fresh in L2, so fetch the next rows
                size = tiling.rows * left.row_stride * a.dtype.itemsize
                reading = tiling.reading(1, depth) * task.let(end - first)
                ahead = Prefetch(task, operand.skip(top + height).start, size, reading)
            for panel, vectors in tiling.panels(task, columns, first, end):
                for row in task.loop(height):  # the tile takes long enough for these lines to arrive
                    for offset in range(0, len(vectors) * tiling.width, CACHE_LINE // tiling.dtype.itemsize):
                        at = row_index(top + row)
                        prefetch(task, output.at(*at, first_column + vectors[0].first + offset), dims.symbols(*at))
                factors = operand.skip(top), panel_at(panel)
                multiply = shallow.multiplier(tiling, rows, *factors, output)
                for row, _, lanes, product in multiply(task, height, *factors, vectors, output, ahead):
                    finish(top + row, lanes, product)
