"""Recurrent cells. Each phase of each step is a product over all rows and directions, and then the cell."""

from onnxjit.backends.gpu.accesses import load, store, writing
from onnxjit.backends.gpu.interface import Launch, Repeat, Scratch
from onnxjit.backends.opencl.kernels.loops import each_element
from onnxjit.backends.opencl.kernels.products import product_of
from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.render import Renderer, render
from onnxjit.backends.opencl.writer import Writer
from onnxjit.ir import Graph, Symbol, dims
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, inline


def recurrent(limits: Limits, kernel: Kernel) -> list[Launch | Repeat]:
    """See `ir.recurrent`."""
    (x, _, initial, _, *weights), phases = kernel.operands, kernel.attrs["phases"]
    states, turn = Scratch(x.dtype, initial.shape), Symbol("turn", extent=x.shape[0])
    step: list[Launch] = []
    for number, ((source, cell), right) in enumerate(zip(phases, weights, strict=True)):
        products = Scratch(x.dtype, (*initial.shape[1:3], right.shape[-1]))
        left = Access.over(initial.shape[1:], lambda index: load(states, (source, *index)))  # noqa: B023
        step += product_of(limits, left, right, writing(products))
        step.append(_advance(limits, kernel, cell, turn, states, products, is_last=number == len(phases) - 1))
    first = each_element(limits, Access.over(initial.shape, lambda index: store(states, index, initial.at(*index))))
    w = Writer(limits)
    with w.items(initial.shape) as index:
        render(w, kernel.output.at(x.shape[0] + index[0], *index[1:]), render(w, load(states, index)))
    return [first, Repeat(turn, step), w.launch()]


def _advance(
    limits: Limits, kernel: Kernel, cell: Graph, turn: Symbol, states: Scratch, products: Scratch, is_last: bool
) -> Launch:
    (x, lengths, _, parameters, *_), w = kernel.operands, Writer(limits)
    steps, _, _, gates, hidden = x.shape
    with w.items(states.shape[1:]) as index:
        direction, row, unit = index
        is_backward = sum(dims.equal(direction, d) for d, flag in enumerate(kernel.attrs["backward"]) if flag)
        step, result = w.let(dims.choose(is_backward, steps - 1 - turn, turn), steps), w.variable(x.dtype, "0")
        with w.block(f"if ({w.dim(step)} < {render(w, lengths.at(row))})"):
            columns = range(0, dims.estimate(products.shape[-1]), dims.estimate(hidden))
            arguments = [
                *(x.at(step, direction, row, gate, unit) for gate in range(dims.estimate(gates))),
                *(load(products, (direction, row, column + unit)) for column in columns),
                *(load(states, (number, *index)) for number in range(dims.estimate(states.shape[0]))),
                *(parameters.at(direction, number, unit) for number in range(dims.estimate(parameters.shape[1]))),
            ]
            updated = [*map(Renderer(w).value, inline(cell, arguments))]  # all of them, before any is overwritten
            for number, value in enumerate(updated):
                render(w, store(states, (number, *index)), value)
            w.line(f"{result} = {updated[0]};")
        if is_last:
            render(w, kernel.output.at(step, *index), result)
    return w.launch()
