"""Kernels that walk a row in order: running totals and sorting."""

from collections.abc import Iterator

from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.operations import OPERATIONS
from onnxjit.backends.cpu.render import cost, render
from onnxjit.backends.cpu.task import SINGLE, Lanes, Task
from onnxjit.backends.cpu.values import Value
from onnxjit.ir import Shape, dims, dtypes
from onnxjit.ir.dtypes import I64, U64
from onnxjit.ir.plan import Kernel


def _rows(task: Task, kernel: Kernel, cycles_each: int) -> Iterator[Shape]:
    (x,) = kernel.operands
    return task.span(*task.divide(dims.product(x.shape[:-1]), dims.product(x.shape) * cycles_each), x.shape[:-1])


def scan(task: Task, kernel: Kernel) -> None:
    """Each total is added in order, as onnxruntime does, so lanes hold different rows."""
    (x,), combiner = kernel.operands, kernel.attrs["combiner"]

    def run(row: Shape, lanes: Lanes) -> None:
        total = task.variable(dtypes.identity(combiner, x.dtype), x.dtype, lanes.width)
        for at in task.loop(x.shape[-1]):
            total.set(OPERATIONS[combiner](total.value, render(task, x.at(*row, at), lanes)))
            render(task, kernel.output.at(*row, at), lanes, total.value)

    width = task.width(x.dtype)
    if len(x.shape) < 2 or dims.estimate(x.shape[-2]) < width:
        for row in _rows(task, kernel, cost(x, kernel.output) + 3):
            run(row, SINGLE)
        return
    groups = (*x.shape[:-2], dims.ceil_div(x.shape[-2], width))
    for outer, first, end in task.runs(*task.divide(dims.product(groups), dims.product(x.shape)), groups):
        for lanes in task.vectors(x.shape[-2], width, first, end):
            run((*outer, lanes.index), lanes)


def _sort_key(x: Value) -> Value:
    """An int64 that orders as `x` does, with NaN last and both zeros equal."""
    if not x.is_float:
        return x.view(I64) ^ -(2**63) if x.dtype == U64 else x.to(I64)
    bits = (x.to(dtypes.F64) + 0.0).view(I64)
    return x.differs(x).select(2**63 - 1, (bits < 0).select(bits ^ (2**63 - 1), bits))


def _merge_sort(f: Function) -> None:
    """Sort `count` (key, position) pairs stably, keeping the first `wanted` of each run. Returns their address."""
    first, second = f.pointer_parameter(I64), f.pointer_parameter(I64)
    count, wanted = f.integer_parameter(), f.integer_parameter()
    here, there, length = f.variable(first.address()), f.variable(second.address()), f.variable(1)
    with f.repeat(lambda: length.value < count):
        source, target, run = f.pointer(here.value, I64), f.pointer(there.value, I64), f.symbol(length.value, low=1)
        kept = f.let(dims.minimum(run, wanted))
        for pair in f.loop(dims.ceil_div(count, 2 * run)):
            start = f.let(pair * run * 2)
            middle = f.let(dims.minimum(start + run, count))
            left_end, right_end = (f.let(dims.minimum(begin + kept, count)) for begin in (start, middle))
            left, right = f.variable(start), f.variable(middle)
            for at in f.loop(start, f.let(dims.minimum(left_end + right_end - middle, start + wanted))):
                is_smaller = source[right.value * 2] < source[left.value * 2]
                takes_right = (right.value < right_end) & ((left.value >= left_end) | is_smaller)
                (target + at * 2).store((source + takes_right.select(right.value, left.value) * 2).load(2))
                left.set(left.value + (~takes_right).to(I64))
                right.set(right.value + takes_right.to(I64))
        here.set(target.address())
        there.set(source.address())
        length.set(length.value * 2)
    f.leave(here.value)


def argsort(task: Task, kernel: Kernel) -> None:
    (x,), wanted = kernel.operands, kernel.output.shape[-1]
    pairs, spare = (task.scratch(I64, 2 * x.shape[-1] + 2) for _ in range(2))
    for row in _rows(task, kernel, 40):
        for at in task.loop(x.shape[-1]):
            key = _sort_key(render(task, x.at(*row, at)))
            pairs[2 * at], pairs[2 * at + 1] = ~key if kernel.attrs["descending"] else key, at
        ordered = task.pointer(
            task.call_integer(task.module.routine(_merge_sort), pairs, spare, x.shape[-1], wanted), I64
        )
        for at in task.loop(wanted):
            render(task, kernel.output.at(*row, at), SINGLE, ordered[2 * at + 1])
