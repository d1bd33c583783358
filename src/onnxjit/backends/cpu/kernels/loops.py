"""Kernels with no anchor: fused elementwise work, copies, gathers and scatters."""

from onnxjit.backends.axes import interleave, simplest
from onnxjit.backends.cpu.kernels import streaming
from onnxjit.backends.cpu.kernels.transposition import copy_transposed, crosses
from onnxjit.backends.cpu.render import cost, prefetch, render, render_all, side_by_side
from onnxjit.backends.cpu.task import CACHE_LINE, Lanes, Task, lane_symbol
from onnxjit.backends.cpu.values import Value
from onnxjit.ir import Dim, Shape, dims
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Either, Given, Index, Load, Lookup, Scalar, Store, index_symbols, substitute, walk

SHORT_ROW = 64  # vectors: a task takes such rows whole
BLOCK = 32  # the side of a square that is transposed: whole cache lines both ways, and inside L1
LARGE_BLOCK = 256  # for a matrix that comes from memory, which is quick only in long runs; it fits L2
MAX_TRANSPOSED = 4
MAX_INTERLEAVED = 4  # values of a short axis, such as a pixel's colours, that are computed together


def _index_parts(scalars: list[Scalar]) -> set[Scalar]:
    return set(walk(*(scalar.index for scalar in scalars if isinstance(scalar, Lookup))))


