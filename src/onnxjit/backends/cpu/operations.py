"""The elementwise primitives on the kernel language's values. None of them can trap."""

import functools
import operator
from collections.abc import Callable

from onnxjit.backends.cpu import libm, maths, trigonometry
from onnxjit.backends.cpu.values import Value
from onnxjit.ir.dtypes import F64, bits_type


def _may_be_nan(x: Value) -> bool:
    return x.is_float and (x.name.startswith("%") or x.name.startswith(("0x7ff8", "0xfff8")))


def _extreme(bounded: Callable[[Value, Value], Value], a: Value, *others: Value) -> Value:
    if len(others) == 1 and not _may_be_nan(a):
        a, others = others[0], (a,)
    result = bounded(a, functools.reduce(bounded, others))
    if not (tests := [b.differs(b) for b in others if _may_be_nan(b)]):
        return result
    # One comparison tests two values, and sets all of a lane's bits, which is a NaN. An `or` is quicker than a choice.
    pairs = (functools.reduce(operator.or_, tests[at : at + 2]) for at in range(0, len(tests), 2))
    bits = bits_type(a.dtype)
    return (result.view(bits) | -functools.reduce(operator.or_, pairs).to(bits)).view(a.dtype)


maximum = functools.partial(_extreme, Value.at_least)
minimum = functools.partial(_extreme, Value.at_most)


def _quotient(a: Value, b: Value) -> Value:
    if a.is_float:
        return a / b
    a, b = a.alike(b)
    # Multiplying by 0 or -1 gives the quotient, where dividing could trap.
    is_risky = b.equals(0) | b.equals(-1) if a.is_signed else b.equals(0)
    divisor = is_risky.select(1, b)
    if a.dtype.itemsize <= 4 and a.width > 1:  # exact, and processors have no vector integer division
        quotient = (a.to(F64) / divisor.to(F64)).to(a.dtype)
    else:
        quotient = a.derived(f"sdiv {a}, {divisor.name}") if a.is_signed else a / divisor
    return is_risky.select(a * b, quotient)


def _remainder(a: Value, b: Value) -> Value:
    if a.is_float:
        return libm.for_float64("fmod", maths.fmod)(a, b)
    return b.equals(0).select(0, a - _quotient(a, b) * b)


def _floor_quotient(a: Value, b: Value) -> Value:
    rest = _remainder(a, b)
    return _quotient(a, b) - (rest.differs(0) & ((rest ^ b) < 0)).to(a.dtype)


def _power(base: Value, exponent: Value) -> Value:
    if base.is_float:
        return libm.for_float64("pow", maths.power)(base, exponent)
    f, (base, exponent) = base.function, base.alike(exponent)
    is_fraction = (exponent < 0) & abs(base).differs(1)
    starts = (1, base, (exponent < 0).select(exponent & 1, exponent))
    result, square, left = (f.variable(start, base.dtype, base.width) for start in starts)
    with f.repeat(lambda: left.value.differs(0).any()):
        result.set((left.value & 1).differs(0).select(result.value * square.value, result.value))
        square.set(square.value * square.value)
        left.set(left.value >> 1)
    return is_fraction.select(0, result.value)


def _shift(shift: Callable[[Value, Value], Value], x: Value, amount: Value) -> Value:
    """Shifting by the type's width or more moves every bit out."""
    last = 8 * x.dtype.itemsize - 1
    is_far = (amount < 0) | (amount > last)
    shifted = shift(x, is_far.select(last, amount))
    return is_far.select(shift(shifted, x.function.value(1, x.dtype)), shifted)


_ON_FLOAT32 = (
    *(maths.expm1, maths.log1p, maths.erf),
    *(maths.sinh, maths.cosh, maths.tanh, maths.asinh, maths.acosh, maths.atanh),
    *(trigonometry.sin, trigonometry.cos, trigonometry.tan, trigonometry.asin, trigonometry.acos, trigonometry.atan),
)
OPERATIONS: dict[str, Callable[..., Value]] = {
    **{function.__name__: libm.for_float64(function.__name__, function) for function in _ON_FLOAT32},
    **{name: operator.methodcaller("intrinsic", name) for name in ("sqrt", "floor", "ceil")},
    **{name: getattr(operator, name) for name in ("neg", "abs", "add", "sub", "mul", "xor", "lt", "le")},
    "round": operator.methodcaller("intrinsic", "roundeven"),
    "exp": maths.exp,
    "log": maths.log,
    "logistic": lambda x: 1 / maths.logistic_divisor(x),
    "eq": Value.equals,
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "shl": functools.partial(_shift, operator.lshift),
    "shr": functools.partial(_shift, operator.rshift),
    "div": _quotient,
    "floordiv": _floor_quotient,
    "rem": _remainder,
    "pow": _power,
    "max": maximum,
    "min": minimum,
    "clamp": lambda x, low, high: minimum(maximum(x, low), high),
    "select": Value.select,
}
