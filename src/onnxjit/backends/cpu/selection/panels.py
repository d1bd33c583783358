"""Packing the right operand of a product into panels."""

from onnxjit import ir
from onnxjit.backends.operands import is_weight, reshaped, stored
from onnxjit.ir import Tensor, dims, primitives
from onnxjit.ir.build import make, remake


def in_panels(b: Tensor, panel: int) -> Tensor:
    """`b`, [..., rows, columns], laid out as [..., panels, rows, panel]. A kernel does it unless `b` is constant."""
    *outer, rows, columns = b.shape
    blocks = ir.pad(b, [0] * b.rank, [*[0] * (b.rank - 1), -columns % panel])
    blocks = ir.move_axis(reshaped(blocks, *outer, rows, dims.ceil_div(columns, panel), panel), -2, -3)
    return make("blocked", [stored(blocks)], b.shape, b.dtype)


def packed(b: Tensor, panel: int, effort: int = 8) -> Tensor:
    """`b`, with each constant behind it `in_panels`."""
    if b.primitive == "constant":
        return in_panels(b, panel)
    if b.primitive in primitives.ELEMENTWISE and effort:  # such as dequantising, which stays a prologue
        return remake(b, [packed(operand, panel, effort - 1) for operand in b.inputs])
    return b


def packed_once(w: Tensor, panel: int) -> Tensor:
    """Like `packed`, but fed filters get a kernel of their own, since every block of an image reads them."""
    if is_weight(w):
        return packed(w, panel)
    return in_panels(w if w.shape[-1] % panel == 0 else stored(w), panel)  # a copy cannot both pad and transpose fast
