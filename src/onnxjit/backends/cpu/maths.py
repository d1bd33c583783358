"""Exponentials, logarithms and their relatives on vectors. Only `exp`, its variants and `log` take float64."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from onnxjit.backends.cpu import libm
from onnxjit.backends.cpu.values import Value
from onnxjit.ir import DType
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


def with_sign(size: Value, sign: Value) -> Value:
    return size.intrinsic("copysign", sign)


@functools.cache
def _exp_series(degree: int) -> list[float]:
    """For exp on [-ln 2 / 2, ln 2 / 2], exactly 1 at 0. Short ones interpolate at Chebyshev points."""
    series = [1 / math.factorial(order) for order in range(14)]
    if degree >= 13:
        return series
    points = np.cos(np.pi * (np.arange(degree) + 0.5) / degree) * math.log(2) / 2
    return [1.0, *np.polyfit(points, np.polyval(series[:0:-1], points), degree - 1)[::-1]]


def _doublings(x: Value, sign: int = 1, is_quick: bool = False) -> tuple[Value, Value]:
    """(r, e) with sign * x = sign * r + (e - bias) * ln 2. Only the low bits of e count."""
    info, (high, low) = np.finfo(x.dtype), _LN2[x.dtype]
    rounder = 1.5 * 2.0**info.nmant + info.maxexp - 1
    shifted = x.fma(sign / math.log(2), rounder)
    whole = shifted - rounder
    if is_quick and x.dtype == F32 and x.function.target.fuses_multiply_add:  # float32's ln 2 is off by just 2e-9
        return whole.fma(-sign * math.log(2), x), shifted.view(I32)
    return whole.fma(-sign * low, whole.fma(-sign * high, x)), shifted.view(_BITS[x.dtype])


def _exp_parts(x: Value, degree: int, sign: int = 1, is_quick: bool = False) -> tuple[Value, Value]:
    """(m, e) with exp(sign * x) = m * 2^(e - bias). `degree` is for float32."""
    rest, exponent = _doublings(x, sign, is_quick)
    series = _exp_series(degree if x.dtype == F32 else 13)
    return polynomial(rest, [c * sign**order for order, c in enumerate(series)]), exponent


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
    fraction, exponent = _exp_parts(x.at_least((1 - np.finfo(x.dtype).maxexp) * math.log(2)), 5, is_quick=True)
    return fraction * _power_of_two(exponent, x)


def logistic_divisor(x: Value, is_quick: bool = False) -> Value:
    """1 + exp(-x). The quick form loses up to 4 more units in the last place, as x nears -88."""
    top = np.finfo(x.dtype).maxexp
    fraction, exponent = _exp_parts(x.at_least(-top * math.log(2)).at_most(top / 3), 5, -1, is_quick)
    return fraction.fma(_power_of_two(exponent, x), 1)


def expm1(x: Value) -> Value:
    rest, exponent = _doublings(x.at_least(-18).at_most(89))
    small = (rest * rest).fma(polynomial(rest, _exp_series(13)[2:8]), rest)
    half = _power_of_two(exponent - 1, x)  # the whole power may overflow where the result does not
    return (abs(x) < 2.0**-24).select(x, half.fma(small, half - 0.5) * 2)


def _log(x: Value, dtype: DType, terms: int) -> Value:
    """The logarithm as a `dtype`, which may be wider than x."""
    info, bits, (high, low) = np.finfo(x.dtype), _BITS[x.dtype], _LN2[dtype]
    is_tiny = x < info.tiny
    normal = is_tiny.select(x * 2.0**info.nmant, x).view(bits)
    exponent = (normal - int(np.array(math.sqrt(0.5), x.dtype).view(bits))) >> info.nmant
    fraction = (normal - (exponent << info.nmant)).view(x.dtype).to(dtype)  # within a factor of sqrt(2) of 1
    whole = is_tiny.select(exponent - info.nmant, exponent).to(I32).to(dtype)
    ratio = (fraction - 1) / (fraction + 1)
    series = polynomial(ratio * ratio, [2 / (2 * term + 1) for term in range(terms)])
    result = whole.fma(high, whole.fma(low, ratio * series))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special.to(dtype))


def log(x: Value) -> Value:
    return _log(x, x.dtype, 5 if x.dtype == F32 else 11)


def log1p(x: Value) -> Value:
    total = x + 1
    lost = (x - (total - 1)) / total  # what rounding the sum took from its logarithm
    return total.equals(1).select(x, log(total) + lost.equals(lost).select(lost, 0))


def power(base: Value, exponent: Value) -> Value:
    """Through float64, since the exponent magnifies the logarithm's error up to a hundredfold."""
    base, exponent = base.alike(exponent)
    size = abs(base)
    rest, doublings = _doublings((_log(size, F64, 6) * exponent.to(F64)).at_least(-110).at_most(110))
    result = (polynomial(rest, _exp_series(7)) * _power_of_two(doublings, rest)).to(F32)
    result = (size.equals(1) | exponent.equals(0)).select(1, result)
    is_whole, half = exponent.equals(exponent.intrinsic("trunc")), exponent * 0.5
    result = (is_whole & half.differs(half.intrinsic("trunc"))).select(with_sign(result, base), result)
    return (~is_whole & (base < 0) & (size < math.inf)).select(math.nan, result)


def fmod(a: Value, b: Value) -> Value:
    """In float64, where every step is exact while the quotient is small."""
    a, b = a.alike(b)
    whole = (a.to(F64) / b.to(F64)).intrinsic("trunc")
    rest = with_sign((-whole).fma(b.to(F64), a.to(F64)).to(F32), a)
    return libm.where((abs(whole) >= 2.0**28) | abs(b).equals(math.inf), "fmod", a, b, otherwise=rest)


def _halved_if_large(x: Value) -> tuple[Value, Value]:
    """Whether exp(-|x|) is negligible, and |x|, halved if so: exp |x| overflows before half of it does."""
    size = abs(x)
    is_large = size > 80
    return is_large, is_large.select(size * 0.5, size)


def sinh(x: Value) -> Value:
    is_large, size = _halved_if_large(x)
    excess = expm1(size)
    grown = excess + 1
    return with_sign(is_large.select(grown * 0.5 * grown, (excess + excess / grown) * 0.5), x)


def cosh(x: Value) -> Value:
    is_large, size = _halved_if_large(x)
    grown = exp(size)
    return is_large.select(grown * 0.5 * grown, grown.fma(0.5, 0.5 / grown))


def _area(size: Value, excess: Value) -> Value:
    """log(1 + excess), which tends to log(2 * size). That serves where computing `excess` would overflow."""
    is_large = size > 2.0**30
    result = log1p(is_large.select(size, excess))
    return is_large.select(result + math.log(2), result)


def asinh(x: Value) -> Value:
    size, square = abs(x), x * x
    return with_sign(_area(size, size + square / (1 + (square + 1).intrinsic("sqrt"))), x)


def acosh(x: Value) -> Value:
    above = x - 1
    return (x < 1).select(math.nan, _area(x, above + (above * (x + 1)).intrinsic("sqrt")))


def atanh(x: Value) -> Value:
    size = abs(x)
    return with_sign(log1p(size * 2 / (1 - size)) * 0.5, x)


def _saturating(x: Value, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Value:
    square = (x * x).at_most(limit * limit)  # beyond that the ratio only grows, and is clamped
    return (x * polynomial(square, numerator) / polynomial(square, denominator)).at_least(-1).at_most(1)


def erf(x: Value) -> Value:
    return _saturating(x, *_ERF)


def tanh(x: Value) -> Value:
    return _saturating(x, *_TANH)
