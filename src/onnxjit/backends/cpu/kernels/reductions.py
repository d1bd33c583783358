"""Reductions, and the kernels that reduce a row and then rewrite it: normalize and softmax."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from onnxjit.backends.axes import Loops, interleave, simplest
from onnxjit.backends.cpu import maths
from onnxjit.backends.cpu.kernels.loops import vector_width
from onnxjit.backends.cpu.operations import OPERATIONS
from onnxjit.backends.cpu.render import cost, existing, render, side_by_side
from onnxjit.backends.cpu.task import SINGLE, Lanes, Task, task_count
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, DType, Shape, dims, dtypes
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Load

BLOCK = 128  # terms that one accumulator adds before they join the total, which keeps long sums accurate
CHAINS = 4  # independent accumulators, to hide the latency of an addition
STRIP, NARROW_STRIP = 256, 8  # vectors of results: the most that L1 holds, and the fewest worth a thread

# The kernels' own maximum may drop NaN: softmax meets it again when it subtracts.
_COMBINE: dict[str, Callable[..., Value]] = OPERATIONS | {"largest": Value.at_least}


def fold(
    task: Task,
    shape: Shape,
    width: int,
    dtype: DType,
    combiners: Sequence[str],
    terms: Callable[[Shape, Lanes], Sequence[Value]],
    chains: int = CHAINS,
) -> list[Value]:
    """Combine each of `terms(outer index, lanes)` over all of `shape`."""
    *outer, length = shape
    identities = [dtypes.identity(name.replace("largest", "max"), dtype) for name in combiners]
    combines = [_COMBINE[name] for name in combiners]
    may_repeat = set(combiners) <= {"max", "min"}
    chains = chains if dims.estimate(length, 1024) >= (1 if may_repeat else 2) * chains * width else 1
    is_long = dtype == dtypes.F32 and "add" in combiners and dims.estimate(dims.product(shape), 2**20) > BLOCK * width
    totals = [task.variable(identity, dtypes.F64 if is_long else dtype, width) for identity in identities]

    def add(into: Sequence, values: Sequence[Value]) -> None:
        for variable, combine, value in zip(into, combines, values, strict=True):
            variable.set(combine(variable.value, value.to(variable.dtype)))

    def add_in_chains(row: Shape, steps: Dim) -> None:
        for block in task.loop(dims.ceil_div(steps, BLOCK)):
            sums = [[task.variable(identity, dtype, width) for identity in identities] for _ in range(chains)]
            for step in task.loop(block * BLOCK, task.let(dims.minimum(block * BLOCK + BLOCK, steps))):
                for chain in task.lockstep(range(chains)):
                    add(sums[chain], terms(row, Lanes((step * chains + chain) * width, width, width)))
            for others in sums[1:]:
                add(sums[0], [variable.value for variable in others])
            add(totals, [variable.value for variable in sums[0]])

    def add_extremes(row: Shape, steps: Dim) -> None:
        """Vectors that are taken together share their tests for NaN. The last step may overlap the one before it."""
        for step in task.loop(steps):
            first = task.let(dims.minimum(step * span, length - span)) if overlaps else step * span
            vectors = [terms(row, Lanes(first + chain * width, width, width)) for chain in task.lockstep(range(chains))]
            for variable, combine, *values in zip(totals, combines, *vectors, strict=True):
                variable.set(combine(variable.value, *values))

    span = chains * width
    overlaps = may_repeat and chains > 1 and dims.nonnegative(length - span)
    for row in task.nest(outer):
        steps = task.let(dims.ceil_div(length, span) if overlaps else length // span)
        (add_extremes if may_repeat else add_in_chains)(row, steps)
        for lanes in () if overlaps else task.vectors(length, width, steps * chains if chains > 1 else length // width):
            if may_repeat:
                lanes = lanes.overlapping(length)
            values = terms(row, lanes)
            if lanes.count != width:
                values = [existing(task, lanes).select(*pair) for pair in zip(values, identities, strict=True)]
            add(totals, values)
    return [_across(total.value, name).to(dtype) for total, name in zip(totals, combiners, strict=True)]


def _across(lanes: Value, combiner: str) -> Value:
    """All the lanes, combined. An extreme looks for NaN once, and not at each step."""
    if combiner not in ("max", "min") or not lanes.is_float:
        return lanes.combined(_COMBINE[combiner])
    extreme = lanes.combined(Value.at_least if combiner == "max" else Value.at_most)
    return lanes.differs(lanes).any().select(math.nan, extreme)


def _split_axes(x: Access, output: Access, axes: Sequence[int], rewrites: bool) -> tuple[Loops, Loops]:
    """Loops over the axes that are kept and over those that are reduced."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    reduced_uses = [(x, axes), (output, axes)] if rewrites else [(x, axes)]
    return (
        simplest([x.shape[axis] for axis in kept], (x, kept), (output, kept)),
        simplest([x.shape[axis] for axis in axes], *reduced_uses),
    )


