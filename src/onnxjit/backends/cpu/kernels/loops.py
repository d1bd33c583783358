"""Kernels with no anchor: fused elementwise work, copies, gathers and scatters."""

from onnxjit.backends.cpu.kernels.axes import simplest
from onnxjit.backends.cpu.render import cost, render
from onnxjit.backends.cpu.task import Task, lane_symbol
from onnxjit.ir import dims
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Index, Lookup, Scalar, Store, index_symbols, walk

SHORT_ROW = 64  # vectors: a task takes such rows whole


def _index_parts(scalars: list[Scalar]) -> set[Scalar]:
    return set(walk(*(scalar.index for scalar in scalars if isinstance(scalar, Lookup))))


def vector_width(task: Task, *accesses: Access) -> int:
    """Enough lanes to fill a register with the widest values. Indices do not count."""
    scalars = list(walk(*(access.value for access in accesses)))
    indices = _index_parts(scalars)
    size = max(s.dtype.itemsize for s in scalars if (s not in indices and not isinstance(s, Index)) or s is scalars[0])
    return min(task.target.vector_bytes // size, 16)


def loop(task: Task, kernel: Kernel) -> None:
    output = kernel.output
    loops = simplest(output.shape, (output, range(len(output.shape))))
    *outer, length = loops.shape
    width = 1 if length == 1 else vector_width(task, output)
    vectors = dims.ceil_div(length, width)
    cycles = dims.product(outer) * vectors * (cost(output) + 1)
    if isinstance(vectors, int) and vectors <= SHORT_ROW:
        for row in task.span(*task.divide(dims.product(outer), cycles), outer):
            for lanes in task.vectors(length, width):
                render(task, output.at(*loops.index([*row, lanes.index])), lanes)
        return
    for row, first, end in task.runs(*task.divide(dims.product(outer) * vectors, cycles), [*outer, vectors]):
        for lanes in task.vectors(length, width, first, end):
            render(task, output.at(*loops.index([*row, lanes.index])), lanes)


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
