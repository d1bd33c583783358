"""Recurrent cells.

Directions and groups of rows are independent, so each gets a thread for the whole sequence. Where they are too few,
the threads share the columns of each step's product, and each keeps its part of the weights in its own cache.
"""

from onnxjit.backends.cpu.kernels.operands import Right
from onnxjit.backends.cpu.kernels.tile import Rows, Tiling
from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.render import render, render_all
from onnxjit.backends.cpu.task import Task, task_count
from onnxjit.backends.cpu.values import Pointer
from onnxjit.ir import Dim, DType, dims
from onnxjit.ir.dtypes import I64, U8
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Given, inline

MAX_ROWS = 96  # of the batch, in one task
READ_CYCLES = 2  # for a vector of weights from beyond L1


def _multiply(f: Function, tiling: Tiling, weight_type: DType, known: tuple[int | None, ...]) -> None:
    """One part of the panels of a step's product. The arguments are four addresses and then the sizes."""
    arguments, part, _ = f.pointer_parameter(I64), f.integer_parameter(), f.pointer_parameter(U8)
    states, products = (f.pointer(arguments[at], tiling.dtype) for at in (0, 1))
    weights, panel_bytes = arguments[2], arguments[3] - arguments[2]
    sizes = (f.symbol(arguments[at]) if size is None else size for at, size in enumerate(known, 4))
    parts, is_reversed, count, depth, panels, state_pitch, product_pitch = sizes
    first, end = f.part(panels, parts, part)
    for visited in f.loop(first, end):
        panel = f.let(dims.choose(is_reversed, first + end - 1 - visited, visited))
        for top, rows in tiling.row_tiles(f, count):
            into = products + (top * product_pitch + panel * tiling.panel)
            left = Rows(states + top * state_pitch, state_pitch, depth)
            tiling.multiply(f, rows, left, f.pointer(weights + panel_bytes * panel, weight_type), into, product_pitch)


def recurrent(task: Task, kernel: Kernel) -> None:
    """See `ir.recurrent`."""
    (x, lengths, initial, parameters, *weights), output, tiling = kernel.operands, kernel.output, kernel.attrs["tiling"]
    steps, directions, batch, gates, hidden = x.shape
    state_count, width, dtype = initial.shape[0], tiling.width, tiling.dtype
    assert isinstance(gates, int) and isinstance(hidden, int) and isinstance(state_count, int)
    rights = [Right(task, w, tiling, few_rows=True) for w in weights]
    for right in rights:
        right.reserve(right.panels)

    cycles = steps * directions * batch * sum(right.columns for right in rights) * (hidden + 16) // width
    narrowest = min(rights, key=lambda right: dims.estimate(right.panels))
    step_cycles = dims.maximum(batch, 2 * READ_CYCLES) * narrowest.columns * hidden // (2 * width)
    sharers = task_count(narrowest.panels, step_cycles, per_thread=1)
    by_columns = dims.less(directions * dims.ceil_div(batch, tiling.rows), sharers)
    parts, cycles = task.passed(dims.choose(by_columns, sharers, 1)), cycles * (1 - by_columns)
    wanted = dims.ceil_div(task_count(directions * batch, cycles, per_thread=1), directions)
    groups = dims.maximum(dims.minimum(wanted, batch), dims.ceil_div(batch, MAX_ROWS))
    units = (directions, task.passed(groups))
    most, pitch = dims.minimum(batch, MAX_ROWS), dims.round_up(hidden, width)
    product_pitch = max(dims.estimate(right.panels) for right in rights) * tiling.panel + width
    states, products = task.scratch(dtype, most * state_count * pitch), task.scratch(dtype, most * product_pitch)
    row_lengths = task.scratch(I64, most)

    for direction, group in task.span(*task.divide(directions * groups, cycles, per_thread=1), units):
        first, end = task.part(batch, units[1], group)
        count = task.let(end - first)
        is_backward = task.let(sum(dims.equal(direction, d) for d, flag in enumerate(kernel.attrs["backward"]) if flag))
        panels_at = [right.prepare((direction,), 0, right.panels) for right in rights]

        def state(row: Dim, number: Dim, at: Dim = 0) -> Pointer:
            return states + ((row * state_count + number) * pitch + at)

        for row in task.loop(count):
            row_lengths[row] = render(task, lengths.at(first + row)).to(I64).at_least(0).at_most(steps)
            for number in task.loop(state_count):
                for lanes in task.vectors(hidden, width):
                    value = render(task, initial.at(number, direction, first + row, lanes.index), lanes)
                    state(row, number, lanes.first).store(value)
        for turn in task.loop(steps):
            step = task.let(dims.choose(is_backward, steps - 1 - turn, turn))
            for (source, cell), right, panel_at in zip(kernel.attrs["phases"], rights, panels_at, strict=True):
                # Going back and forth starts each step on the weights that are still in cache.
                sizes = parts, turn % 2, count, hidden, right.panels, state_count * pitch, product_pitch
                starts = state(0, source), products, panel_at(0), panel_at(1)
                known = tuple(size if isinstance(size, int) else None for size in sizes)
                routine = task.module.routine(_multiply, tiling, starts[-1].dtype, known)
                task.share_out(routine, parts, *(start.address() for start in starts), *sizes)
                for row in task.loop(count):
                    with task.when(task.value(step) < row_lengths[row]):
                        for lanes in task.vectors(hidden, width):
                            sums = products + (row * product_pitch + lanes.first)
                            places = [state(row, number, lanes.first) for number in range(state_count)]
                            given = [sums + at for at in range(0, dims.estimate(right.columns), hidden)] + places
                            arguments = [
                                *(x.at(step, direction, first + row, gate, lanes.index) for gate in range(gates)),
                                *(Given(dtype, number) for number in range(len(given))),
                                *(
                                    parameters.at(direction, p, lanes.index)
                                    for p in range(dims.estimate(parameters.shape[1]))
                                ),
                            ]
                            updated = render_all(task, inline(cell, arguments), lanes, *(p.load(width) for p in given))
                            for place, value in zip(places, updated, strict=True):
                                place.store(value)
            for row in task.loop(count):
                is_live = task.value(step) < row_lengths[row]
                for lanes in task.vectors(hidden, width):
                    value = is_live.select(state(row, 0, lanes.first).load(width), 0)
                    render(task, output.at(step, direction, first + row, lanes.index), lanes, value)
        for row, number in task.nest([count, state_count]):
            for lanes in task.vectors(hidden, width):
                value = state(row, number, lanes.first).load(width)
                render(task, output.at(steps + number, direction, first + row, lanes.index), lanes, value)
