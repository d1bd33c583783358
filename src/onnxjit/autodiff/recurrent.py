"""The rule for recurrent layers: one loop records the states, and another goes back through them."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.autodiff.control import Step
from onnxjit.autodiff.rules import joint_rule, or_zeros
from onnxjit.autodiff.sweep import pull_back, variable
from onnxjit.ir import Graph, Tensor, dims
from onnxjit.ir.build import remake


def _mapped(cell: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
    """A graph on scalars, applied to tensors."""
    values, shape = dict(zip(cell.inputs, arguments, strict=True)), arguments[0].shape
    for node in cell.nodes():
        if node not in values:
            operands = [values[x] for x in node.inputs]
            values[node] = remake(node, operands, shape) if operands else ir.broadcast_to(node, shape)
    return [values[y] for y in cell.outputs]


def _unstacked(x: Tensor, axis: int) -> list[Tensor]:
    return [ir.take(x, ir.constant(index), axis) for index in range(ir.static_dim(x.shape[axis]))]


def _stacked(parts: Sequence[Tensor], axis: int) -> Tensor:
    return ir.concat([ir.move_axis(part[None], 0, axis) for part in parts], axis)


class _Layer:
    """A `recurrent` node, with time in the order in which each direction meets it."""

    def __init__(self, node: Tensor) -> None:
        x, lengths, self.initial, self.parameters, *self.weights = node.inputs
        self.phases, self.backward = node.attrs["phases"], node.attrs["backward"]
        self.steps, directions, batch, _, _ = x.shape
        self.x = self.in_order(x)
        times = ir.broadcast_to(ir.along(ir.iota(self.steps), 0, 4), (self.steps, directions, batch, 1))
        self.live = self.in_order(times) < lengths[:, None]

    def in_order(self, x: Tensor) -> Tensor:
        """[steps, directions, ...] with the backward directions reversed. It is its own inverse."""
        return ir.concat([x[:: -1 if back else 1, at : at + 1] for at, back in enumerate(self.backward)], 1)

    def inputs_at(self, time: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The gates' inputs and the parameters, each [directions, batch, hidden]."""
        gates = _unstacked(ir.take(self.x, time, 0), 2)
        return gates, [ir.broadcast_to(p[:, None], gates[0].shape) for p in _unstacked(self.parameters, 1)]

    def advance(
        self, time: Tensor, states: Sequence[Tensor], gates: Sequence[Tensor], parameters: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor], list[list[Tensor]]]:
        """The next states and, for each phase, the state that it multiplies and the products."""
        new, factors, products = list(states), [], []
        for (source, cell), weights in zip(self.phases, self.weights, strict=True):
            factors.append(new[source])
            whole, hidden = new[source] @ weights, ir.static_dim(weights.shape[1])
            starts = range(0, ir.static_dim(weights.shape[2]), hidden)
            products.append([variable(ir.narrow(whole, 2, start, hidden)) for start in starts])
            new = _mapped(cell, [*gates, *products[-1], *new, *parameters])
        live = ir.take(self.live, time, 0)
        return [ir.where(live, after, before) for after, before in zip(new, states, strict=True)], factors, products

    def history(self) -> list[Tensor]:
        """Each state before every step."""

        def step(time: Tensor, states: Sequence[Tensor]) -> Step:
            return ir.constant(True), self.advance(time, states, *self.inputs_at(time))[0], states

        initial = _unstacked(self.initial, 0)
        return ir.loop(self.steps, None, initial, step)[len(initial) :]


def _by_direction(stack: Tensor) -> Tensor:
    """[steps, directions, batch, n] as [directions, steps * batch, n]."""
    steps, directions, batch, width = stack.shape
    return ir.reshape(ir.move_axis(stack, 1, 0), (directions, dims.product([steps, batch]), width))


@joint_rule("recurrent")
def _recurrent(node: Tensor, dy: Tensor, wanted: Sequence[int]) -> list[Tensor]:
    layer = _Layer(node)
    history, steps = layer.history(), layer.steps
    of_outputs = ir.where(layer.live, layer.in_order(ir.narrow(dy, 0, 0, steps)), 0)
    of_finals = _unstacked(ir.narrow(dy, 0, steps, len(history)), 0)
    phases = [position - 4 for position in wanted if position >= 4]

    def step(count: Tensor, later: Sequence[Tensor]) -> Step:
        time = -count + (steps - 1)
        states = [variable(ir.take(stack, time, 0)) for stack in history]
        gates, parameters = (list(map(variable, group)) for group in layer.inputs_at(time))
        new, factors, products = layer.advance(time, states, gates, parameters)
        wrt = [*states, *gates, *parameters, *(product for group in products for product in group)]
        seeds = [later[0] + ir.take(of_outputs, time, 0), *later[1:]]
        found = dict(zip(wrt, or_zeros(pull_back(new, seeds, wrt), wrt), strict=True))
        kept = [_stacked([found[gate] for gate in gates], 2)]
        for phase in phases:
            kept += [factors[phase], ir.concat([found[product] for product in products[phase]], 2)]
        if 3 in wanted:
            kept.append(_stacked([found[parameter] for parameter in parameters], 2))
        return ir.constant(True), [found[state] for state in states], kept

    results = ir.loop(steps, None, of_finals, step)
    stacks = iter(results[len(history) :])
    gradients = {0: layer.in_order(next(stacks)[::-1]), 2: _stacked(results[: len(history)], 0)}
    for phase in phases:
        gradients[4 + phase] = ir.move_axis(_by_direction(next(stacks)), 1, 2) @ _by_direction(next(stacks))
    if 3 in wanted:
        gradients[3] = ir.reduce("add", next(stacks), [0, 2], keepdims=False)
    return [gradients[position] for position in wanted]
