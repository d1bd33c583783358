"""Recurrent cells: a launch for each phase of each step, so that the hidden units spread over the processors."""

from onnxjit.backends.cuda import operations, tiles
from onnxjit.backends.cuda.kernels import loops, products
from onnxjit.backends.cuda.render import Renderer, read, write
from onnxjit.backends.cuda.source import Source
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu import accesses
from onnxjit.backends.gpu.interface import Launch, Repeat, Scratch
from onnxjit.ir import Symbol, dims
from onnxjit.ir.dtypes import I64
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Given, index_symbols, inline

DEPTH = 32


def _phase(target: Target, kernel: Kernel, states: Scratch, turn: Symbol, number: int) -> Launch:
    """Reads one copy of the states and writes the other."""
    (x, lengths, _, parameters, *weights), phases = kernel.operands, kernel.attrs["phases"]
    (steps, directions, batch, gates, hidden), (multiplied, cell) = x.shape, phases[number]
    source, w, side, old = Source(target, "recurrent"), weights[number], tiles.LEAST_SIDE, turn * len(phases) + number
    direction, row, column = source.programs(directions, dims.ceil_div(batch, side), dims.ceil_div(hidden, side))
    spans = rows, columns = source.span(row, side, batch, 0), source.span(column, side, hidden, 1)
    is_backward = sum(dims.equal(direction, d) for d, flag in enumerate(kernel.attrs["backward"]) if flag)
    step, here = dims.choose(is_backward, steps - 1 - turn, turn), (direction, rows.index)

    offsets = range(0, dims.estimate(w.shape[-1]), dims.estimate(hidden))
    sums = [source.variable(source.literal(0, x.dtype), (side, side)) for _ in offsets]
    size = tiles.power_of_two(hidden, DEPTH, side)
    for block in source.loop(dims.ceil_div(hidden, size)):
        ours, theirs = products.depth_spans(source, block, size, hidden)
        left = accesses.load(states, (old % 2, multiplied, *here, ours.index))
        for total, offset in zip(sums, offsets, strict=True):
            right = w.at(direction, theirs.index, offset + columns.index)
            total.set(operations.dot(*products.operands(source, left, right, rows, ours, theirs, columns), total.get()))

    before = [accesses.load(states, (old % 2, n, *here, columns.index)) for n in range(dims.estimate(states.shape[1]))]
    inputs = [
        *(x.at(step, *here, gate, columns.index) for gate in range(dims.estimate(gates))),
        *(Given(x.dtype, n) for n in range(len(sums))),
        *before,
        *(parameters.at(direction, n, columns.index) for n in range(dims.estimate(parameters.shape[1]))),
    ]
    renderer = Renderer(source, [total.get() for total in sums])
    is_live = source.index(step).to(I64) < read(source, lengths.at(rows.index), ()).to(I64)
    pairs = zip(inline(cell, inputs), before, strict=True)
    after = [is_live.select(renderer.value(new), renderer.value(kept)) for new, kept in pairs]
    for n, value in enumerate(after):
        write(source, accesses.store(states, ((old + 1) % 2, n, *here, columns.index)), spans, value)
    if number == len(phases) - 1:
        write(source, kernel.output.at(step, *here, columns.index), spans, is_live.select(after[0], 0))
    return source.launch(4, 3)


def recurrent(target: Target, kernel: Kernel) -> list[Launch | Repeat]:
    """See `ir.recurrent`."""
    (x, _, initial, *_), phases = kernel.operands, len(kernel.attrs["phases"])
    steps, states = x.shape[0], Scratch(x.dtype, (2, *initial.shape))
    turn, index = Symbol("turn", extent=steps), index_symbols(initial.shape)
    first = Access(index, accesses.store(states, (0, *index), initial.at(*index)))
    last = Access(index, kernel.output.at(steps + index[0], *index[1:]))
    return [
        *loops.each(target, first),
        Repeat(turn, [_phase(target, kernel, states, turn, number) for number in range(phases)]),
        *loops.each(target, loops.finishing(last, accesses.load(states, (steps * phases % 2, *index)))),
    ]
