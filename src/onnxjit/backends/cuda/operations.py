"""The elementwise primitives, reductions and products on a kernel's values."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from onnxjit.backends.cuda.source import Value
from onnxjit.ir import DType, dtypes
from onnxjit.ir.dtypes import BOOL, F32, I32, U8

Operation = Callable[..., Value]


def _call(function: str) -> Operation:
    return lambda first, *others: first.apply(f"{function}({', '.join(['{}'] * (1 + len(others)))})", *others)


def _library(function: str) -> Operation:
    """libdevice's functions take operands of one shape."""

    def call(*operands: Value) -> Value:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        return _call(f"libdevice.{function}")(*(x.spread(shape) for x in operands))

    return call


def _extreme(function: str, on_bool: Operation) -> Operation:
    def extreme(a: Value, b: Any) -> Value:
        keeping_nan = ", tl.PropagateNan.ALL" * (a.dtype.kind == "f")
        return on_bool(a, b) if a.dtype == BOOL else a.apply(f"tl.{function}({{}}, {{}}{keeping_nan})", b)

    return extreme


maximum, minimum = _extreme("maximum", operator.or_), _extreme("minimum", operator.and_)
fma = _call("tl.fma")


def _ordering(compare: Operation) -> Operation:
    return lambda a, b: compare(a.to(U8), b.to(U8)) if a.dtype == BOOL else compare(a, b)


def _integer_division(a: Value, b: Value) -> tuple[Value, Value]:
    """The truncated quotient and its remainder, which are both 0 for a divisor of 0.

    It divides magnitudes. Triton takes any dividend that rises by ones for positive, and lets neighbours share results.
    """
    is_zero = b.equals(0)
    dividend, divisor = (OPERATIONS["abs"](x).view(dtypes.bits_type(x.dtype)) for x in (a, is_zero.select(1, b)))
    quotient = (dividend // divisor).view(a.dtype)
    quotient = (a < 0).differs(b < 0).select(quotient.like(0) - quotient, quotient)
    return is_zero.select(0, quotient), is_zero.select(0, a - quotient * b)


def _floor_quotient(a: Value, b: Value) -> Value:
    quotient, rest = _integer_division(a, b)
    return quotient - (rest.differs(0) & (rest < 0).differs(b < 0)).to(a.dtype)


def _integer_power(base: Value, exponent: Value) -> Value:
    source, shape = base.source, np.broadcast_shapes(base.shape, exponent.shape)
    result, square = source.variable(base.like(1), shape), source.variable(base, shape)
    bits = (exponent < 0).select(exponent & 1, exponent)
    for bit in source.loop(8 * base.dtype.itemsize):
        factor = square.get()
        result.set(result.get() * (bits >> source.index(bit).to(base.dtype) & 1).differs(0).select(factor, 1))
        square.set(factor * factor)
    return ((exponent < 0) & _call("tl.abs")(base).differs(1)).select(0, result.get())


def _shift(shift: Operation) -> Operation:
    """In two steps where the amount reaches the type's width, which moves every bit out."""

    def shifted(x: Value, amount: Value) -> Value:
        last = 8 * x.dtype.itemsize - 1
        is_far = (amount < 0) | (amount > last)
        return shift(shift(x, is_far.select(last, amount)), is_far.to(x.dtype))

    return shifted


def _by_kind(on_floats: Operation, on_integers: Operation) -> Operation:
    return lambda *operands: (on_floats if operands[0].dtype.kind == "f" else on_integers)(*operands)


def _logistic(x: Value) -> Value:
    return x.like(1).apply("{} / {}", OPERATIONS["exp"](x * -1) + 1)


_FROM_LIBRARY = ("exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tan", "asin", "acos", "atan")
_HYPERBOLIC = ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
OPERATIONS: dict[str, Operation] = {
    **{name: _library(name) for name in _FROM_LIBRARY + _HYPERBOLIC},  # Triton's own are approximations
    **{name: _call(f"tl.{name}") for name in ("abs", "floor", "ceil")},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    "sqrt": lambda x: _call("tl.sqrt_rn" if x.dtype == F32 else "tl.sqrt")(x),
    "round": _library("rint"),
    "logistic": _logistic,
    "neg": _by_kind(lambda x: x * -1, lambda x: x.like(0) - x),
    "div": _by_kind(operator.truediv, lambda a, b: _integer_division(a, b)[0]),
    "rem": _by_kind(_library("fmod"), lambda a, b: _integer_division(a, b)[1]),
    "pow": _by_kind(_library("pow"), _integer_power),
    "floordiv": _floor_quotient,
    "eq": Value.equals,
    "lt": _ordering(operator.lt),
    "le": _ordering(operator.le),
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "shl": _shift(operator.lshift),
    "shr": _shift(operator.rshift),
    "max": maximum,
    "min": minimum,
    "clamp": lambda x, low, high: minimum(maximum(x, low), high),
    "select": Value.select,
}


def convert(x: Value, dtype: DType) -> Value:
    """`ir.primitives.convert`, between types that have arithmetic."""
    if dtype == BOOL:
        return x.differs(0)
    if x.dtype.kind != "f" or dtype.kind == "f":
        return x.to(dtype)
    wide = dtype if dtype.itemsize >= 4 else I32
    low, high = dtypes.limits(wide)
    is_high = x >= float(high + 1)
    return is_high.select(high, (is_high | x.differs(x)).select(0, maximum(x, low)).to(wide)).to(dtype)


def _combined(function: str, combiner: str, x: Value, tail: str, keeps_nan: bool) -> Value:
    if x.dtype.itemsize < 4:
        return convert(_combined(function, combiner, x.to(I32), tail, keeps_nan), x.dtype)
    result = x.apply(f"{function}({{}}, {tail.format(f'combine_{combiner}')})")
    if keeps_nan and combiner in ("max", "min") and x.dtype.kind == "f":
        return (_combined(function, "max", x.differs(x).to(I32), tail, False) > 0).select(np.nan, result)
    return result


def across(combiner: str, x: Value, keeps_nan: bool = True) -> Value:
    """Each row of a tile combined, as a column."""
    return replace(_combined("tl.reduce", combiner, x, "1, {}, keep_dims=True", keeps_nan), shape=(x.shape[0], 1))


def running(combiner: str, x: Value) -> Value:
    """The running totals along each row of a tile."""
    return _combined("tl.associative_scan", combiner, x, "1, {}", True)


def largest(x: Value) -> Value:
    """Of a tile of integers, as a scalar."""
    return replace(x.apply("tl.reduce({}, None, combine_max)"), shape=(), lanes=frozenset()) if x.shape else x


def dot(a: Value, b: Value, total: Value) -> Value:
    """total + a @ b. Integers come as a column and a row, since Triton has no product for them."""
    if total.dtype.kind != "f":
        return total + a * b
    target = a.source.target
    if not target.has_tensor_cores:
        a, b = a.to(total.dtype), b.to(total.dtype)
    precision = "tf32" if target.use_tf32 and target.has_tensor_cores and a.dtype == F32 else "ieee"
    # Broadcasting does not relate the shapes of a product's operands.
    operands = [replace(a.spread((total.shape[0], 1)), shape=()), replace(b.spread((1, total.shape[1])), shape=())]
    call = f"tl.dot({{}}, {{}}, {{}}, input_precision='{precision}', out_dtype=tl.{total.dtype.name})"
    return a.source.assign(call, [*operands, total], total.dtype)
