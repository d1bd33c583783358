"""Running totals and sorting."""

from onnxjit.backends.axes import interleave
from onnxjit.backends.gpu import accesses
from onnxjit.backends.gpu.casts import Term
from onnxjit.backends.gpu.interface import Launch, Repeat, Scratch
from onnxjit.backends.opencl.kernels.rows import Rows, team_size
from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.render import apply, render
from onnxjit.backends.opencl.writer import Writer
from onnxjit.ir import Dim, Symbol, dims, dtypes
from onnxjit.ir.dtypes import F32, I32, I64, U64
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Scalar

LEAST_RUN = 64  # elements that one work-item totals in order


def scan(limits: Limits, kernel: Kernel) -> list[Launch]:
    """Each member of a row's team totals one run, and then goes over it again from the totals of those before."""
    (x,), output, axis, combiner = kernel.operands, kernel.output, kernel.attrs["axis"], kernel.attrs["combiner"]
    length, shape = x.shape[axis], (*x.shape[:axis], *x.shape[axis + 1 :])
    is_contiguous = dims.product(x.shape[axis + 1 :]) == 1
    team = team_size(limits, dims.product(shape), dims.estimate(length, 1 << 16) // LEAST_RUN * 4, is_contiguous)
    rows = Rows(limits, shape, team, is_contiguous)
    w, run = rows.w, dims.maximum(dims.ceil_div(length, team), LEAST_RUN)
    identity = w.variable(x.dtype, dtypes.identity(combiner, x.dtype))
    total = w.variable(x.dtype, identity)

    def add(value: str) -> None:
        w.line(f"{total} = {apply(w, combiner, x.dtype, total, value)};")

    def walk_run(writes: bool) -> None:
        with rows.live(), w.loop(length, rows.member * run, end=rows.member * run + run) as at:
            index = interleave([axis], [at], rows.index)
            add(render(w, x.at(*index)))
            if writes:
                render(w, output.at(*index), total)

    if team > 1:
        walk_run(writes=False)
        of = rows.shared(x.dtype, total)
        w.line(f"{total} = {identity};")
        with w.loop(team, end=rows.member) as member:
            add(w.variable(x.dtype, of(member)))
    walk_run(writes=True)
    return [w.launch()]


def _sort_key(scalar: Scalar, descending: bool) -> Scalar:
    """An int64 that orders as the value does, with NaN last and both zeros equal."""
    x = Term(scalar)
    if x.dtype.kind == "f":
        bits = x.view(I32 if x.dtype == F32 else I64)
        _, highest = dtypes.limits(bits.dtype)
        size = bits("and", highest)
        key = size.unless(bits("lt", 0), size("neg")).unless(x("eq", x)("not"), highest).to(I64)
    else:
        key = x.view(I64)("xor", -(2**63)) if x.dtype == U64 else x.to(I64)
    return (key("not") if descending else key).scalar


def argsort(limits: Limits, kernel: Kernel) -> list[Launch | Repeat]:
    """A merge sort. In each round every element finds its new place by a binary search of the neighbouring run."""
    (x,), output = kernel.operands, kernel.output
    *outer, length = x.shape
    pairs = Scratch(I64, (2, *outer, length, 2))  # keys and positions, before and after a round
    # As a maximum, the long sum is one number that the host computes.
    rounds = dims.maximum(sum(dims.less(1 << power, length) for power in range(43)), 1)
    first = Writer(limits)
    with first.items(x.shape) as index:
        render(first, accesses.store(pairs, (0, *index, 0), _sort_key(x.at(*index), kernel.attrs["descending"])))
        render(first, accesses.store(pairs, (0, *index, 1)), first.dim(index[-1]))
    last = Writer(limits)
    with last.items(output.shape) as index:
        render(last, output.at(*index), render(last, accesses.load(pairs, (rounds % 2, *index, 1))))
    turn = Symbol("round", extent=rounds)
    return [first.launch(), Repeat(turn, [_merge(limits, pairs, dims.product(outer), length, turn)]), last.launch()]


def _merge(limits: Limits, pairs: Scratch, count: Dim, length: Dim, turn: Symbol) -> Launch:
    w = Writer(limits)
    with w.items((count, length)) as (row, at):
        source, target = (
            w.declare("global long*", "&" + w.element(pairs, 2 * (side * count + row) * length))
            for side in (turn % 2, 1 - turn % 2)
        )
        here, run = w.variable(I64, w.dim(at)), w.variable(I64, f"1L << {w.dim(turn)}")
        key, start = w.variable(I64, f"{source}[2 * {here}]"), w.variable(I64, f"({here} ^ {run}) & -{run}")
        low, high = w.variable(I64, start), w.variable(I64, f"min({start} + {run}, (long){w.dim(length)})")
        with w.block(f"while ({low} < {high})"):
            middle = w.variable(I64, f"({low} + {high}) / 2")
            other = w.variable(I64, f"{source}[2 * {middle}]")
            # Of two equal keys, the one from the earlier run stays first.
            w.line(f"if ({other} < {key} || ({other} == {key} && {middle} < {here})) {low} = {middle} + 1;")
            w.line(f"else {high} = {middle};")
        place = w.variable(I64, f"({here} & ~{run}) + {low} - {start}")
        w.line(f"{target}[2 * {place}] = {key}, {target}[2 * {place} + 1] = {source}[2 * {here} + 1];")
    return w.launch()
