"""Making nodes. Each is folded, simplified and shared as it is made.

This cannot wait for a pass: operators need the values of shape tensors while they are being traced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxjit.errors import InvalidArgument
from onnxjit.ir import budget, dims, dtypes, evaluate, primitives
from onnxjit.ir.dims import Dim
from onnxjit.ir.dtypes import DType
from onnxjit.ir.graph import Graph, Tensor, Trace, current_trace

SMALL = 64  # elements: such tensors are compared by value, and may hold dimensions
WIDENING_LIMIT = 4096  # elements: a larger constant stays in its narrow type
_NEVER_FOLDED = ("broadcast", "unfold", "if", "loop")

Rule = Callable[[Tensor], "Tensor | None"]
RULES: dict[str, list[Rule]] = {}


def simplifies(*names: str) -> Callable[[Rule], Rule]:
    """Register a rule that returns a simpler equivalent of a node, or None."""

    def register(rule: Rule) -> Rule:
        for name in names:
            RULES.setdefault(name, []).append(rule)
        return rule

    return register


def make(primitive: str, inputs: Sequence[Tensor], shape: Sequence[Dim], dtype: DType, **attrs: Any) -> Tensor:
    """A node whose arguments have been checked and whose shape is known."""
    trace, inputs, shape = current_trace(), tuple(inputs), tuple(shape)
    key = (primitive, inputs, shape, dtype, tuple(attrs.items()))
    if key not in trace.known:
        node = Tensor(primitive, inputs, shape, dtype, attrs, trace.origin)
        simpler = (rule(node) for rule in (*RULES.get(primitive, ()), _fold))
        trace.known[key] = next((found for found in simpler if found is not None), node)
    return trace.known[key]


def remake(node: Tensor, inputs: Sequence[Tensor], shape: Sequence[Dim] | None = None, **attrs: Any) -> Tensor:
    """`node`'s primitive on other operands."""
    return make(node.primitive, inputs, node.shape if shape is None else shape, node.dtype, **node.attrs | attrs)


def placeholder(name: str | None, shape: Sequence[Dim], dtype: DType) -> Tensor:
    """A graph's input. Only those of a model have names."""
    return Tensor("input", (), tuple(shape), dtype, {"name": name}, name or "")


def constant(value: Any, dtype: DType | None = None) -> Tensor:
    """A tensor of known numbers, or of dimensions."""
    array = np.asarray(value)
    if array.dtype == object and any(isinstance(item, dims.Expr) for item in array.flat):
        elements = tuple(item if isinstance(item, dims.Expr) else int(item) for item in array.flat)
        if dtype is None or dtype in (dtypes.I64, dtypes.I32, dtypes.BOOL):
            return make("dims", (), array.shape, dtypes.I64 if dtype is None else dtype, elements=elements)
        return make("cast", [make("dims", (), array.shape, dtypes.I64, elements=elements)], array.shape, dtype)
    if dtype is not None:
        with np.errstate(all="ignore"):
            array = array.astype(dtype, copy=False)
    budget.note_constant(array.size, is_folded=False)
    return _constant(array)


def folded(array: np.ndarray) -> Tensor:
    """A constant that was computed at compile time, and counts against the budget for that."""
    budget.note_constant(array.size, is_folded=True)
    return _constant(array)


def _constant(array: np.ndarray) -> Tensor:
    trace = current_trace()
    node = Tensor("constant", (), array.shape, array.dtype, {"value": array}, trace.origin)
    if array.size > SMALL:
        return node
    return trace.known.setdefault((array.dtype, array.shape, array.tobytes()), node)


def _fold(node: Tensor) -> Tensor | None:
    if node.primitive in _NEVER_FOLDED or node.primitive not in evaluate.MEANINGS or not node.inputs:
        return None
    sources = [operand.inputs[0] if operand.primitive == "broadcast" else operand for operand in node.inputs]
    if any(source.primitive != "constant" for source in sources):
        return None
    if any(tensor.symbols() for tensor in (node, *node.inputs)):
        return None
    held, shapes = sum(source.attrs["value"].size for source in sources), [x.shape for x in node.inputs]
    if budget.cost(node, shapes) > 4 * held + budget.FOR_ONE_FOLD or not budget.can_keep(dims.estimate(node.size)):
        return None
    if node.primitive == "cast" and held > WIDENING_LIMIT and node.dtype.itemsize > sources[0].dtype.itemsize:
        return None
    repeats_rows = node.primitive == "reshape" and node.shape[-1:] == node.inputs[0].shape[-1:]
    if repeats_rows and dims.estimate(node.size) > max(held, WIDENING_LIMIT):
        return None  # such as the scales of blocks of narrow weights
    operands = [np.broadcast_to(s.attrs["value"], t.shape) for s, t in zip(sources, node.inputs, strict=True)]  # type: ignore[arg-type]
    try:
        result = evaluate.compute(node, operands)
    except InvalidArgument:
        return None  # a bad index is an error only if this part of the model runs
    return _constant(result) if np.may_share_memory(result, operands[0]) else folded(result)


def uniform(tensor: Tensor) -> Any | None:
    """The one number that every element of `tensor` is known to be, or None."""
    while tensor.primitive in ("broadcast", "slice", *primitives.VIEWS):
        tensor = tensor.inputs[0]
    if tensor.primitive != "constant" or not tensor.attrs["value"].size:
        return None
    value = tensor.attrs["value"]
    first = value.flat[0]
    if value.size > 1:
        bits = value.view(f"V{value.dtype.itemsize}")
        if (bits.flat[:8] != bits.flat[0]).any() or (bits != bits.flat[0]).any():
            return None
    return first


def rewrite(graph: Graph, rule: Callable[[Tensor, list[Tensor]], Tensor | None]) -> Graph:
    """Rebuild `graph`. `rule` gets each old node with its new operands, and returns a replacement or None."""
    new: dict[Tensor, Tensor] = {}
    with Trace() as trace:
        for node in graph.nodes():
            operands, trace.origin = [new[operand] for operand in node.inputs], node.origin
            replacement = rule(node, operands) if operands else node
            new[node] = remake(node, operands) if replacement is None else replacement
    outputs = [new[output] for output in graph.outputs]
    binds = {symbol: new[source] for symbol, source in graph.binds.items()}
    return Graph(graph.inputs, outputs, [*graph.guards, *trace.guards.values()], binds)
