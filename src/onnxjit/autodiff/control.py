"""Rules for branches and loops. Both run their graphs again, since a control node keeps nothing from inside."""

import itertools
from collections.abc import Mapping, Sequence

from onnxjit import ir
from onnxjit.autodiff.rules import joint_rule, or_zeros, zero_for
from onnxjit.autodiff.sweep import no_gradient, pull_back, variable
from onnxjit.ir import Graph, Tensor, dtypes
from onnxjit.ir.build import remake
from onnxjit.ir.graph import current_trace
from onnxjit.ir.values import known_elements

Step = tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]


def _inline(graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
    """The graph's outputs for these inputs, in the current trace."""
    values, trace = dict(zip(graph.inputs, arguments, strict=True)), current_trace()
    for node in graph.nodes():
        if node.primitive == "seed":
            raise no_gradient(node, "its random numbers cannot be drawn again inside a branch or a loop")
        if node not in values:
            with trace.at(node.origin):
                values[node] = remake(node, [values[x] for x in node.inputs]) if node.inputs else node
    trace.binds.update({symbol: values[source] for symbol, source in graph.binds.items()})
    trace.guards.update({guard.condition: guard for guard in graph.guards})
    return [values[y] for y in graph.outputs]


def _through(
    graph: Graph, arguments: Sequence[Tensor], cotangents: Mapping[int, Tensor], wanted: Sequence[int]
) -> list[Tensor]:
    """The cotangents of the graph's `wanted` inputs, from those of some outputs."""
    arguments = [variable(x) if position in wanted else x for position, x in enumerate(arguments)]
    outputs, wrt = _inline(graph, arguments), [arguments[position] for position in wanted]
    seeds = [ir.conform(dy, outputs[index].shape, "a gradient") for index, dy in cotangents.items()]
    return or_zeros(pull_back([outputs[index] for index in cotangents], seeds, wrt), wrt)


@joint_rule("if")
def _if(node: Tensor, cotangents: Mapping[int, Tensor], wanted: Sequence[int]) -> list[Tensor]:
    (condition, *captured), (then, otherwise) = node.inputs, node.attrs["graphs"]
    positions = [position - 1 for position in wanted]
    return ir.cond(
        condition,
        lambda: _through(then, captured, cotangents, positions),
        lambda: _through(otherwise, captured, cotangents, positions),
    )


def _history(node: Tensor) -> list[Tensor]:
    """The iterations' numbers, then each state as it was before every iteration."""
    (body,), carried, (limit, going, *operands) = node.attrs["graphs"], node.attrs["carried"], node.inputs
    if any(x.shape != state.shape for x, state in zip(operands[:carried], body.inputs[1:], strict=False)):
        raise no_gradient(node, "a value that it carries changes shape")

    def step(iteration: Tensor, states: Sequence[Tensor]) -> Step:
        again, *results = _inline(body, [iteration, *states, *operands[carried:]])
        return again, results[:carried], [iteration, *states]

    known = known_elements(limit)
    return ir.loop(limit if known is None else known.item(), going, operands[:carried], step)[carried:]


def _is_sparse(dx: Tensor) -> bool:
    """Whether this is the cotangent of a tensor from which one gather reads."""
    return dx.primitive == "scatter" and dx.attrs["combiner"] == "add" and ir.uniform(dx.inputs[0]) == 0


@joint_rule("loop")
def _loop(node: Tensor, cotangents: Mapping[int, Tensor], wanted: Sequence[int]) -> list[Tensor]:
    (body,), carried, operands = node.attrs["graphs"], node.attrs["carried"], node.inputs[2:]
    numbers, *history = _history(node)
    states = [index for index in range(carried) if dtypes.is_float(operands[index].dtype)]
    tracked = [*states, *(position - 2 for position in wanted if position - 2 >= carried)]
    last = {i: cotangents[i] if i < carried and i in cotangents else zero_for(operands[i]) for i in tracked}

    def back_through(iteration: Tensor, later: Sequence[Tensor]) -> dict[int, Tensor]:
        arguments = [iteration, *(ir.take(stack, iteration, 0) for stack in history), *operands[carried:]]
        seeds = {1 + index: dy for index, dy in zip(states, later, strict=False)}
        seeds |= {1 + index: ir.take(dy, iteration, 0) for index, dy in cotangents.items() if index >= carried}
        return dict(zip(tracked, _through(body, arguments, seeds, [1 + index for index in tracked]), strict=True))

    # Adding each step's part to the whole of a scanned input would take quadratic time, so the parts are stacked.
    with current_trace().nested() as trial:
        found = back_through(ir.placeholder(None, (), dtypes.I64), [variable(last[index]) for index in states])
    sparse = [index for index, dx in found.items() if index >= carried and _is_sparse(dx) and not trial.binds]
    dense = [index for index in tracked if index not in sparse]

    def step(count: Tensor, totals: Sequence[Tensor]) -> Step:
        found = back_through(-count + (numbers.shape[0] - 1), totals)
        updated = [found[i] if i < carried else total + found[i] for i, total in zip(dense, totals, strict=True)]
        return ir.constant(True), updated, [part for index in sparse for part in found[index].inputs[1:]]

    results = iter(ir.loop(numbers.shape[0], None, [last[index] for index in dense], step))
    first = {index: next(results) for index in dense}
    for index in sparse:
        updates, *positions = itertools.islice(results, 1 + operands[index].rank)
        first[index] = ir.scatter(last[index], positions, updates, "add")
    return [first[position - 2] for position in wanted]
