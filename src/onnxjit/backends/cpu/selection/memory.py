"""Saying how operands lie in memory."""

from onnxjit import ir
from onnxjit.ir import Tensor, dims, primitives
from onnxjit.ir.build import make, remake


def stored(x: Tensor) -> Tensor:
    """`x`, in a dense buffer."""
    return make("stored", [x], x.shape, x.dtype)


def reshaped(x: Tensor, *shape: ir.Dim) -> Tensor:
    """A reshape that is known to fit."""
    return make("reshape", [x], shape, x.dtype)


def packed(b: Tensor, panel: int, effort: int = 8) -> Tensor:
    """`b`, [..., rows, columns], with each constant behind it laid out as [..., panels, rows, panel]."""
    if b.primitive == "constant":
        *outer, rows, columns = b.shape
        blocks = ir.pad(b, [0] * b.rank, [*[0] * (b.rank - 1), -columns % panel])
        blocks = ir.move_axis(reshaped(blocks, *outer, rows, dims.ceil_div(columns, panel), panel), -2, -3)
        return make("blocked", [blocks], b.shape, b.dtype)
    if b.primitive in primitives.ELEMENTWISE and effort:  # such as dequantising, which stays a prologue
        return remake(b, [packed(operand, panel, effort - 1) for operand in b.inputs])
    return b
