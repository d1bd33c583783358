"""What every back end says about the operands of its kernels."""

import numpy as np

from onnxjit import ir
from onnxjit.ir import Tensor, dtypes, primitives
from onnxjit.ir.build import make, remake


def stored(x: Tensor) -> Tensor:
    """`x`, in a dense buffer."""
    return x if x.primitive == "constant" else make("stored", [x], x.shape, x.dtype)


def reshaped(x: Tensor, *shape: ir.Dim) -> Tensor:
    """A reshape that is known to fit."""
    return make("reshape", [x], shape, x.dtype)


def with_views_inside(x: Tensor) -> Tensor:
    """A view of an elementwise node, as that node on views of its operands."""
    if x.primitive not in (*primitives.VIEWS, "slice"):
        return x
    source = with_views_inside(x.inputs[0])
    if source.primitive not in primitives.ELEMENTWISE:
        return x
    return remake(source, [make(x.primitive, [y], x.shape, y.dtype, **x.attrs) for y in source.inputs], x.shape)


def weight_value(x: Tensor) -> np.ndarray | None:
    """The elements of a float constant, in the narrower type if it is only widened as it is read."""
    is_widening = x.primitive == "cast" and dtypes.is_float(x.inputs[0].dtype)
    x = x.inputs[0] if is_widening and x.inputs[0].dtype.itemsize < x.dtype.itemsize else x
    return x.attrs["value"] if x.primitive == "constant" else None


def is_weight(x: Tensor, effort: int = 8) -> bool:
    """Whether `x` is a constant, or is computed from constants by a few steps."""
    return x.primitive == "constant" or (
        effort > 0 and bool(x.inputs) and all(is_weight(y, effort - 1) for y in x.inputs)
    )
