"""The CPU's choices: a kernel for each anchor, and which kernels run as one stage."""

from dataclasses import dataclass

from onnxjit.backends import algebra, statistics
from onnxjit.backends.cpu.kernels import window
from onnxjit.backends.cpu.kernels.tile import Tiling
from onnxjit.backends.cpu.selection import convolutions, integers, products
from onnxjit.backends.cpu.selection.panels import packed
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.operands import stored
from onnxjit.ir import Graph, Tensor, dims, primitives
from onnxjit.ir.build import remake, rewrite
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Load
from onnxjit.passes.layout import sink_views

ROUND_TRIP_CYCLES = 6  # to write a vector out and to read it back
UNCHAINED_DEPTH = 192  # from here on, reading a patch's rows again for each panel costs more than that


def _cheaper(node: Tensor, operands: list[Tensor]) -> Tensor | None:
    product = integers.without_dequantizing(node, operands)
    return algebra.cheaper(node, operands) if product is None else product


def _gathers_rows(node: Tensor, effort: int = 8) -> bool:
    """Whether `node` is elementwise work on a gather that takes whole rows, about as many as there are or more."""
    if node.primitive != "gather":
        is_open = effort > 0 and node.primitive in primitives.ELEMENTWISE
        return is_open and any(_gathers_rows(operand, effort - 1) for operand in node.inputs)
    x, last = node.inputs[0], node.inputs[-1]
    is_by_rows = last.primitive == "broadcast" and last.inputs[0].size == x.shape[-1] == node.shape[-1]
    return is_by_rows and 2 * dims.estimate(node.size) >= dims.estimate(x.size)


def _changes_last_axis(x: Tensor) -> bool:
    return x.primitive == "transpose" and x.attrs["order"][-1] != x.rank - 1 and dims.estimate(x.shape[-1]) >= 8


@dataclass(frozen=True)
class Selector:
    target: Target
    exact: bool  # whether to forgo the rewrites that change how rounding errors and NaN spread

    def select(self, graph: Graph) -> Graph:
        if not self.exact:
            graph = rewrite(algebra.pool_first(graph), _cheaper)
        # Some replacements end in a reshape, which would otherwise part them from their epilogue.
        return sink_views(rewrite(graph, self._replacement))

    def _replacement(self, node: Tensor, operands: list[Tensor]) -> Tensor | None:
        match node.primitive:
            case "matmul":
                return products.matmul(self.target, *operands)
            case "conv":
                return convolutions.conv(self.target, self.exact, node, *operands)
            # Rows are gathered as vectors only if they lie whole in memory, both before and after.
            case "gather" if _changes_last_axis(operands[0]) and _gathers_rows(node):
                return remake(node, [stored(operands[0]), *operands[1:]])
            case "transpose" if _changes_last_axis(node) and _gathers_rows(operands[0]):
                return remake(node, [stored(operands[0])])
            case "unfold":
                return remake(node, [stored(operands[0])])
            case "window" if len(operands) == 1:
                return convolutions.pool(self.target, node, *operands)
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
        depth = dims.estimate(b.shape[-2])
        return depth < UNCHAINED_DEPTH and window.overlap(self.target, consumer) * depth / 2 <= ROUND_TRIP_CYCLES
