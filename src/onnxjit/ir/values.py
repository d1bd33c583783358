"""What is known about tensors and dimensions while tracing, and guards for what is not."""

from collections.abc import Collection, Sequence

import numpy as np

from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ir import budget, dims, dtypes, evaluate, limits
from onnxjit.ir.build import make
from onnxjit.ir.dims import Dim, Symbol
from onnxjit.ir.graph import Graph, Guard, Tensor, ancestors, current_trace

BOUND_LIMIT = 2**40  # a dimension taken from data saturates here, so that arithmetic on it cannot overflow
_DEPENDS_ON_DATA = "a rank, an axis or a filter's size depends on a value that changes during a run"


class NeedsFeed(Exception):
    """Tracing cannot go on without a feed: its sizes, and the values of the inputs named here."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.names = names


def _guard(condition: Dim, message: str, values: Sequence[Dim], is_assumption: bool) -> None:
    trace = current_trace()
    if condition == 0:
        raise InvalidArgument(message.format(*values))
    if condition != 1:
        located = f"{evaluate.escape(trace.origin)}: {message}"
        trace.guards.setdefault(condition, Guard(condition, located, tuple(values), is_assumption))


def require(condition: Dim, message: str, *values: Dim) -> None:
    """Refuse the model, or a feed, for which the 0-or-1 `condition` is 0. `values` fill the message's `{}`."""
    _guard(int(condition) if isinstance(condition, bool) else condition, message, values, is_assumption=False)


def assume(condition: Dim) -> bool:
    """Whether the trace may go on as if the likely `condition` held. A feed that breaks it gets another variant."""
    if isinstance(condition, int) or not current_trace().optimistic:
        return condition == 1
    _guard(condition, "an assumption about dimensions failed", (), is_assumption=True)
    return True


def known_elements(tensor: Tensor) -> np.ndarray | None:
    """An object array of the dimensions in an integer or bool tensor, if they are known without running."""
    if tensor.primitive == "dims":
        return np.array(tensor.attrs["elements"], object).reshape(tensor.shape)  # type: ignore[arg-type]
    if tensor.primitive == "constant" and tensor.dtype.kind in "biu":
        return tensor.attrs["value"].astype(np.int64).astype(object)
    if tensor.primitive == "broadcast" and dims.is_static(*tensor.shape):
        elements = known_elements(tensor.inputs[0])
        return None if elements is None else np.broadcast_to(elements, tensor.shape)  # type: ignore[arg-type]
    return None


def _evaluated(tensor: Tensor, nodes: Collection[Tensor], sizes: dict[Symbol, int]) -> np.ndarray | None:
    """The value of `tensor`, which needs `nodes`, unless that is more work than the budget allows."""
    stored = sum(node.attrs["value"].size for node in nodes if node.primitive == "constant")
    account = budget.Account(budget.FOR_ONE_VALUE + budget.COPIES * stored)
    try:
        return evaluate.evaluate(Graph((), [tensor]), (), sizes, account)[0]
    except budget.Exhausted:
        return None


def known_value(tensor: Tensor) -> np.ndarray | None:
    """The tensor's value if no feed can change it and it is cheap to find, else None."""
    if tensor.primitive == "constant":
        return tensor.attrs["value"]
    seen: set[Tensor] = set()
    stack = [tensor]
    while stack:
        node = stack.pop()
        if node.primitive in ("input", "seed") or node.symbols():
            return None
        stack.extend(set(node.inputs) - seen)
        seen.update(node.inputs)
    return _evaluated(tensor, seen, {})


def static_value(tensor: Tensor) -> np.ndarray:
    """The value of a tensor that decides a rank or an axis. If feeds decide it, each value compiles a variant."""
    value = known_value(tensor)
    if value is not None:
        return value
    if tensor.primitive == "dims":
        return np.array([static_dim(dim) for dim in tensor.attrs["elements"]], tensor.dtype).reshape(tensor.shape)  # type: ignore[arg-type]
    nodes = _waits_for(tensor)
    pinned = {symbol: static_dim(symbol) for node in nodes for symbol in node.symbols()}
    if (value := _evaluated(tensor, nodes, pinned)) is None:
        raise Unsupported("computing a rank, an axis or a filter's size is past the limit of constant folding")
    return value


def static_dim(dim: Dim) -> int:
    """A dimension that code cannot be generic over. If it is dynamic, each value compiles a variant."""
    if isinstance(dim, int):
        return dim
    _waits_for(make("dims", (), (), dtypes.I64, elements=(dim,)))
    hints = current_trace().hints
    if hints is None:
        raise NeedsFeed
    value = dims.substitute(dim, hints)
    if not isinstance(value, int):
        raise Unsupported(_DEPENDS_ON_DATA)
    _guard(dims.equal(dim, value), "a dimension that decides a rank or an axis changed", (), is_assumption=True)
    return value


def _waits_for(tensor: Tensor) -> list[Tensor]:
    """The nodes that `tensor` needs. If inputs are among them, their values are asked for."""
    binds = {symbol: source for trace in current_trace().lineage() for symbol, source in trace.binds.items()}
    nodes = ancestors([tensor], Graph((), (), binds=binds).dependencies)
    names = [node.attrs["name"] for node in nodes if node.primitive == "input"]
    if None in names or any(node.primitive == "seed" for node in nodes):
        raise Unsupported(_DEPENDS_ON_DATA)
    if names:
        raise NeedsFeed(names)
    return nodes


def bind(scalar: Tensor, low: int = -BOUND_LIMIT) -> Dim:
    """A one-element integer tensor as a dimension of at least `low`, read while running if need be."""
    elements = known_elements(scalar)
    if elements is not None:
        return dims.maximum(elements.flat[0], low) if low > -BOUND_LIMIT else elements.flat[0]
    value = known_value(scalar)
    if value is not None:
        return max(int(value.flat[0]), low)
    trace = current_trace()
    source = make("cast", [make("reshape", [scalar], (), scalar.dtype)], (), dtypes.I64)
    if ("bind", source, low) not in trace.known:
        symbol = trace.known["bind", source, low] = Symbol(f"bound{len(trace.binds)}", low, BOUND_LIMIT)
        trace.binds[symbol] = source
    return trace.known["bind", source, low]


def as_dims(tensor: Tensor) -> list[Dim]:
    """The elements of a small integer tensor, such as a shape or a list of pads."""
    if not dtypes.is_integer(tensor.dtype):
        raise InvalidArgument(f"expected a tensor of integers, got {tensor}")
    limits.check_count(length := static_dim(tensor.size), "sizes in one input")
    flat = make("reshape", [tensor], [length], tensor.dtype)
    return [bind(make("slice", [flat], [1], flat.dtype, starts=(at,), steps=(1,))) for at in range(length)]