def vector_width(task: Task, *accesses: Access) -> int:
    """Enough lanes to fill a register with the widest values. Indices do not count."""
    scalars = list(walk(*(access.value for access in accesses)))
    indices = _index_parts(scalars)
    size = max(s.dtype.itemsize for s in scalars if (s not in indices and not isinstance(s, Index)) or s is scalars[0])
    return min(task.target.vector_bytes // size, 16)


def _certain_loads(root: Scalar) -> list[Load]:
    """The loads that happen at every index."""
    scalars = list(walk(root))
    guarded = set(walk(*(scalar for scalar in scalars if isinstance(scalar, Either | Lookup))))
    return [scalar for scalar in scalars if isinstance(scalar, Load) and scalar not in guarded]


def _blocked_loop(task: Task, output: Access, axis: int, loads: list[Load], width: int, cycles: Dim) -> None:
    """A loop in square blocks of `axis` and the last axis, with `loads` read along `axis` and transposed."""
    shape, last = output.shape, len(output.shape) - 1
    is_large = min(dims.estimate(shape[at]) for at in (axis, last)) >= 3 * LARGE_BLOCK
    side, pitch = (LARGE_BLOCK, LARGE_BLOCK + 16) if is_large else (BLOCK, BLOCK)  # rows in different sets of L1
    given: dict[Scalar, Scalar] = {load: Given(load.dtype, number) for number, load in enumerate(loads)}
    rest = Access(output.axes, substitute(output.value, {}, given))
    squares = [(task.scratch if is_large else task.array)(load.dtype, side * pitch) for load in loads]
    units = [dims.ceil_div(extent, side) if at in (axis, last) else extent for at, extent in enumerate(shape)]
    for unit in task.span(*task.divide(dims.product(units), cycles), units):
        height, across = (task.let(dims.minimum(side, shape[at] - unit[at] * side)) for at in (axis, last))

        def index(row: Dim, column: Dim, unit: Shape = unit) -> Shape:
            return (*unit[:axis], unit[axis] * side + row, *unit[axis + 1 : -1], unit[-1] * side + column)

        # The lines of the next small square lie too far apart for the processor to foresee.
        for row in task.loop(0 if is_large else BLOCK):
            for at in range(0, BLOCK, CACHE_LINE // rest.dtype.itemsize):
                prefetch(task, rest.at(*index(row, BLOCK + at)), dims.symbols(row))
            for load in loads:
                for at in range(0, BLOCK, CACHE_LINE // load.dtype.itemsize):
                    prefetch(task, Access(output.axes, load).at(*index(at, BLOCK + row)), dims.symbols(row))
        for load, square in zip(loads, squares, strict=True):

            def element(column: Dim, lanes: Lanes, load: Load = load) -> Value:
                return render(task, Access(output.axes, load).at(*index(lanes.index, column)), lanes)

            copy_transposed(task, element, across, height, square, pitch, width)
        for row in task.loop(height):
            for lanes in task.vectors(across, width):
                values = [(square + (row * pitch + lanes.first)).load(width) for square in squares]
                render(task, rest.at(*index(row, lanes.index)), lanes, *values)


def _short_axis(output: Access) -> int | None:
    """A short axis that is the innermost of the result or of an operand, beside a long one."""
    if len(output.shape) < 2 or cost(output) > 8:
        return None
    loads, last = _certain_loads(output.value), len(output.shape) - 1
    for axis, extent in reversed(list(enumerate(output.shape))):
        along = last - (axis == last)
        if isinstance(extent, int) and extent <= MAX_INTERLEAVED and dims.estimate(output.shape[along]) >= 16:
            steps = {tuple(dims.stride(load.position, output.axes[at]) for at in (axis, along)) for load in loads}
            parts, joins = (1, extent) in steps, any(step == 1 for _, step in steps)
            if (axis < last and parts) or (axis == last and joins):
                return axis
    return None


def _interleaved_loop(task: Task, output: Access, axis: int, width: int, cycles: Dim) -> None:
    """Vectors along the long axis, for all of the short `axis` at once, so that each line is touched once."""
    store, count, is_last = output.value, dims.estimate(output.shape[axis]), axis == len(output.shape) - 1
    *outer, length = (*output.shape[:axis], *output.shape[axis + 1 :])
    assert isinstance(store, Store)
    is_dense = is_last and [dims.stride(store.position, at) for at in output.axes[-2:]] == [count, 1]
    units = [*outer, dims.ceil_div(length, width)]
    for row, first, end in task.runs(*task.divide(dims.product(units), cycles), units):
        for lanes in task.vectors(length, width, first, end):
            stores = [output.at(*interleave([axis], [at], [*row, lanes.index])) for at in range(count)]
            if not is_dense or lanes.count != width:
                render_all(task, stores, lanes)
                continue
            values = render_all(task, [scalar.children[0] for scalar in stores], lanes)
            start = dims.substitute(store.position, dict(zip(output.axes, (*row, lanes.first, 0), strict=True)))
            for part in range(count):
                places = [divmod(part * width + lane, count) for lane in range(width)]
                (task.buffer(store.buffer) + (start + part * width)).store(Value.of_lanes(values, places))


def loop(task: Task, kernel: Kernel) -> None:
    output = kernel.output
    loops = simplest(output.shape, (output, range(len(output.shape))))
    *outer, length = loops.shape
    width = 1 if length == 1 else vector_width(task, output)
    vectors = dims.ceil_div(length, width)
    cycles = dims.product(outer) * vectors * (cost(output) + 1)
    access = Access.over(loops.shape, lambda index: output.at(*loops.index(index)))
    if (short := _short_axis(access)) is not None:
        _interleaved_loop(task, access, short, width, dims.product(loops.shape) // width * (cost(output) + 2))
        return
    for axis, other in enumerate(access.axes[:-1]):
        if crossing := [load for load in _certain_loads(access.value) if crosses(load, access.axes[-1], other)]:
            _blocked_loop(task, access, axis, crossing[:MAX_TRANSPOSED], width, 3 * cycles)
            return
    if isinstance(vectors, int) and vectors <= SHORT_ROW:
        for row in task.span(*task.divide(dims.product(outer), cycles), outer):
            for lanes in task.vectors(length, width, together=side_by_side(access)):
                whole = lanes.overlapping(length)
                render(task, access.at(*row, whole.index), whole)
        return
    for row, first, end in task.runs(*task.divide(dims.product(outer) * vectors, cycles), [*outer, vectors]):
        for _ in [None] if outer else streaming.by_size(task, access, width):
            for lanes in task.vectors(length, width, first, end, side_by_side(access)):
                render(task, access.at(*row, lanes.index), lanes)


def scatter(task: Task, kernel: Kernel) -> None:
    """Updates apply in order. The last axis is vectorised if no two of its elements can collide."""
    output = kernel.output
    task.changing.add(kernel.writes())
    loops = simplest(output.shape, (output, range(len(output.shape))))
    *outer, length = loops.shape
    width = vector_width(task, output)
    lane = lane_symbol(width)
    scalars = list(walk(output.at(*loops.index([*index_symbols(outer), lane]))))
    moves = any(lane in dims.symbols(getattr(part, "position", 0)) for part in _index_parts(scalars))
    place = next(scalar.position for scalar in scalars if isinstance(scalar, Store))
    if moves or length == 1 or dims.stride(place, lane) != 1:
        width = 1
    for row in task.nest(outer):
        for lanes in task.vectors(length, width):
            render(task, output.at(*loops.index([*row, lanes.index])), lanes)
