"""Activation functions."""

import math
from collections.abc import Callable

from onnxjit import ir
from onnxjit.ir import Tensor, dtypes
from onnxjit.ops.arguments import check_option, require_that
from onnxjit.ops.arithmetic import exp, expm1, in_floats, log1p, log_sum_of_shifted, tanh
from onnxjit.ops.randomness import unit_noise
from onnxjit.ops.reductions import extreme_position
from onnxjit.ops.registry import operator
from onnxjit.ops.shapes import flatten


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    return ir.maximum(x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    """x, times alpha where it is negative."""
    return ir.where(x < 0, alpha * x, x)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """x, times slope where it is negative."""
    return ir.where(x < 0, slope * x, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x where it exceeds alpha, and 0 elsewhere."""
    return ir.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x, or alpha * (exp(x) - 1) where it is negative."""
    return ir.where(x < 0, alpha * expm1(x), x)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    """gamma * elu(x)."""
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """max(0, x) + min(0, alpha * (exp(x / alpha) - 1))."""
    return ir.where(x < 0, alpha * expm1(x / alpha), x)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return ir.apply("logistic", x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """max(0, min(1, alpha * x + beta))."""
    return ir.clamp(alpha * x + beta, 0, 1)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x * sigmoid(alpha * x)."""
    return x * sigmoid(alpha * x)


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    """x * max(0, min(1, x / 6 + 1 / 2))."""
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or its "tanh" approximation."""
    check_option("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return 0.5 * x * (1 + ir.apply("erf", x * math.sqrt(0.5)))
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    slope = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * (slope + 0.044715 * slope * (x * x)))


@operator("SwiGLU")
def swiglu(a: Tensor, b: Tensor, *, alpha: float = 1.0) -> Tensor:
    """swish(a) * b, for inputs of one shape."""
    return swish(a, alpha=alpha) * ir.conform(b, a.shape, "B")


@operator("GeGLU")
def geglu(a: Tensor, b: Tensor, *, approximate: str = "none") -> Tensor:
    """gelu(a) * b, for inputs of one shape."""
    return gelu(a, approximate=approximate) * ir.conform(b, a.shape, "B")


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    # Both relu and abs would have no slope at 0.
    return ir.where(x > 0, x, 0) + log1p(exp(ir.where(x > 0, -x, x)))


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return x / (1 + abs(x))


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""
    return x * tanh(softplus(x))


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    """0 within lambd of zero, and elsewhere x moved towards zero by bias."""
    return in_floats(lambda v: ir.where(v < -lambd, v + bias, ir.where(v > lambd, v - bias, 0)), x)


@operator("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """x kept between two scalars, which default to the finite limits of its type. `max` wins if they cross."""
    low, high = (None if bound is None else ir.reshape(bound, ()) for bound in (min, max))
    if dtypes.is_float(x.dtype):
        lowest, highest = dtypes.limits(x.dtype)
        return ir.clamp(x, lowest if low is None else low, highest if high is None else high)
    x = x if low is None else ir.maximum(x, low)
    return x if high is None else ir.minimum(x, high)


@operator("Clip", until=10)
def _clip_by_attributes(x: Tensor, *, min: float | None = None, max: float | None = None) -> Tensor:
    return clip(x, *(None if bound is None else ir.constant(bound, x.dtype) for bound in (min, max)))


@operator("Softmax")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis."""
    return ir.softmax(x, axis)


@operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """log(softmax(x)), without underflow."""
    shifted = x - ir.reduce("max", x, [axis])
    return shifted - log_sum_of_shifted(shifted, [axis])


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """1 at the first largest element along an axis, and 0 elsewhere."""
    axis = ir.axis_of(axis, x.rank)
    return ir.cast(ir.equal(ir.coordinates(x.shape)[axis], extreme_position("max", x, axis)), x.dtype)


def _register_flattening(name: str, function: Callable[..., Tensor]) -> None:
    """Up to opset 12 these work on all the axes from `axis` on, taken as one."""

    @operator(name, until=12)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        if ir.axis_of(axis, x.rank) == x.rank - 1:
            return function(x)
        return ir.reshape(function(flatten(x, axis=axis)), x.shape)


_register_flattening("Softmax", softmax)
_register_flattening("LogSoftmax", log_softmax)
_register_flattening("Hardmax", hardmax)


@operator("Dropout", widen=False)
def dropout(
    data: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    """In training, zero each element with probability `ratio` and scale up the rest: (result, which were kept)."""
    if training_mode is None or ir.uniform(training_mode) == 0:
        return data, ir.full(data.shape, True, dtypes.BOOL)
    x = ir.widen(data)
    chance = ir.constant(0.5, x.dtype) if ratio is None else ir.cast(ir.reshape(ratio, ()), x.dtype)
    require_that((chance >= 0) & (chance < 1), "ratio must be at least 0 and below 1")
    chance = ir.where(ir.reshape(training_mode, ()), chance, 0)
    kept = unit_noise(x.shape, x.dtype, seed) >= chance
    return ir.store_as(ir.where(kept, x / (1 - chance), 0), data.dtype), kept


@operator("Dropout", until=11, widen=False)
def _dropout_at_inference(data: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return dropout(data)


@operator("Dropout", until=9, widen=False)
def _dropout_with_numeric_mask(data: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return data, ir.full(data.shape, 1, data.dtype)
