"""The reverse sweep."""

from collections.abc import Sequence
from typing import Any

from onnxjit import ir
from onnxjit.autodiff.rules import RULES, or_zeros, where_it_matters
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ir import Tensor, dtypes, primitives
from onnxjit.ir.graph import ancestors, current_trace

_STEPS = ("floor", "ceil", "round")
# Their slopes are finite unless an operand is not, so their rules leave out `where_it_matters`, which is not free.
_FINITE_SLOPES = ("mul", "rem", "logistic", "tanh", "erf", "sin", "cos", "atan", "asinh")


def variable(x: Tensor) -> Tensor:
    """`x` as a tensor of its own, which is neither folded nor shared with other uses of `x`. The passes drop it."""
    return Tensor("bitcast", (x,), x.shape, x.dtype, {}, x.origin)


def no_gradient(node: Tensor, reason: str) -> Unsupported:
    return Unsupported(f"{node.origin or node.primitive} has no gradient: {reason}")


def _is_control(node: Tensor) -> bool:
    return node.primitive in ("if", "loop", "host")


def _carries_gradient(node: Tensor) -> bool:
    return dtypes.is_float(node.dtype) or _is_control(node)


def _nodes_between(sources: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """What `outputs` need, less what is too old to depend on `sources`."""
    oldest = min((x.serial for x in sources), default=0)
    return ancestors(outputs, lambda node: node.inputs if node.serial > oldest else ())


def _varying(nodes: Sequence[Tensor], sources: Sequence[Tensor]) -> tuple[set[Tensor], dict[Tensor, Tensor]]:
    """The floats that vary with `sources`, and the integers that stand for such floats, each with its conversion."""
    floats, integers = set(sources), dict[Tensor, Tensor]()
    for node in nodes:
        operands = node.inputs[: {"gather": 1, "scatter": 2}.get(node.primitive)]  # the others are positions
        conversion = next((integers[x] for x in operands if x in integers), None)
        is_cast = node.primitive in ("cast", "bitcast")
        if _carries_gradient(node):
            if not floats.isdisjoint(operands) or (is_cast and conversion is not None):
                floats.add(node)
        elif dtypes.is_integer(node.dtype) and (conversion is not None or (is_cast and operands[0] in floats)):
            integers[node] = node if conversion is None else conversion
    return floats, integers


def _sides_of_choices(nodes: Sequence[Tensor]) -> set[Tensor]:
    """What a Where chooses among, and the elementwise work that leads to it. Their unchosen elements may be NaN."""
    sides: set[Tensor] = set()
    for node in reversed(nodes):
        if node.primitive == "select":
            sides.update(node.inputs[1:])
        elif node in sides and node.primitive in primitives.ELEMENTWISE | primitives.MOVEMENT:
            sides.update(node.inputs)
    return sides


def pull_back(
    outputs: Sequence[Tensor], cotangents: Sequence[Tensor | None], wrt: Sequence[Tensor]
) -> list[Tensor | None]:
    """`vjp` for rules to call: types are widened, and None is zero."""
    seeds = [(y, dy) for y, dy in zip(outputs, cotangents, strict=True) if dy is not None]
    nodes = _nodes_between(wrt, [y for y, _ in seeds])
    varying, integers = _varying(nodes, wrt)
    sides = _sides_of_choices(nodes)
    totals: dict[Tensor, Any] = {}  # a branch or a loop has a dict, by the index of each result

    def add(x: Tensor, dx: Tensor) -> None:
        totals[x] = totals[x] + dx if x in totals else dx

    for y, dy in seeds:
        add(y, dy)
    for node in reversed(nodes):
        if node not in totals or node not in varying:
            continue
        if node.primitive in ("cast", "bitcast") and node.inputs[0] in integers:
            raise no_gradient(integers[node.inputs[0]], "it turns floats into integers")
        wanted = [position for position, x in enumerate(node.inputs) if x in varying]
        if not wanted or node.primitive in _STEPS:
            continue
        if node.primitive == "result":
            totals.setdefault(node.inputs[0], {})[node.attrs["index"]] = totals[node]
            continue
        if node.primitive not in RULES:
            raise no_gradient(node, f"there is no rule for the primitive {node.primitive!r}")
        with current_trace().at(node.origin):
            for position, dx in zip(wanted, RULES[node.primitive](node, totals[node], wanted), strict=True):
                if dx is not None:
                    if node.primitive in _FINITE_SLOPES and node in sides:
                        dx = where_it_matters(totals[node], dx)
                    add(node.inputs[position], ir.conform(dx, node.inputs[position].shape, "a gradient"))
    return [totals.get(x) for x in wrt]


def _refuse_if_cut_off(x: Tensor, outputs: Sequence[Tensor]) -> None:
    """No gradient has reached `x`, which is an error unless the outputs do not depend on it at all."""
    smooth = {x}
    for node in _nodes_between([x], outputs):
        if not smooth.isdisjoint(node.inputs):
            if not _carries_gradient(node) or node.primitive in _STEPS:
                raise no_gradient(node, f"it changes in steps, and {x.origin or x!r} matters in no other way")
            smooth.add(node)


def _stays_narrow(outputs: Sequence[Tensor], wrt: Sequence[Tensor]) -> bool:
    """Whether float32 appears between `wrt` and `outputs` only inside operators."""
    varying, _ = _varying(_nodes_between(wrt, outputs), wrt)
    exits = (x for x in varying if _is_control(x) or (dtypes.is_storage(x.dtype) and not x.attrs.get("optional")))
    return not any(x in varying and x.dtype == dtypes.F32 for x in (*outputs, *(x for y in exits for x in y.inputs)))


def vjp(outputs: Sequence[Tensor], cotangents: Sequence[Tensor], wrt: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of sum(outputs * cotangents) for each of `wrt`, in its shape and type, in the current trace."""
    for x in wrt:
        if not dtypes.is_float(x.dtype):
            raise InvalidArgument(f"only floats have gradients, but {x.origin or 'an argument'!r} is {x.dtype.name}")
    seeds = []
    for y, dy in zip(outputs, cotangents, strict=True):
        if not dtypes.is_float(y.dtype):
            raise no_gradient(y, f"its output is {y.dtype.name}")
        seeds.append(ir.cast(ir.conform(dy, y.shape, "an output's gradient"), dtypes.widened(y.dtype)))
    found = pull_back(outputs, seeds, wrt)
    for x, dx in zip(wrt, found, strict=True):
        if dx is None:
            _refuse_if_cut_off(x, outputs)
    # After a rounding that may be skipped, a back end takes all that leads to it for widened narrow values.
    rounded = ir.store_as if _stays_narrow(outputs, wrt) else ir.cast
    return [rounded(dx, x.dtype) for dx, x in zip(or_zeros(found, wrt), wrt, strict=True)]