def _in_groups(task: Task, start: Dim, stop: Dim, shape: Shape, size: int) -> Iterator[tuple[Shape, list[Dim]]]:
    """The flat range of `shape`, `size` steps of its last axis at a time, and then the rest one by one."""
    for outer, first, end in task.runs(start, stop, shape):
        groups = task.let((end - first) // size) if size > 1 else 0
        for group in task.loop(groups):
            yield outer, [first + group * size + later for later in range(size)]
        for step in task.loop(first + groups * size, end):
            yield outer, [step]


def reduce(task: Task, kernel: Kernel) -> None:
    (x,), output, axes, combiner = kernel.operands, kernel.output, kernel.attrs["axes"], kernel.attrs["combiner"]
    kept, reduced = _split_axes(x, output, axes, rewrites=False)
    width = vector_width(task, x)
    cycles = dims.product(x.shape) // width * cost(x) + dims.product(output.shape) * 4

    def element(at: Sequence[Dim], inner: Sequence[Dim], lanes: Lanes) -> Value:
        return render(task, x.at(*interleave(axes, reduced.index(inner), kept.index(at))), lanes)

    def finish(at: Sequence[Dim], lanes: Lanes, value: Value) -> None:
        render(task, output.at(*interleave(axes, [0] * len(axes), kept.index(at))), lanes, value)

    last = max((axis for axis, extent in enumerate(x.shape) if extent != 1), default=axes[-1])
    along, across = dims.estimate(reduced.shape[-1]), dims.estimate(kept.shape[-1])
    if along >= min(width, across) if last in axes else across < min(width // 2, along):
        for at in task.span(*task.divide(dims.product(kept.shape), cycles), kept.shape):
            terms = lambda row, lanes: [element(at, [*row, lanes.index], lanes)]  # noqa: B023, E731
            finish(at, SINGLE, *fold(task, reduced.shape, width, x.dtype, [combiner], terms))
        return

    # Lanes hold neighbouring results. A strip of them stays in L1 while the reduced axes stream past.
    *outer, length = kept.shape
    count, vectors = dims.product(reduced.shape), dims.ceil_div(length, width)
    wanted = dims.ceil_div(task_count(vectors * dims.product(outer), cycles, per_thread=1), dims.product(outer))
    strips = dims.maximum(dims.ceil_div(vectors, STRIP), dims.minimum(wanted, vectors // NARROW_STRIP))
    together = CHAINS if cost(x) <= 4 and dims.estimate(reduced.shape[-1]) >= CHAINS else 1
    identity, combine = task.value(dtypes.identity(combiner, x.dtype), x.dtype).spread(width), OPERATIONS[combiner]
    sums, totals = (task.scratch(x.dtype, STRIP * width) for _ in range(2))
    tasks, strips = task.divide(dims.product(outer) * strips, cycles), task.passed(strips)
    for *row, number in task.span(*tasks, [*outer, strips]):
        first, end = task.part(task.let(vectors), strips, number)
        for vector in task.loop(end - first):
            for pointer in (sums, totals):
                (pointer + vector * width).store(identity)
        for block in task.loop(dims.ceil_div(count, BLOCK)):
            stop = task.let(dims.minimum(block * BLOCK + BLOCK, count))
            for inner, steps in _in_groups(task, block * BLOCK, stop, reduced.shape, together):
                for lanes in task.vectors(length, width, first, end):
                    place = sums + (lanes.first - first * width)
                    values = [element([*row, lanes.index], [*inner, step], lanes) for step in steps]
                    values = values if combiner in ("max", "min") else [functools.reduce(combine, values)]
                    place.store(combine(place.load(width), *values))
            for vector in task.loop(end - first):
                partial, total = sums + vector * width, totals + vector * width
                total.store(combine(total.load(width), partial.load(width)))
                partial.store(identity)
        for lanes in task.vectors(length, width, first, end):
            finish([*row, lanes.index], lanes, (totals + (lanes.first - first * width)).load(width))


class _Row:
    """One row of a normalisation. A prologue is computed once, into scratch; a plain operand is read where it lies."""

    def __init__(self, task: Task, x: Access, loops: Loops, index: Callable[[Shape], Shape]) -> None:
        self.task, self.x, self.shape, self.width = task, x, loops.shape, task.width(x.dtype)
        self.index = lambda inner, lanes: index(loops.index([*inner, lanes.index]))
        self.padded = (*self.shape[:-1], dims.round_up(self.shape[-1], self.width))
        is_plain = isinstance(x.value, Load) and dims.stride(x.value.position, x.axes[-1]) == 1
        self.saved = None if is_plain else task.scratch(x.dtype, dims.product(self.padded))

    def compute(self, inner: Shape, lanes: Lanes) -> Value:
        value = render(self.task, self.x.at(*self.index(inner, lanes)), lanes)
        if self.saved is not None:
            (self.saved + dims.flatten([*inner, lanes.first], self.padded)).store(value)
        return value

    def recall(self, inner: Shape, lanes: Lanes) -> Value:
        if self.saved is None:
            return self.compute(inner, lanes)
        return (self.saved + dims.flatten([*inner, lanes.first], self.padded)).load(self.width)

    def moments(self, term: Callable[[Shape, Lanes], Value]) -> list[Value]:
        """The mean and the mean square of the terms."""

        def powers(inner: Shape, lanes: Lanes) -> list[Value]:
            return [value := term(inner, lanes), value * value]

        totals = fold(self.task, self.shape, self.width, self.x.dtype, ["add"] * 2, powers, 2)
        return [total / dims.product(self.shape) for total in totals]


def normalize(task: Task, kernel: Kernel) -> None:
    (x,), output, axes = kernel.operands, kernel.output, kernel.attrs["axes"]
    kept, reduced = _split_axes(x, output, axes, rewrites=True)
    rows = dims.product(kept.shape)
    cycles = dims.product(x.shape) // task.width(x.dtype) * (cost(x, output) + 3) + rows * 60
    for at in task.span(*task.divide(rows, cycles), kept.shape):
        row = _Row(task, x, reduced, functools.partial(interleave, axes, others=kept.index(at)))
        mean, rest, variance = _statistics(task, row, kernel.attrs["centre"])
        scale = 1 / (variance + kernel.attrs["epsilon"]).intrinsic("sqrt")
        for inner in task.nest(row.shape[:-1]):
            for lanes in task.vectors(row.shape[-1], row.width, together=side_by_side(output)):
                unit = (row.recall(inner, lanes) - mean - rest) * scale
                render(task, output.at(*row.index(inner, lanes)), lanes, unit)


def _statistics(task: Task, row: _Row, centre: bool) -> tuple[Value, Value, Value]:
    """The mean, what rounding took from it, and the variance."""
    (mean, square), zero = row.moments(row.compute), task.value(0, row.x.dtype)
    if not centre:
        return zero, zero, square
    rest, variance = (task.variable(start, row.x.dtype) for start in (zero, square - mean * mean))
    # That difference is accurate to a bit while the mean is within the spread. Otherwise take the deviations.
    with task.when(~((mean * mean < variance.value) & (square < math.inf))):
        offset, square = row.moments(lambda inner, lanes: row.recall(inner, lanes) - mean)
        rest.set(offset)
        variance.set((square - offset * offset).at_least(0))
    return mean, rest.value, variance.value


def save_with_largest(task: Task, row: Pointer, length: Dim, element: Callable[[Lanes], Value]) -> Value:
    """Fill `row`, which has room for whole vectors, and return its largest element."""

    def save(_: Shape, lanes: Lanes) -> list[Value]:
        (row + lanes.first).store(value := element(lanes))
        return [value]

    return fold(task, (length,), task.width(row.dtype), row.dtype, ["largest"], save, 2)[0]


def exponentiate(task: Task, row: Pointer, length: Dim, largest: Value) -> Value:
    """Replace each element of `row` by exp(element - largest), and return their sum."""
    width = task.width(row.dtype)

    def power(_: Shape, lanes: Lanes) -> list[Value]:
        place = row + lanes.first
        place.store(value := maths.exp_of_nonpositive(place.load(width) - largest))
        return [value]

    return fold(task, (length,), width, row.dtype, ["add"], power)[0]


def softmax(task: Task, kernel: Kernel) -> None:
    (x,), output = kernel.operands, kernel.output
    *outer, length = x.shape
    kept = simplest(outer, (x, range(len(outer))), (output, range(len(outer))))
    width = task.width(x.dtype)
    powers = task.scratch(x.dtype, length + width)
    cycles = dims.product(outer) * (length // width * (cost(x, output) + 10) + 60)
    for row in task.span(*task.divide(dims.product(outer), cycles), kept.shape):
        at = kept.index(row)
        largest = save_with_largest(task, powers, length, lambda lanes: render(task, x.at(*at, lanes.index), lanes))  # noqa: B023
        scale = 1 / exponentiate(task, powers, length, largest)
        for lanes in task.vectors(length, width):
            render(task, output.at(*at, lanes.index), lanes, (powers + lanes.first).load(width) * scale)
