"""Attention's queries, keys and values from one product, which takes one launch and fills more of the device."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxjit import ir
from onnxjit.backends.cuda.narrowing import model_types
from onnxjit.backends.operands import weight_value
from onnxjit.ir import Graph, Tensor, primitives
from onnxjit.ir.build import folded, rewrite

Users = Mapping[Tensor, Sequence[Tensor | None]]


class _Projection(NamedTuple):
    """result = (x @ weights + bias) * scale"""

    result: Tensor
    product: Tensor
    weights: np.ndarray
    bias: np.ndarray
    scale: np.ndarray


def _row(x: Tensor) -> np.ndarray | None:
    """The constant that each row of `x` equals."""
    value, width = weight_value(x.inputs[0] if x.primitive == "broadcast" else x), x.shape[-1]
    if value is None or not isinstance(width, int) or value.size != value.shape[-1]:
        return None
    return np.broadcast_to(value.ravel().astype(x.dtype), width)


def _projection(x: Tensor, users: Users) -> _Projection | None:
    while x.primitive in primitives.VIEWS:
        x = x.inputs[0]
    result, rows = x, dict[str, np.ndarray]()
    for primitive in ("mul", "add") if x.rank else ():
        for rest, other in (x.inputs, x.inputs[::-1]) if x.primitive == primitive else ():
            if len(users[rest]) == 1 and (row := _row(other)) is not None:
                x, rows[primitive] = rest, row
                break
    if x.primitive != "matmul" or (weights := weight_value(x.inputs[1])) is None or weights.ndim != 2:
        return None
    ones = np.ones(weights.shape[1], x.dtype)
    return _Projection(result, x, weights, rows.get("add", -0.0 * ones), rows.get("mul", ones))


def _groups(graph: Graph) -> dict[Tensor, list[_Projection]]:
    """For each projection's result, all those that are computed with it."""
    users, found = graph.users(), dict[Tensor, list[_Projection]]()
    narrow = model_types(list(users))  # a merged result is rounded as a whole
    for node in (node for node in users if node.primitive == "attention"):
        siblings = defaultdict[object, dict[Tensor, _Projection]](dict)
        for x in filter(None, (_projection(operand, users) for operand in node.inputs[:3])):
            if x.result not in found:
                siblings[x.product.inputs[0], x.weights.dtype, narrow.get(x.result)][x.result] = x
        found |= {result: [*group.values()] for group in siblings.values() if len(group) > 1 for result in group}
    return found


def merge_projections(graph: Graph) -> Graph:
    groups, new, merged = _groups(graph), dict[Tensor, Tensor](), dict[Tensor, Tensor]()

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor | None:
        new.update(zip(node.inputs, operands, strict=True))
        if node not in groups:
            return None
        if node not in merged:
            results, products, *parts = zip(*groups[node], strict=True)
            weights, bias, scale = (folded(np.concatenate(part, -1)) for part in parts)
            whole = (new[products[0].inputs[0]] @ ir.cast(weights, node.dtype) + bias) * scale
            start: ir.Dim = 0
            for result in results:
                merged[result] = ir.narrow(whole, -1, start, result.shape[-1])
                start += result.shape[-1]
        return merged[node]

    return rewrite(graph, rule) if groups else graph
