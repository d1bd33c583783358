"""Quantised products. Small integers are multiplied two at a time as int16, which accumulates exactly in int32."""

import numpy as np

from onnxjit import ir
from onnxjit.ir import Tensor, dims, dtypes, primitives
from onnxjit.ir.dtypes import I8, I16, I32

_LIMIT = 2**15 - 1


def _magnitude(x: Tensor, effort: int = 12) -> int:
    """A bound on the absolute values in an integer tensor."""
    if x.dtype.itemsize == 1 or not effort:
        return max(map(abs, dtypes.limits(x.dtype)))
    if x.primitive == "constant":
        return max(-int(x.attrs["value"].min(initial=0)), int(x.attrs["value"].max(initial=0)))
    is_exact = x.primitive in ("add", "sub", "cast", *primitives.MOVEMENT) and not dtypes.is_float(x.inputs[0].dtype)
    if is_exact and dtypes.is_signed(x.dtype):
        return sum(_magnitude(operand, effort - 1) for operand in x.inputs)
    return _magnitude(x, 0)


def narrowed(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """If both operands are small integers: `a` as int16, and the depth (a's last axis, b's next to last) even."""
    if a.dtype != I32 or max(_magnitude(a), _magnitude(b)) > _LIMIT:
        return a, b
    extra = dims.round_up(a.shape[-1], 2) - a.shape[-1]
    if (weights := ir.known_value(b)) is not None:
        b = ir.constant(weights)
    a = ir.pad(ir.cast(a, I16), [0] * a.rank, [*[0] * (a.rank - 1), extra])
    return a, ir.pad(b, [0] * b.rank, [*[0] * (b.rank - 2), extra, 0])


def paired(b: Tensor) -> Tensor:
    """[..., depth / 2, columns], with two int16 in each element, or two int8 if weights fit them."""
    *outer, depth, columns = b.shape
    pairs = ir.reshape(b, [*outer, depth // 2, 2, columns])
    if pairs.primitive != "constant":
        return pairs[..., 0, :] & 0xFFFF | pairs[..., 1, :] << 16
    weights = np.moveaxis(pairs.attrs["value"], -2, -1)
    narrow, both = (I8, I16) if np.array_equal(weights, weights.astype(I8)) else (I16, I32)
    return ir.constant(weights.astype(narrow, order="C").view(both)[..., 0])
