"""What CUDA adds to the choices for any GPU."""

from dataclasses import dataclass

from onnxjit import ir
from onnxjit.backends.cuda.narrowing import narrow_buffers, narrow_factors
from onnxjit.backends.cuda.projections import merge_projections
from onnxjit.backends.gpu import select
from onnxjit.backends.operands import is_weight, stored
from onnxjit.ir import Graph, Tensor, dims, primitives
from onnxjit.ir.build import remake


def _is_transposed(x: Tensor) -> bool:
    """Whether its last axis may lie elsewhere in memory."""
    while x.primitive in primitives.MOVEMENT | {"cast"} and x.primitive != "transpose":
        x = x.inputs[0]
    return x.primitive == "transpose" and not is_weight(x)


def _conv(node: Tensor, x: Tensor, w: Tensor) -> Tensor:
    """Tiles load whole vectors only from channels that are adjacent, and aligned."""
    channels = dims.estimate(w.shape[-2])
    is_reread = dims.product(w.shape[:-2]) != 1 or _is_transposed(x)
    is_padded = node.attrs["groups"] == 1 and x.dtype.itemsize == 2 and is_reread
    missing = -channels % (4 if channels <= 4 else 8) if is_padded else 0
    x = ir.pad(x, [0] * x.rank, [0] * (x.rank - 1) + [missing])
    w = ir.pad(w, [0] * w.rank, [0] * (w.rank - 2) + [missing, 0])
    x = stored(x) if missing or _is_transposed(x) else select.settled(x)
    return remake(node, [x, stored(w) if _is_transposed(w) else select.settled(w)])


@dataclass(frozen=True)
class Selector(select.Selector):
    def select(self, graph: Graph) -> Graph:
        return narrow_buffers(super().select(narrow_factors(merge_projections(graph))))

    def replacement(self, node: Tensor, operands: list[Tensor]) -> Tensor | None:
        if node.primitive == "conv" and 0 not in operands[1].shape:
            return _conv(node, *operands)
        return None if node.primitive == "normalize" else super().replacement(node, operands)
