"""Structural checks of a graph. A failure is a fault in the compiler, never in the model."""

from collections.abc import Iterator, Set

from onnxjit.ir import dims, dtypes, primitives
from onnxjit.ir.dims import Symbol
from onnxjit.ir.graph import Graph, Tensor


class MalformedGraph(Exception):
    """A graph breaks a rule that the passes and back ends rely on."""


def validate(graph: Graph, outer: Set[Symbol] = frozenset()) -> None:
    """Check `graph` and the graphs inside it. `outer` holds the symbols that an enclosing graph defines."""
    defined = {*outer, *(extent for x in graph.inputs for extent in x.shape if isinstance(extent, Symbol))}
    inputs, bound_by = set(graph.inputs), graph.bound_by()
    for node in graph.nodes():
        rules = {
            "be one of the graph's inputs": node.primitive != "input" or node in inputs,
            "use only symbols that have values": node.symbols() <= defined,
            "have no negative size": all(extent >= 0 for extent in node.shape if isinstance(extent, int)),
            "be one int64 to bind a symbol": node not in bound_by or (node.size, node.dtype) == (1, dtypes.I64),
        }
        for rule, holds in (*rules.items(), *_rules(node)):
            if not holds:
                raise MalformedGraph(f"{node.origin}: {node.primitive}{node.inputs} -> {node} must {rule}")
        for inner in node.attrs.get("graphs", ()):
            validate(inner, defined)
        defined.update(bound_by.get(node, ()))
    for guard in graph.guards:
        if not dims.symbols(guard.condition) <= defined:
            raise MalformedGraph(f"the guard {guard.message!r} uses a symbol that never gets a value")


def _rules(node: Tensor) -> Iterator[tuple[str, bool]]:
    """What the node's primitive asks of it, and whether that holds."""
    primitive, attrs = node.primitive, node.attrs
    if primitive == "constant":
        yield "match its value", (attrs["value"].shape, attrs["value"].dtype) == (node.shape, node.dtype)
    if primitive in primitives.SOURCES:
        yield "have no operands", not node.inputs
        return
    x, *others = node.inputs
    if primitive in primitives.ELEMENTWISE:
        yield "have its operands' shape", all(operand.shape == node.shape for operand in node.inputs)
        types = {operand.dtype for operand in (others if primitive == "select" else node.inputs)}
        yield "have operands of one type", len(types) == 1
        if primitive not in ("cast", "bitcast"):
            yield "have the right type", node.dtype in ({dtypes.BOOL} if primitive in primitives.COMPARISONS else types)
    elif primitive not in ("argsort", "if", "loop", "host", "result", "extent", "contract"):
        yield "have its operand's type", node.dtype == x.dtype
    match primitive:
        case "reshape":
            yield "keep the size", not dims.is_static(x.size, node.size) or x.size == node.size
        case "transpose":
            yield "permute the axes", sorted(attrs["order"]) == list(range(x.rank))
            yield "permute the shape", node.shape == tuple(x.shape[axis] for axis in attrs["order"])
        case "broadcast":
            yield "keep the rank", x.rank == node.rank
            pairs = zip(x.shape, node.shape, strict=False)
            yield "stretch only unit axes", all(a in (1, b) for a, b in pairs if dims.is_static(a, b))
        case "slice":
            yield "cover every axis", x.rank == node.rank == len(attrs["starts"]) == len(attrs["steps"])
        case "pad":
            yield "cover every axis", x.rank == node.rank == len(attrs["before"])
            yield "fill with a scalar of its type", (others[0].shape, others[0].dtype) == ((), node.dtype)
        case "concat":
            axis = attrs["axis"]
            rests = {(*part.shape[:axis], *part.shape[axis + 1 :]) for part in (node, *node.inputs)}
            yield "agree on the other axes", len(rests) == 1
            yield "add up its parts", node.shape[axis] == sum(part.shape[axis] for part in node.inputs)
        case "gather" | "scatter":
            like, indices = (node, others) if primitive == "gather" else (others[0], others[1:])
            expected = [(like.shape, dtypes.I64)] * x.rank
            yield "have an int64 index for each axis", [(index.shape, index.dtype) for index in indices] == expected
        case "reduce":
            kept = tuple(1 if axis in attrs["axes"] else extent for axis, extent in enumerate(x.shape))
            yield "keep its axes, as units", node.shape == kept
        case "scan" | "softmax" | "normalize" | "stored":
            yield "keep the shape", node.shape == x.shape
        case "matmul":
            yield "have one inner size", x.shape[-1] == others[0].shape[-2]
            yield "have one matrix or a whole batch", others[0].shape[:-2] in ((), x.shape[:-2])
            yield "have the product's shape", node.shape == (*x.shape[:-1], others[0].shape[-1])
