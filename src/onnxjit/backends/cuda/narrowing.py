"""Float16 and bfloat16 where they count: as the operands of products, and in memory.

Operators compute those types in float32, and the passes drop the rounding between two operators. That suits a CPU,
but tensor cores take narrow operands, so some of the roundings are put back here. None is added that the model
did not have, except inside attention.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from onnxjit import ir
from onnxjit.backends.cuda.source import NARROW
from onnxjit.ir import DType, Graph, Tensor, primitives
from onnxjit.ir.build import make, remake, rewrite
from onnxjit.ir.dtypes import F32

FACTORS = {"matmul": 2, "conv": 2, "attention": 3}  # how many of each product's operands are multiplied
_COPYING = primitives.MOVEMENT | {"concat"}


def _is_widening(x: Tensor) -> bool:
    return x.primitive == "cast" and x.dtype == F32 and x.inputs[0].dtype in NARROW


def _sources(x: Tensor) -> Iterator[Tensor]:
    """The nodes whose elements `x` rearranges."""
    seen, pending = {x}, [x]
    while pending:
        if (node := pending.pop()).primitive in _COPYING:
            pending += [operand for operand in dict.fromkeys(node.inputs) if operand not in seen]
            seen.update(node.inputs)
        else:
            yield node


def _fits(x: Tensor, dtype: DType) -> bool:
    with np.errstate(all="ignore"):
        return x.primitive == "constant" and np.array_equal(x.attrs["value"].astype(dtype), x.attrs["value"], True)


def _model_types(nodes: Sequence[Tensor]) -> dict[Tensor, DType]:
    """The float32 nodes that the model holds in a narrow type: made from it alone, and returned to it later."""
    made_from: dict[Tensor, frozenset[DType]] = {}
    for node in (node for node in nodes if node.dtype == F32):
        if node.primitive in ("input", "result") or (
            node.primitive == "cast" and node.inputs[0].dtype.kind not in "biu"
        ):
            made_from[node] = frozenset([node.inputs[0].dtype if _is_widening(node) else F32])
        else:
            made_from[node] = frozenset().union(*(made_from.get(operand, ()) for operand in node.inputs))
    returned_to: dict[Tensor, DType] = {}
    for node in reversed(nodes):
        dtype = node.dtype if node.attrs.get("optional") and node.dtype in NARROW else returned_to.get(node)
        if dtype is not None:
            returned_to.update((operand, dtype) for operand in node.inputs if operand.dtype == F32)
    return {node: dtype for node, dtype in returned_to.items() if made_from[node] == {dtype}}


class _Narrowing:
    def __init__(self, graph: Graph) -> None:
        users = graph.users()
        self.model_types = _model_types(list(users))
        self.rounded: dict[Tensor, DType] = {}
        self.products: dict[Tensor, DType] = {}
        self.narrow: dict[Tensor, Tensor] = {}  # for an old float32 node, the new one that holds the same numbers
        for node in (node for node in users if node.dtype == F32):
            if node.primitive in FACTORS:
                if (dtype := self._round(node, node.inputs[: FACTORS[node.primitive]])) is not None:
                    self.products[node] = dtype
            elif node.primitive in ("normalize", "window") or (
                node.primitive == "reduce" and len(users[node.inputs[0]]) > 1
            ):
                self._round(node, node.inputs)  # the operand is stored, and now takes half the memory

    def _round(self, reader: Tensor, operands: Sequence[Tensor]) -> DType | None:
        """Arrange for all of `operands` to exist in one narrow type, if they may."""
        sources = [source for operand in operands for source in _sources(operand)]
        computed = [x for x in sources if x.primitive != "constant" and not _is_widening(x)]
        if reader.primitive != "attention" and any(x.origin == reader.origin for x in computed):
            return None
        types = {x.inputs[0].dtype for x in sources if _is_widening(x)} | {
            self.model_types.get(x, F32) for x in computed
        }
        if len(types) != 1 or (dtype := types.pop()) == F32:
            return None
        if not all(_fits(x, dtype) for x in sources if x.primitive == "constant"):
            return None
        self.rounded.update(dict.fromkeys(computed, dtype))
        return dtype

    def _as(self, dtype: DType, x: Tensor) -> Tensor | None:
        if x in self.narrow:
            return self.narrow[x] if self.narrow[x].dtype == dtype else None
        if x.primitive in _COPYING:
            parts = [part for operand in x.inputs if (part := self._as(dtype, operand)) is not None]
            return make(x.primitive, parts, x.shape, dtype, **x.attrs) if len(parts) == len(x.inputs) else None
        return ir.constant(x.attrs["value"], dtype) if _fits(x, dtype) else None

    def rule(self, node: Tensor, operands: list[Tensor]) -> Tensor:
        for number, old in enumerate(node.inputs):
            if node in self.products and number < FACTORS[node.primitive]:
                factor = self._as(self.products[node], old)
                assert factor is not None
                operands[number] = factor
            elif old in self.narrow:  # a widening that readers shared would be stored
                operands[number] = make("cast", [self.narrow[old]], old.shape, F32, reader=node.serial)
        result = remake(node, operands)
        if node in self.rounded:
            self.narrow[node] = ir.cast(result, self.rounded[node])
        elif _is_widening(node):
            self.narrow[node] = operands[0]
        elif node.primitive in _COPYING and node.inputs[0] in self.narrow:
            moved = self._as(self.narrow[node.inputs[0]].dtype, node)
            self.narrow |= {} if moved is None else {node: moved}
        return result


def narrow(graph: Graph) -> Graph:
    """Products in the result may have narrow factors, and are still float32 themselves."""
    return rewrite(graph, _Narrowing(graph).rule)
