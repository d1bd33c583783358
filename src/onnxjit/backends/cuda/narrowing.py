"""Float16 and bfloat16 where they count: as the operands of products, and in memory.

Operators compute those types in float32, and the passes drop the rounding between two operators. That suits a CPU,
but tensor cores take narrow operands and a GPU waits for memory, so some of the roundings are put back here. None is
added that the model did not have, except inside attention.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from onnxjit import ir
from onnxjit.backends.cuda.source import NARROW
from onnxjit.backends.operands import stored
from onnxjit.ir import DType, Graph, Tensor, primitives
from onnxjit.ir.build import make, remake, rewrite
from onnxjit.ir.dtypes import F32
from onnxjit.passes.fuse import fuse

FACTORS = {"matmul": 2, "conv": 2, "attention": 3}  # how many of each product's operands are multiplied
LONGEST_EPILOGUE = 16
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


def _is_in_memory(x: Tensor, buffers: set[Tensor]) -> bool:
    while x not in buffers and (x.primitive in primitives.VIEWS or x.primitive == "stored" or _is_widening(x)):
        x = x.inputs[0]
    return x in buffers or x.primitive == "broadcast" or not x.inputs


def _fits(x: Tensor, dtype: DType) -> bool:
    with np.errstate(all="ignore"):
        return x.primitive == "constant" and np.array_equal(x.attrs["value"].astype(dtype), x.attrs["value"], True)


def model_types(nodes: Sequence[Tensor]) -> dict[Tensor, DType]:
    """The float32 nodes that the model holds in a narrow type: made from it alone, and returned to it later."""
    made_from: dict[Tensor, frozenset[DType]] = {}
    for node in (node for node in nodes if node.dtype == F32):
        if node.primitive in ("input", "result") or (
            node.primitive == "cast" and node.inputs[0].dtype.kind not in "biu"
        ):
            made_from[node] = frozenset([node.inputs[0].dtype if _is_widening(node) else F32])
        else:
            origins = ([x.dtype] if x.dtype in NARROW else made_from.get(x, ()) for x in node.inputs)
            made_from[node] = frozenset().union(*origins)
    returned_to: dict[Tensor, DType] = {}
    for node in reversed(nodes):
        is_rounding = node.dtype in NARROW and (node.attrs.get("optional") or node.attrs.get("restored"))
        dtype = node.dtype if is_rounding else returned_to.get(node)
        if dtype is not None:
            returned_to.update((operand, dtype) for operand in node.inputs if operand.dtype == F32)
    return {node: dtype for node, dtype in returned_to.items() if made_from[node] == {dtype}}


class _Narrowing:
    """A rewrite that makes the chosen roundings."""

    def __init__(self, graph: Graph) -> None:
        self.users = graph.users()
        self.model_types = model_types(list(self.users))
        self.rounded: dict[Tensor, DType] = {}
        self.stored: set[Tensor] = set()  # those of the rounded that must have a buffer
        self.products: dict[Tensor, DType] = {}
        self.narrow: dict[Tensor, Tensor] = {}  # for an old float32 node, the new one that holds the same numbers

    def choose_factors(self) -> None:
        for node in (node for node in self.users if node.dtype == F32):
            if node.primitive in FACTORS:
                if (dtype := self._round(node, node.inputs[: FACTORS[node.primitive]])) is not None:
                    self.products[node] = dtype
            elif node.primitive == "window":
                self._round(node, node.inputs)

    def choose_buffers(self, buffers: set[Tensor]) -> None:
        """In place of each float32 buffer, store the furthest operator's result that its kernel can reach."""
        for node in (node for node in self.users if node in buffers and node in self.model_types):
            results = [x for x in self._epilogue(node, buffers) if x in self.model_types and self._ends_operator(x)]
            if results:
                self.rounded[results[-1]] = self.model_types[results[-1]]
                self.stored.add(results[-1])

    def _epilogue(self, node: Tensor, buffers: set[Tensor]) -> Iterator[Tensor]:
        """`node`, and the chain of elementwise nodes that need only it and what is in memory."""
        for _ in range(LONGEST_EPILOGUE):
            yield node
            user, *others = self.users[node]
            if others or user is None or user.primitive not in primitives.ELEMENTWISE or user in buffers:
                return
            if not all(x is node or _is_in_memory(x, buffers) for x in user.inputs):
                return
            node = user

    def _ends_operator(self, node: Tensor) -> bool:
        """A step inside an operator, which others may share, can be past the narrow type's range."""
        readers = [user for user in self.users[node] if user is not None]
        for reader in readers:  # it grows, as views pass `node` on to their own users
            if reader.primitive in _COPYING:
                readers += [user for user in self.users[reader] if user is not None and user not in readers]
        return all(x.origin != node.origin for x in readers if x.primitive not in _COPYING)

    def _rounding(self, old: Tensor, new: Tensor) -> Tensor:
        narrow = make("cast", [new], new.shape, self.rounded[old], restored=True)
        return stored(narrow) if old in self.stored else narrow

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
            self.narrow[node] = self._rounding(node, result)
        elif _is_widening(node):
            self.narrow[node] = operands[0]
        elif node.primitive in _COPYING and node.inputs[0] in self.narrow:
            moved = self._as(self.narrow[node.inputs[0]].dtype, node)
            self.narrow |= {} if moved is None else {node: moved}
        return result


def narrow_factors(graph: Graph) -> Graph:
    """Products in the result may have narrow factors, and are still float32 themselves."""
    narrowing = _Narrowing(graph)
    narrowing.choose_factors()
    return rewrite(graph, narrowing.rule)


def narrow_buffers(graph: Graph) -> Graph:
    """For a graph that is ready to be fused."""
    narrowing = _Narrowing(graph)
    if not narrowing.model_types:
        return graph
    narrowing.choose_buffers(fuse(graph).stored)
    return rewrite(graph, narrowing.rule)
