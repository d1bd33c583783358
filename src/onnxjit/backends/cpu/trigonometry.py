"""The circular functions and their inverses, on float32 vectors."""

import functools
import math
from collections.abc import Callable

import numpy as np

from onnxjit.backends.cpu import libm
from onnxjit.backends.cpu.maths import polynomial, with_sign
from onnxjit.backends.cpu.values import Value
from onnxjit.ir.dtypes import F32, F64, I32

# pi / 2 in two float64 parts. The first has 33 bits, so its product with up to _MANY quarter turns is exact.
_QUARTER_TURN = (1.5707963267341256, 6.077100506506192e-11)
_MANY = 2.0**20
_SINE = [(-1) ** term / math.factorial(2 * term + 1) for term in range(5)]
_COSINE = [(-1) ** term / math.factorial(2 * term) for term in range(6)]


def _quarters(x: Value) -> tuple[Value, Value, Value]:
    """(n, sin r, cos r) with x = n * pi / 2 + r. Only the low bits of n count."""
    rounder, (high, low) = 1.5 * 2.0**23, _QUARTER_TURN
    shifted = x.fma(2 / math.pi, rounder)
    whole = (shifted - rounder).to(F64)
    rest = whole.fma(-low, whole.fma(-high, x.to(F64))).to(F32)
    square = rest * rest
    return shifted.view(I32), rest * polynomial(square, _SINE), polynomial(square, _COSINE)


def _wave(name: str, x: Value, quarters_ahead: int) -> Value:
    count, sine, cosine = _quarters(x)
    count = count + quarters_ahead
    result = (count & 1).equals(0).select(sine, cosine).view(I32) ^ (count & 2) << 30
    return libm.where(abs(x) > _MANY, name, x, otherwise=result.view(F32))


def sin(x: Value) -> Value:
    return _wave("sin", x, 0)


def cos(x: Value) -> Value:
    return _wave("cos", x, 1)


def tan(x: Value) -> Value:
    count, sine, cosine = _quarters(x)
    is_even = (count & 1).equals(0)
    return libm.where(abs(x) > _MANY, "tan", x, otherwise=is_even.select(sine, cosine) / is_even.select(cosine, -sine))


@functools.cache
def _odd_series(function: Callable[[np.ndarray], np.ndarray], limit: float, terms: int) -> list[float]:
    """P with function(x) = x + x^3 * P(x^2) up to `limit`, interpolated at Chebyshev points."""
    squares = (1 + np.cos(np.pi * (np.arange(terms) + 0.5) / terms)) / 2 * limit**2
    x = np.sqrt(squares)
    return list(np.polyfit(squares, (function(x) - x) / x**3, terms - 1)[::-1])


def _odd(x: Value, square: Value, series: list[float]) -> Value:
    return (x * square).fma(polynomial(square, series), x)


def atan(x: Value) -> Value:
    size = abs(x)
    is_steep = size > 1
    slope = is_steep.select(1 / size, size)
    angle = _odd(slope, slope * slope, _odd_series(np.arctan, 1, 9))
    return with_sign(is_steep.select(math.pi / 2 - angle, angle), x)


def _small_angle(x: Value) -> tuple[Value, Value]:
    """Whether |x| is above 1/2; and acos |x| / 2 if it is, or else asin |x|."""
    size = abs(x)
    is_high = size > 0.5
    square = is_high.select(size.fma(-0.5, 0.5), size * size)
    return is_high, _odd(is_high.select(square.intrinsic("sqrt"), size), square, _odd_series(np.arcsin, 0.5, 5))


def asin(x: Value) -> Value:
    is_high, angle = _small_angle(x)
    return with_sign(is_high.select(angle.fma(-2, math.pi / 2), angle), x)


def acos(x: Value) -> Value:
    is_high, angle = _small_angle(x)
    return is_high.select((x < 0).select(angle.fma(-2, math.pi), angle * 2), math.pi / 2 - with_sign(angle, x))
