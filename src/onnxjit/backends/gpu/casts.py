"""Casts to and from storage types, spelled in other primitives for devices that lack them.

A renderer holds a storage value as the unsigned integer of its size, so a `bitcast` between the two is free.
Every shift here is by a literal that is less than the type's width.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from onnxjit.backends.small_floats import format_of
from onnxjit.ir import DType, dtypes, primitives
from onnxjit.ir.dtypes import BF16, BOOL, F32, I32, I64, U8
from onnxjit.ir.scalar import Apply, Literal, Scalar


@dataclass(frozen=True)
class Term:
    """A scalar expression with methods that build larger ones. Numbers take its type."""

    scalar: Scalar

    @property
    def dtype(self) -> DType:
        return self.scalar.dtype

    def _like(self, other: Any) -> Scalar:
        return other.scalar if isinstance(other, Term) else Literal(self.dtype, self.dtype.type(other))

    def __call__(self, primitive: str, *others: Any) -> Term:
        dtype = BOOL if primitive in primitives.COMPARISONS else self.dtype
        return Term(Apply(dtype, primitive, (self.scalar, *map(self._like, others))))

    def unless(self, condition: Term, other: Any) -> Term:
        """`other` where the condition holds."""
        return Term(Apply(self.dtype, "select", (condition.scalar, self._like(other), self.scalar)))

    def above(self, other: Any) -> Term:
        return Term(self._like(other))("lt", self)

    def to(self, dtype: DType) -> Term:
        return self if dtype == self.dtype else Term(Apply(dtype, "cast", (self.scalar,)))

    def view(self, dtype: DType) -> Term:
        return self if dtype == self.dtype else Term(Apply(dtype, "bitcast", (self.scalar,)))


def _decode(x: Term) -> Term:
    bits = x.view(dtypes.bits_type(x.dtype)).to(I32)
    if x.dtype == BF16:
        return bits("shl", 16).view(F32)
    form = format_of(x.dtype)
    code = bits("and", form.sign_bit - 1)
    value = code("shl", 23 - form.mantissa_bits)("add", (127 - form.bias) << 23).view(F32)
    tiny = code.to(F32)("mul", 2.0 ** (1 - form.bias - form.mantissa_bits)) if form.has_denormals else 2.0**-form.bias
    value = value.unless(code("lt", 1 << form.mantissa_bits), tiny).unless(code.above(form.largest), math.nan)
    if form.largest < form.overflow != form.nan:
        value = value.unless(code("eq", form.overflow), math.inf)
    if form.nan == form.sign_bit == form.overflow:
        value = value.unless(bits("eq", form.nan), math.nan)
    return value.unless(bits("and", form.sign_bit).above(0), value("neg"))


def _encode(x: Term, dtype: DType) -> Term:
    form, info, integer = format_of(dtype), np.finfo(x.dtype), I32 if x.dtype == F32 else I64
    size, dropped = x("abs"), info.nmant - form.mantissa_bits
    bits = size.view(integer)
    tie = bits("shr", dropped)("and", 1) if form.mantissa_bits else 1
    code = bits("add", (1 << (dropped - 1)) - 1)("add", tie)("shr", dropped)
    code = code("sub", (info.maxexp - 1 - form.bias) << form.mantissa_bits)
    if form.has_denormals and (dtype, x.dtype) != (BF16, F32):
        # Adding a number whose last place is the smallest denormal makes the device round.
        rounder = np.array(2.0 ** (1 - form.bias + dropped), x.dtype)
        rounded = size("add", rounder).view(integer)("sub", rounder.view(integer))
        code = code.unless(size("lt", 2.0 ** (1 - form.bias)), rounded)
    elif not form.has_denormals and x.dtype == F32:  # the smallest value is a denormal of float32
        code = code.unless(size("lt", 1.5 * 2.0**-form.bias), 0)
    code = code("max", 0).unless(code.above(form.largest), form.overflow)
    is_negative = x.view(integer)("lt", 0)
    if form.nan == form.sign_bit == form.overflow:  # these types have no negative zero
        is_negative = is_negative("and", code.above(0))
    is_number = x("eq", x) if form.sign_bit else x.above(0)
    code = code.unless(is_negative, code("or", form.sign_bit)).unless(is_number("not"), form.nan)
    return code.to(dtypes.bits_type(dtype)).view(dtype)


def _convert(x: Term, dtype: DType) -> Term:
    if x.dtype == dtype:
        return x
    if dtypes.is_storage(x.dtype):
        if dtypes.is_float(x.dtype):
            return _convert(_decode(x), dtype)
        unused = 8 - ml_dtypes.iinfo(x.dtype).bits
        return _convert(x.view(dtypes.widened(x.dtype))("shl", unused)("shr", unused), dtype)
    if not dtypes.is_storage(dtype):
        return x.to(dtype)
    if dtypes.is_float(dtype):
        return _encode(x if x.dtype.kind == "f" else x.to(F32), dtype)
    return x.to(U8)("and", (1 << ml_dtypes.iinfo(dtype).bits) - 1).view(dtype)


def spelled_cast(x: Scalar, dtype: DType) -> Scalar:
    """`x` as `dtype`, with casts only between types that have arithmetic."""
    return _convert(Term(x), dtype).scalar
