"""Comparisons, logic and operations on bits."""

import math

from onnxjit import ir
from onnxjit.ir import Tensor, dtypes
from onnxjit.ops.arguments import check_option
from onnxjit.ops.registry import operator


@operator("Equal")
def equal(a: Tensor, b: Tensor) -> Tensor:
    """a == b."""
    return ir.equal(a, b)


@operator("Less")
def less(a: Tensor, b: Tensor) -> Tensor:
    """a < b."""
    return a < b


@operator("LessOrEqual")
def less_or_equal(a: Tensor, b: Tensor) -> Tensor:
    """a <= b."""
    return a <= b


@operator("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    """a > b."""
    return a > b


@operator("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    """a >= b."""
    return a >= b


@operator("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    """Whether x is not a number."""
    return ~ir.equal(x, x)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    """Whether x is an infinity of a chosen sign."""
    if detect_negative and detect_positive:
        return ir.equal(abs(x), math.inf)
    if detect_negative or detect_positive:
        return ir.equal(x, math.inf if detect_positive else -math.inf)
    return ir.full(x.shape, False, dtypes.BOOL)


@operator("Where", widen=False)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """x where the condition holds, and y elsewhere."""
    return ir.where(condition, x, y)


@operator("Not")
@operator("BitwiseNot")
def bitwise_not(x: Tensor) -> Tensor:
    """The opposite of each truth value or bit."""
    return ~x


@operator("And")
@operator("BitwiseAnd")
def bitwise_and(a: Tensor, b: Tensor) -> Tensor:
    """The truth values or bits that are set in both."""
    return a & b


@operator("Or")
@operator("BitwiseOr")
def bitwise_or(a: Tensor, b: Tensor) -> Tensor:
    """The truth values or bits that are set in either."""
    return a | b


@operator("Xor")
@operator("BitwiseXor")
def bitwise_xor(a: Tensor, b: Tensor) -> Tensor:
    """The truth values or bits that differ."""
    return a ^ b


@operator("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    """x moved by y bits. A negative or too large y moves every bit out."""
    check_option("direction", direction, ("LEFT", "RIGHT"))
    return x << y if direction == "LEFT" else x >> y
