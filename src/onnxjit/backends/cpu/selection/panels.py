"""Packing the right operand of a product into panels."""

import ml_dtypes
import numpy as np

from onnxjit import ir
from onnxjit.backends.operands import is_weight, reshaped, stored, with_views_inside
from onnxjit.ir import Tensor, dims, dtypes, primitives
from onnxjit.ir.build import make, remake
from onnxjit.ir.dtypes import I32


def in_panels(b: Tensor, panel: int) -> Tensor:
    """`b`, [..., rows, columns], laid out as [..., panels, rows, panel]. A kernel does it unless `b` is constant."""
    *outer, rows, columns = b.shape
    blocks = ir.pad(b, [0] * b.rank, [*[0] * (b.rank - 1), -columns % panel])
    blocks = ir.move_axis(reshaped(blocks, *outer, rows, dims.ceil_div(columns, panel), panel), -2, -3)
    return make("blocked", [stored(blocks)], b.shape, b.dtype)


def _from_words(codes: np.ndarray, panel: int) -> Tensor:
    """Integers of under a byte, as int32 values that are taken from words of several consecutive rows."""
    bits, (rows, columns) = ml_dtypes.iinfo(codes.dtype).bits, codes.shape
    count = 32 // bits
    words = np.zeros((-(-rows // count), columns), np.uint32)
    for row in range(count):
        part = codes[row::count].view(np.uint8) & ((1 << bits) - 1)
        words[: len(part)] |= part.astype(np.uint32) << (row * bits)

    def spread(x: Tensor) -> Tensor:
        whole = ir.broadcast_to(x, (len(words), count, columns))
        return ir.narrow(reshaped(whole, len(words) * count, columns), 0, 0, rows)

    word = spread(in_panels(ir.constant(words.view(I32)), panel)[:, None])
    shifts = np.arange(0, 32, bits, dtype=I32)[:, None]
    if dtypes.is_signed(codes.dtype):
        return word << spread(ir.constant(32 - bits - shifts)) >> (32 - bits)
    return word >> spread(ir.constant(shifts)) & ((1 << bits) - 1)


def _is_under_a_byte(x: Tensor) -> bool:
    return x.primitive == "constant" and dtypes.is_integer(x.dtype) and dtypes.is_storage(x.dtype)


def packed(b: Tensor, panel: int, effort: int = 8) -> Tensor:
    """`b`, with each constant behind it `in_panels`. Work such as dequantising stays a prologue."""
    if b.primitive == "constant":
        rows = reshaped(b, dims.product(b.shape[:-1]), b.shape[-1])
        # Scales that have an axis of their own for their block would otherwise lie one row to a panel.
        return reshaped(in_panels(rows, panel), *b.shape) if b.shape[-2] == 1 else in_panels(b, panel)
    if not effort or not is_weight(b):
        return b
    b = with_views_inside(b)
    source, columns = b.inputs[0], b.shape[-1]
    if b.primitive == "cast" and _is_under_a_byte(source) and 0 not in b.shape:
        values = _from_words(source.attrs["value"].reshape(-1, ir.static_dim(columns)), panel)
        return ir.cast(reshaped(values, *b.shape), b.dtype)
    if b.primitive in ("reshape", "broadcast", "slice") and source.rank > 1 and source.shape[-1] == columns:
        return remake(b, [packed(source, panel, effort - 1)])
    if b.primitive in primitives.ELEMENTWISE:
        return remake(b, [packed(operand, panel, effort - 1) for operand in b.inputs])
    return b


def packed_once(w: Tensor, panel: int) -> Tensor:
    """Like `packed`, but fed filters get a kernel of their own, since every block of an image reads them."""
    if is_weight(w):
        return packed(w, panel)
    return in_panels(w if w.shape[-1] % panel == 0 else stored(w), panel)  # a copy cannot both pad and transpose fast
