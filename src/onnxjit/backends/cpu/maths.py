"""Elementary functions on vectors."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from onnxjit.backends.cpu.values import Value
from onnxjit.ir.dtypes import F32, F64, I32, I64

# x * P(x^2) / Q(x^2), fitted for least relative error (3e-7 in float32) up to where the function rounds to 1.
_ERF = (
    4.0,
    (1.12837914, 0.193545109, 0.0531017549, 0.00388334715, 0.000284566167, 1.98678439e-06),
    (1.0, 0.504857443, 0.115350022, 0.0152072568, 0.0011855723, 3.74202102e-05),
)
_TANH = (
    10.0,
    (1.0, 0.133810288, 0.00349559172, 2.06091372e-05, 1.33547295e-08),
    (1.0, 0.467143444, 0.0258769961, 0.000328564051, 7.77658785e-07),
)
# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2 = {F32: (0.693359375, -2.12194440e-4), F64: (0.6931471803691238, 1.9082149292705877e-10)}
_BITS = {F32: I32, F64: I64}


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.function.value(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = x.fma(result, coefficient)
    return result


@functools.cache
def _exp_series(degree: int) -> list[float]:
    """For exp on [-ln 2 / 2, ln 2 / 2], exactly 1 at 0. Short ones interpolate at Chebyshev points."""
    series = [1 / math.factorial(power) for power in range(14)]
    if degree >= 13:
        return series
    points = np.cos(np.pi * (np.arange(degree) + 0.5) / degree) * math.log(2) / 2
    return [1.0, *np.polyfit(points, np.polyval(series[:0:-1], points), degree - 1)[::-1]]


def _exp_parts(x: Value, degree: int, sign: int = 1) -> tuple[Value, Value]:
    """(m, e) with exp(sign * x) = m * 2^(e - bias). Only the low bits of e count."""
    info, (high, low) = np.finfo(x.dtype), _LN2[x.dtype]
    rounder = 1.5 * 2.0**info.nmant + info.maxexp - 1
    shifted = x.fma(sign / math.log(2), rounder)
    whole = shifted - rounder
    rest = whole.fma(-sign * low, whole.fma(-sign * high, x))
    series = _exp_series(degree if x.dtype == F32 else 13)
    return polynomial(rest, [c * sign**power for power, c in enumerate(series)]), shifted.view(_BITS[x.dtype])


def _power_of_two(exponent: Value, like: Value) -> Value:
    return (exponent << np.finfo(like.dtype).nmant).view(like.dtype)


def exp(x: Value) -> Value:
    info = np.finfo(x.dtype)
    limit = 1.25 * info.maxexp * math.log(2)
    fraction, exponent = _exp_parts(x.at_least(-limit).at_most(limit), 6)
    # Scaling in two halves reaches the denormals and infinity by the processor's own rounding.
    doubled = exponent + (info.maxexp - 1)
    half = doubled >> 1
    return fraction * _power_of_two(half, x) * _power_of_two(doubled - half, x)


def exp_of_nonpositive(x: Value) -> Value:
    """For softmax, where a result too small to be normal may be 0."""
    fraction, exponent = _exp_parts(x.at_least((1 - np.finfo(x.dtype).maxexp) * math.log(2)), 5)
    return fraction * _power_of_two(exponent, x)


def logistic_divisor(x: Value) -> Value:
    """1 + exp(-x)."""
    top = np.finfo(x.dtype).maxexp
    fraction, exponent = _exp_parts(x.at_least(-top * math.log(2)).at_most(top / 3), 5, sign=-1)
    return fraction.fma(_power_of_two(exponent, x), 1)


def log(x: Value) -> Value:
    info, bits, (high, low) = np.finfo(x.dtype), _BITS[x.dtype], _LN2[x.dtype]
    is_tiny = x < info.tiny
    normal = is_tiny.select(x * 2.0**info.nmant, x).view(bits)
    exponent = (normal - int(np.array(math.sqrt(0.5), x.dtype).view(bits))) >> info.nmant
    fraction = (normal - (exponent << info.nmant)).view(x.dtype)  # within a factor of sqrt(2) of 1
    whole = is_tiny.select(exponent - info.nmant, exponent).to(I32).to(x.dtype)
    ratio = (fraction - 1) / (fraction + 1)
    series = polynomial(ratio * ratio, [2 / (2 * term + 1) for term in range(5 if x.dtype == F32 else 11)])
    result = whole.fma(high, whole.fma(low, ratio * series))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def _saturating(x: Value, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Value:
    x = x.at_least(-limit).at_most(limit)
    square = x * x
    return (x * polynomial(square, numerator) / polynomial(square, denominator)).at_least(-1).at_most(1)


def erf(x: Value) -> Value:
    return _saturating(x, *_ERF) if x.dtype == F32 else from_c_library("erf", x)


def tanh(x: Value) -> Value:
    return _saturating(x, *_TANH) if x.dtype == F32 else from_c_library("tanh", x)


def from_c_library(name: str, first: Value, *others: Value) -> Value:
    """A function of libm, lane by lane."""
    operands = first.alike(*others)
    result = operands[0]
    for lane in range(result.width):
        arguments = [operand.lane(lane) for operand in operands]
        value = first.function.call(name + "f" * (first.dtype == F32), *arguments, returns=arguments[0].type)
        result = result.with_lane(lane, Value(first.function, value, first.dtype))
    return result
