"""The CPU's choices: a kernel for each anchor, and which kernels run as one stage."""

from dataclasses import dataclass

from onnxjit.backends import algebra, statistics
from onnxjit.backends.cpu.kernels import window
from onnxjit.backends.cpu.kernels.tile import Tiling
from onnxjit.backends.cpu.selection import convolutions, integers, products
from onnxjit.backends.cpu.selection.panels import packed
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.operands import stored
from onnxjit.ir import Graph, Tensor, dims
from onnxjit.ir.build import remake, rewrite
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Load
from onnxjit.passes.layout import sink_views

ROUND_TRIP_CYCLES = 6  # to write a vector out and to read it back


def _cheaper(node: Tensor, operands: list[Tensor]) -> Tensor | None:
    product = integers.without_dequantizing(node, operands)
    return algebra.cheaper(node, operands) if product is None else product


@dataclass(frozen=True)
class Selector:
    target: Target
    exact: bool  # whether to forgo the rewrites that change how rounding errors and NaN spread

    def select(self, graph: Graph) -> Graph:
        if not self.exact:
            graph = rewrite(graph, _cheaper)
        # Some replacements end in a reshape, which would otherwise part them from their epilogue.
        return sink_views(rewrite(graph, self._replacement))

    def _replacement(self, node: Tensor, operands: list[Tensor]) -> Tensor | None:
        match node.primitive:
            case "matmul":
                return products.matmul(self.target, *operands)
            case "conv":
                return convolutions.conv(self.target, self.exact, node, *operands)
            case "unfold":
                return remake(node, [stored(operands[0])])
            case "window":
                return convolutions.window(self.target, operands, node.shape, **node.attrs)
            case "reduce":
                return statistics.reduce_in_steps(node.attrs["combiner"], operands[0], node.attrs["axes"])
            case "normalize":
                return statistics.normalize(node, *operands)
            case "recurrent":
                tiling = Tiling.best(self.target, node.dtype, operands[4].shape[-1])
                return remake(node, [*operands[:4], *(packed(w, tiling.panel) for w in operands[4:])], tiling=tiling)
        return None

    def can_chain(self, producer: Kernel, consumer: Kernel) -> bool:
        """A product can fill the patches of a window kernel, if it needs no packing and repeats little work."""
        if (producer.kind, consumer.kind) != ("contract", "window"):
            return False
        a, b = producer.operands
        if (
            b.shape[:-2] != (1,)
            or not isinstance(a.value, Load)
            or producer.attrs["tiling"] != consumer.attrs["tiling"]
        ):
            return False
        return window.overlap(self.target, consumer) * dims.estimate(b.shape[-2]) / 2 <= ROUND_TRIP_CYCLES
