"""The choices that suit any GPU. Anchors keep their own meaning, so there is little to choose."""

from dataclasses import dataclass

from onnxjit import ir
from onnxjit.backends import algebra, statistics
from onnxjit.backends.operands import is_weight, stored
from onnxjit.ir import Graph, Tensor, primitives
from onnxjit.ir.build import remake, rewrite
from onnxjit.ir.plan import Kernel
from onnxjit.passes.layout import sink_views
from onnxjit.passes.pipeline import Device


def settled(x: Tensor) -> Tensor:
    """`x` for a kernel that reads each element many times: only movement, widening and dequantising stay fused."""
    if is_weight(x):
        return x
    is_widening = x.primitive == "cast" and x.inputs[0].dtype.itemsize <= x.dtype.itemsize
    if x.primitive in primitives.MOVEMENT or is_widening:
        return remake(x, [settled(x.inputs[0]), *x.inputs[1:]])
    return stored(x) if x.primitive in primitives.ELEMENTWISE or x.primitive == "gather" else x


@dataclass(frozen=True)
class Selector:
    """A back end adjusts it by overriding `replacement`."""

    def select(self, graph: Graph) -> Graph:
        return sink_views(rewrite(graph, self.replacement))

    def replacement(self, node: Tensor, operands: list[Tensor]) -> Tensor | None:
        """What takes the place of `node`, whose operands have become `operands`. None keeps it."""
        match node.primitive:
            case "matmul" | "conv" if 0 in operands[1].shape:
                return ir.full(node.shape, 0, node.dtype)
            case "matmul" | "conv" | "window" | "unfold":
                return remake(node, [*map(settled, operands)])
            case "attention":
                return remake(node, [*map(settled, operands[:3]), *operands[3:]])
            case "recurrent":
                return remake(node, [*operands[:4], *map(settled, operands[4:])])
            case "normalize":  # what remains has its axes last, apart from those of size 1
                return statistics.normalize(node, *operands)
        return None

    def can_chain(self, producer: Kernel, consumer: Kernel) -> bool:
        return False


@dataclass(frozen=True)
class Cheapened:
    """A back end's choices, after the rewrites that change how rounding errors and NaN spread."""

    device: Device

    def select(self, graph: Graph) -> Graph:
        return self.device.select(rewrite(graph, algebra.cheaper))

    def can_chain(self, producer: Kernel, consumer: Kernel) -> bool:
        return self.device.can_chain(producer, consumer)
