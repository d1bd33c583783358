"""Kernels that walk a row in order: running totals and sorting."""

from onnxjit.backends.axes import interleave, simplest
from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.operations import OPERATIONS
from onnxjit.backends.cpu.render import render
from onnxjit.backends.cpu.task import SINGLE, Task
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, dims, dtypes
from onnxjit.ir.dtypes import I64, U64
from onnxjit.ir.plan import Kernel

STRIP = 64  # vectors


def scan(task: Task, kernel: Kernel) -> None:
    """Each total is added in order, as onnxruntime does, so lanes hold different totals."""
    (x,), output, axis, combiner = kernel.operands, kernel.output, kernel.attrs["axis"], kernel.attrs["combiner"]
    others = [other for other in range(len(x.shape)) if other != axis]
    loops = simplest([x.shape[other] for other in others], (x, others), (output, others))
    *outer, length = loops.shape
    width = task.width(x.dtype) if dims.estimate(length, 1) >= 4 else 1
    # Where neighbouring totals are neighbours in memory, a strip of them advances together.
    strip = 1 if all(extent == 1 for extent in x.shape[axis + 1 :]) else STRIP
    totals, vectors = task.array(x.dtype, strip * width), dims.ceil_div(length, width)
    units = (*outer, dims.ceil_div(vectors, strip))
    for *row, number in task.span(*task.divide(dims.product(units), dims.product(x.shape)), units):
        for vector in task.loop(strip):
            (totals + vector * width).store(task.value(dtypes.identity(combiner, x.dtype), x.dtype).spread(width))
        for at in task.loop(x.shape[axis]):
            for lanes in task.vectors(length, width, number * strip, number * strip + strip):
                index = interleave([axis], [at], loops.index([*row, lanes.index]))
                total = totals + (0 if strip == 1 else lanes.first - number * strip * width)
                total.store(value := OPERATIONS[combiner](total.load(width), render(task, x.at(*index), lanes)))
                render(task, output.at(*index), lanes, value)


def _sort_key(x: Value) -> Value:
    """An int64 that orders as `x` does, with NaN last and both zeros equal."""
    if not x.is_float:
        return x.view(I64) ^ -(2**63) if x.dtype == U64 else x.to(I64)
    bits = (x.to(dtypes.F64) + 0.0).view(I64)
    return x.differs(x).select(2**63 - 1, (bits < 0).select(bits ^ (2**63 - 1), bits))


def _merge_from_both_ends(f: Function, source: Pointer, target: Pointer, run: Dim) -> None:
    """Merge two runs of equal length. The ends do not wait for each other, and neither can overrun."""
    fronts, backs = ([f.variable(at + side * run) for side in (0, 1)] for at in (0, run - 1))
    for step in f.loop(run):
        for (left, right), at, way in ((fronts, step, 1), (backs, 2 * run - 1 - step, -1)):
            is_smaller = source[right.value * 2] < source[left.value * 2]
            takes_right = is_smaller if way == 1 else ~is_smaller
            (target + at * 2).store((source + takes_right.select(right.value, left.value) * 2).load(2))
            left.set(left.value + (~takes_right).to(I64) * way)
            right.set(right.value + takes_right.to(I64) * way)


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
            end = f.let(dims.minimum(left_end + right_end - middle, start + wanted))
            is_whole = f.let(dims.equal(end, start + 2 * run))
            _merge_from_both_ends(f, source + 2 * start, target + 2 * start, f.let(run * is_whole))
            for at in f.loop(start, f.let(dims.choose(is_whole, start, end))):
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
    """Candidates gather in a buffer. Each time it fills, sorting it gives a limit that most later elements miss."""
    (x,), wanted, width = kernel.operands, kernel.output.shape[-1], task.width(dtypes.F32)
    *outer, length = x.shape
    room, sort = 2 * wanted + 64, task.module.routine(_merge_sort)
    pairs, spare = (task.scratch(I64, 2 * (dims.minimum(room, length) + width + 1)) for _ in range(2))
    keys = task.array(I64, width)
    for row in task.span(*task.divide(dims.product(outer), dims.product(outer) * (length + 64 * wanted)), outer):
        count, limit = task.variable(0), task.variable(2**63 - 1)
        for lanes in task.vectors(length, width):
            key = _sort_key(render(task, x.at(*row, lanes.index), lanes))
            key = ~key if kernel.attrs["descending"] else key
            with task.when((key <= limit.value).any()):
                keys.store(key)
                for lane in task.loop(lanes.count):
                    pairs[count.value * 2], pairs[count.value * 2 + 1] = keys[lane], lanes.first + lane
                    count.set(count.value + (keys[lane] <= limit.value).to(I64))
                with task.when(count.value > room):
                    best = task.pointer(task.call_integer(sort, pairs, spare, count.value, wanted), I64)
                    for at in task.loop(wanted):
                        (pairs + 2 * at).store((best + 2 * at).load(2))
                    count.set(wanted)
                    limit.set(pairs[2 * wanted - 2].at_least(1 - 2**63) - 1)  # a later equal would lose the tie
        ordered = task.pointer(task.call_integer(sort, pairs, spare, count.value, wanted), I64)
        for at in task.loop(wanted):
            render(task, kernel.output.at(*row, at), SINGLE, ordered[2 * at + 1])
