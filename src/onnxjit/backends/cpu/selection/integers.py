"""Quantised products. Small integers are multiplied four at a time as bytes, or two at a time as int16.

Both ways accumulate exactly in int32.
"""

from collections.abc import Callable

import numpy as np

from onnxjit import ir
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.operands import reshaped, with_views_inside
from onnxjit.ir import DType, Tensor, dims, dtypes, primitives
from onnxjit.ir.build import make
from onnxjit.ir.dtypes import F32, I8, I16, I32, U8

# The product of a and b, whose depths are a's last axis and b's next to last. A convolution pads a with the third.
Multiply = Callable[[Tensor, Tensor, Tensor], Tensor]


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


def _are_small(a: Tensor, b: Tensor) -> bool:
    return a.dtype == I32 and max(_magnitude(a), _magnitude(b)) <= dtypes.limits(I16)[1]


def _spread_along(x: Tensor, axes: int) -> Tensor | None:
    """What `x` repeats, if it varies along no more than its last `axes` axes."""
    while x.primitive in primitives.VIEWS and not axes:
        x = x.inputs[0]
    source = x.inputs[0] if x.primitive == "broadcast" else x
    kept = source.rank - axes
    return reshaped(source, *source.shape[kept:]) if all(extent == 1 for extent in source.shape[:kept]) else None


def _scaled(x: Tensor, axes: int) -> tuple[Tensor, Tensor] | None:
    """(integers, scale), if `x` is their product and the scale varies along no more than the last `axes` axes."""
    x = with_views_inside(x)
    if x.primitive != "mul":
        return None
    steps, scale = with_views_inside(x.inputs[0]), _spread_along(x.inputs[1], axes)
    if scale is None or steps.primitive != "cast" or steps.inputs[0].dtype != I32:
        return None
    return steps.inputs[0], scale


def without_dequantizing(node: Tensor, operands: list[Tensor]) -> Tensor | None:
    """A product of dequantised operands, as the scaled product of their integers."""
    if node.primitive not in ("matmul", "conv") or node.attrs.get("groups", 1) > 1 or node.dtype != F32:
        return None
    left, right = _scaled(operands[0], 0), _scaled(operands[1], 1)
    if left is None or right is None or not _are_small(a := left[0], b := right[0]):
        return None
    depth = b.shape[-2] if node.primitive == "matmul" else dims.product(b.shape[:-1])
    if dims.bounds(depth)[1] * _magnitude(a) * _magnitude(b) > dtypes.limits(I32)[1]:
        return None
    return ir.cast(make(node.primitive, [a, b], node.shape, I32, **node.attrs), F32) * (left[1] * right[1])


def _as_bytes(a: Tensor, dtype: DType) -> tuple[Tensor, Tensor] | None:
    """(codes, zero point) of type `dtype`, if `a` is the difference of bytes and one zero point."""
    a, zero = with_views_inside(a), None
    if a.primitive == "sub":
        a, zero = with_views_inside(a.inputs[0]), _spread_along(a.inputs[1], 0)
        if zero is None:
            return None
    if a.primitive != "cast" or (codes := a.inputs[0]).dtype not in (U8, I8):
        return None
    zero = ir.constant(0, I32) if zero is None else with_views_inside(zero)
    low, high = dtypes.limits(codes.dtype)
    if zero.primitive == "cast" and zero.inputs[0].dtype == codes.dtype:
        zero = zero.inputs[0]
    elif zero.primitive == "constant" and low <= zero.attrs["value"] <= high:
        zero = ir.cast(zero, codes.dtype)
    else:
        return None
    if codes.dtype == dtype:
        return codes, zero
    return ir.cast(ir.cast(codes, U8) ^ 128, dtype), ir.cast(ir.cast(zero, U8) ^ 128, dtype)  # both move by 128


def _padded(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """With a depth that fills whole lanes."""
    extra = dims.round_up(a.shape[-1], I32.itemsize // a.dtype.itemsize) - a.shape[-1]
    return ir.pad(a, [0] * a.rank, [*[0] * (a.rank - 1), extra]), ir.pad(
        b, [0] * b.rank, [*[0] * (b.rank - 2), extra, 0]
    )


def _in_bytes(target: Target, a: Tensor, weights: np.ndarray, multiply: Multiply) -> Tensor | None:
    """(codes - zero) @ (signed + offset), where each column's offset brings its weights within range."""
    if target.byte_weights is None:
        return None
    least, most = target.byte_weights
    found, depth = _as_bytes(a, target.dot_operand), tuple(range(weights.ndim - 1))
    low, high = weights.min(depth, initial=0), weights.max(depth, initial=0)
    if found is None or (high - low).max(initial=0) > most - least:
        return None
    (codes, zero), offsets = found, np.maximum(high - most, 0) + np.minimum(low - least, 0)
    if offsets.any() and not target.dot_product:
        return None  # the second product would take back much of the gain
    result = multiply(*_padded(codes, ir.constant(weights - offsets)), zero)
    if offsets.any():
        ones = ir.constant(np.ones((*weights.shape[:-1], 1), I32))
        result = result + multiply(*_padded(codes, ones), zero) * ir.constant(offsets)
    return result if ir.uniform(zero) == 0 else result - ir.cast(zero, I32) * ir.constant(weights.sum(depth, I32))


def product(target: Target, a: Tensor, b: Tensor, multiply: Multiply, is_one_matrix: bool) -> Tensor:
    """`multiply` on the narrowest operands that hold a and b. `is_one_matrix` if all of b meets every row."""
    if _are_small(a, b):
        if (weights := ir.known_value(b)) is not None:
            if is_one_matrix and (result := _in_bytes(target, a, weights, multiply)) is not None:
                return result
            b = ir.constant(weights)
        a, b = _padded(ir.cast(a, I16), b)
    return multiply(a, b, ir.constant(0, a.dtype))


def interleaved(b: Tensor, left: DType) -> Tensor:
    """[..., depth / n, columns], where each element holds the n steps of depth that a lane of `left` does.

    Pairs of weights that fit int8 are kept as that.
    """
    *outer, depth, columns = b.shape
    count = I32.itemsize // left.itemsize
    steps = ir.reshape(b, [*outer, depth // count, count, columns])
    if steps.primitive != "constant":
        return steps[..., 0, :] & 0xFFFF | steps[..., 1, :] << 16
    weights = np.moveaxis(steps.attrs["value"], -2, -1)
    narrow = I8 if np.array_equal(weights, weights.astype(I8)) else I16
    return ir.constant(weights.astype(narrow, order="C").view(f"i{count * narrow.itemsize}")[..., 0])
