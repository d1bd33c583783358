"""Elementwise mathematics."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from onnxjit import ir
from onnxjit.ir import Tensor, dtypes
from onnxjit.ops.arguments import check_option
from onnxjit.ops.registry import operator


def in_floats(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A real function of `x`. Integers go through float64 and are truncated."""
    return ir.cast(function(ir.cast(x, dtypes.F64)), x.dtype) if dtypes.is_integer(x.dtype) else function(x)


def _real_function(name: str, summary: str) -> Callable[[Tensor], Tensor]:
    """The operator that is just the primitive of the same name."""

    def function(x: Tensor) -> Tensor:
        return in_floats(functools.partial(ir.apply, name.lower()), x)

    function.__name__ = function.__qualname__ = name.lower()
    function.__doc__ = summary
    return operator(name)(function)


sqrt = _real_function("Sqrt", "The square root.")
exp = _real_function("Exp", "e to the power of x.")
expm1 = _real_function("Expm1", "exp(x) - 1, accurate near 0.")
log1p = _real_function("Log1p", "log(1 + x), accurate near 0.")
erf = _real_function("Erf", "The error function.")
sin = _real_function("Sin", "The sine.")
cos = _real_function("Cos", "The cosine.")
tan = _real_function("Tan", "The tangent.")
asin = _real_function("Asin", "The inverse sine.")
acos = _real_function("Acos", "The inverse cosine.")
atan = _real_function("Atan", "The inverse tangent.")
sinh = _real_function("Sinh", "The hyperbolic sine.")
cosh = _real_function("Cosh", "The hyperbolic cosine.")
tanh = _real_function("Tanh", "The hyperbolic tangent.")
asinh = _real_function("Asinh", "The inverse hyperbolic sine.")
acosh = _real_function("Acosh", "The inverse hyperbolic cosine.")
atanh = _real_function("Atanh", "The inverse hyperbolic tangent.")
floor = _real_function("Floor", "The nearest whole number that is not above x.")
ceil = _real_function("Ceil", "The nearest whole number that is not below x.")
round = _real_function("Round", "The nearest whole number, and the even one of two.")


def _shifted_exponents(total: Tensor) -> Tensor | None:
    """s, if `total` is a sum of exp(s), and s is some x less its maximum over the axes of that sum."""
    if total.primitive != "reduce" or total.attrs["combiner"] != "add" or total.inputs[0].primitive != "exp":
        return None
    shifted = total.inputs[0].inputs[0]
    if shifted.primitive != "sub":
        return None
    x, peak = shifted.inputs
    peak = peak.inputs[0] if peak.primitive == "broadcast" else peak
    is_peak = peak.primitive == "reduce" and peak.inputs == (x,) and peak.attrs == {**total.attrs, "combiner": "max"}
    return shifted if is_peak else None


def log_sum_of_shifted(shifted: Tensor, axes: Sequence[int]) -> Tensor:
    """log(sum(exp(shifted))) over `axes`, along which the maximum of `shifted` is 0."""
    # The largest terms are exactly 1. Summed apart, they cannot round away the logarithm of a probability near 1.
    is_peak = ir.equal(shifted, 0)
    peaks = ir.reduce("add", ir.cast(is_peak, shifted.dtype), axes)
    return log1p(peaks - 1 + ir.reduce("add", ir.where(is_peak, 0, exp(shifted)), axes))


@operator("Log")
def log(x: Tensor) -> Tensor:
    """The natural logarithm."""
    if (shifted := _shifted_exponents(x)) is not None:
        return log_sum_of_shifted(shifted, x.attrs["axes"])
    return in_floats(functools.partial(ir.apply, "log"), x)


@operator("Neg")
def neg(x: Tensor) -> Tensor:
    """-x."""
    return -x


@operator("Abs")
def abs(x: Tensor) -> Tensor:
    """The magnitude."""
    return ir.apply("abs", x)


@operator("Sign")
def sign(x: Tensor) -> Tensor:
    """1 above zero and -1 below it. Zero and NaN stay."""
    if not dtypes.is_float(x.dtype):
        return ir.clamp(x, -1 if dtypes.is_signed(x.dtype) else 0, 1)
    return ir.where(x > 0, 1, ir.where(x < 0, -1, floor(x)))  # x itself would have a slope at 0


@operator("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    """1 / x."""
    return 1 / x


@operator("Add")
def add(a: Tensor, b: Tensor) -> Tensor:
    """a + b."""
    return a + b


@operator("Sub")
def sub(a: Tensor, b: Tensor) -> Tensor:
    """a - b."""
    return a - b


@operator("Mul")
def mul(a: Tensor, b: Tensor) -> Tensor:
    """a * b."""
    return a * b


@operator("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    """a / b. Integers round towards zero."""
    return a / b


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The remainder of a / b, with the sign of b, or with `fmod` that of a."""
    check_option("fmod", fmod, (0, 1))
    rest = ir.apply("rem", a, b)
    if fmod:
        return rest
    shifted = ir.where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)
    if not dtypes.is_float(a.dtype):
        return shifted
    return ir.where(ir.equal(rest, 0), ir.where(b < 0, ir.constant(-0.0, a.dtype), 0), shifted)


@operator("Pow")
def pow(x: Tensor, y: Tensor) -> Tensor:
    """x to the power of y, in the type of x."""
    if x.dtype == y.dtype or (dtypes.is_float(x.dtype) and y.dtype != dtypes.F64):
        common = x.dtype
    else:
        common = dtypes.F64 if dtypes.is_float(y.dtype) else dtypes.I64
    power = ir.cast(x, common) ** (exponent := ir.cast(y, common))
    if dtypes.is_float(common) and dtypes.is_integer(y.dtype):  # a large exponent rounds to an even one
        was_odd = ir.equal(y & 1, 1) & (ir.apply("abs", exponent) >= 2.0 ** (np.finfo(common).nmant + 1))
        power = power if ir.uniform(was_odd) == 0 else ir.where(was_odd & (x < 0), -power, power)
    return ir.cast(power, x.dtype)


@operator("Sum")
def sum(first: Tensor, *others: Tensor) -> Tensor:
    """The sum of the inputs."""
    return functools.reduce(add, others, first)


@operator("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    """The average of the inputs."""
    return sum(first, *others) / (1 + len(others))


@operator("Max")
def max(first: Tensor, *others: Tensor) -> Tensor:
    """The largest of the inputs, or NaN if any is."""
    return functools.reduce(ir.maximum, others, first)


@operator("Min")
def min(first: Tensor, *others: Tensor) -> Tensor:
    """The smallest of the inputs, or NaN if any is."""
    return functools.reduce(ir.minimum, others, first)
