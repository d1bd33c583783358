"""The primitives, by kind, and what each elementwise one means in NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxjit.ir import dtypes
from onnxjit.ir.dtypes import DType


def _integer_safe(function: Callable[..., Any]) -> Callable[..., Any]:
    """Integer division by zero gives 0."""
    return lambda a, b: function(a, b) if a.dtype.kind == "f" else np.where(b == 0, 0, function(a, b))


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.where(np.abs(a) == 1, np.power(a, b & 1), 0))


def convert(x: np.ndarray, dtype: DType) -> np.ndarray:
    """`cast`: floats round to nearest even, and become integers by truncating, with NaN as 0.

    A float beyond int32 or int64 saturates there; narrower integers then wrap, as integers always do.
    """
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(dtype)):
        return x.astype(dtypes.widened(x.dtype), copy=False).astype(dtype)
    wide = dtype if dtype.itemsize >= 4 else dtypes.I32
    low, high = dtypes.limits(wide)
    x = np.nan_to_num(x.astype(np.float64), nan=0)
    return np.where(x >= high, high, np.maximum(x, low).astype(wide)).astype(dtype)


FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
}
COMPARISONS: dict[str, Callable[..., Any]] = {"eq": np.equal, "lt": np.less, "le": np.less_equal}
BITWISE: dict[str, Callable[..., Any]] = {
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _integer_safe(_divide),  # integers truncate
    "floordiv": _integer_safe(np.floor_divide),  # integers only
    "rem": _integer_safe(np.fmod),  # takes the dividend's sign
    "pow": _power,
    "max": np.maximum,  # NaN wins
    "min": np.minimum,
    "clamp": lambda x, low, high: np.minimum(np.maximum(x, low), high),
}
FUNCTIONS = FLOAT_FUNCTIONS | COMPARISONS | BITWISE | ARITHMETIC | {"select": np.where}

ELEMENTWISE = frozenset(FUNCTIONS) | {"cast", "bitcast"}
SOURCES = frozenset({"input", "constant", "dims", "iota", "seed"})
VIEWS = frozenset({"reshape", "transpose"})  # these only rearrange, so they can be undone
MOVEMENT = VIEWS | {"broadcast", "slice", "pad", "unfold"}
COMBINERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
