"""Types, literals and the elementwise primitives in OpenCL C. None of them can trap, or is undefined.

A bool is a uchar of 0 or 1, and a storage type is the unsigned integer of its size.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxjit.ir import DType, dtypes, primitives
from onnxjit.ir.dtypes import BOOL, F32, F64, I32

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_SAME = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "eq": "{0} == {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "select": "{0} ? {1} : {2}",
}
_ON_FLOATS = {
    **_SAME,
    **{name: name + "({0})" for name in primitives.FLOAT_FUNCTIONS},
    "log1p": "fabs({0}) < 0x1p-60f ? {0} : log1p({0})",  # PoCL's loses the sign of the smallest numbers
    "round": "rint({0})",
    "logistic": "1 / (1 + exp(-{0}))",
    "abs": "fabs({0})",
    "div": "{0} / {1}",
    "rem": "fmod({0}, {1})",
    "pow": "pow({0}, {1})",
    "max": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "min": "{0} < {1} || {0} != {0} ? {0} : {1}",
}
# {u} is an unsigned type in which arithmetic wraps around, and {last} is the number of the highest bit.
_ON_UNSIGNED = {
    **_SAME,
    **{name: _SAME[name].replace("{0}", "({u}){0}") for name in ("add", "sub", "mul", "neg")},
    "abs": "abs({0})",
    "not": "~{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "div": "{1} ? {0} / {1} : 0",
    "floordiv": "{1} ? {0} / {1} : 0",
    "rem": "{1} ? {0} % {1} : 0",
    "shl": "(ulong){1} > {last} ? 0 : ({u}){0} << {1}",
    "shr": "(ulong){1} > {last} ? 0 : {0} >> {1}",
}
_ON_SIGNED = {
    **_ON_UNSIGNED,
    "abs": "{0} < 0 ? -({u}){0} : ({u}){0}",
    "div": "{1} == 0 || {1} == -1 ? ({u}){0} * {1} : {0} / {1}",
    "floordiv": "{1} == 0 || {1} == -1 ? ({u}){0} * {1} : {0} / {1} - ({0} % {1} && ({0} ^ {1}) < 0)",
    "rem": "{1} == 0 || {1} == -1 ? 0 : {0} % {1}",
    "shr": "{0} >> ((ulong){1} > {last} ? {last} : {1})",
}
_BY_KIND = {"f": _ON_FLOATS, "i": _ON_SIGNED, "u": _ON_UNSIGNED, "b": _ON_UNSIGNED | {"not": "!{0}"}}


def c_type(dtype: DType) -> str:
    if dtype in (F32, F64):
        return "float" if dtype == F32 else "double"
    return "u" * (dtype.kind != "i") + _INTEGERS[dtype.itemsize]


def wrapping(dtype: DType) -> DType:
    """The type in which to add and multiply values of `dtype`."""
    return dtype if dtype.kind == "f" else dtypes.U64 if dtype.itemsize == 8 else dtypes.U32


def literal(value: Any, dtype: DType) -> str:
    number = np.asarray(value).astype(dtype)
    if dtype in (F32, F64) and math.isfinite(number):
        return f"({float(number).hex()}{'f' * (dtype == F32)})"
    word = dtypes.bits_type(dtype)
    return f"as_{c_type(dtype)}(({c_type(word)}){int(number.view(word))}UL)"


def operation(primitive: str, dtype: DType, operands: Sequence[str]) -> str:
    """An expression to assign to a variable of the result's type. `dtype` is that of the last operand."""
    templates = _SAME if dtypes.is_storage(dtype) else _BY_KIND[dtype.kind]
    return templates[primitive].format(*operands, u=c_type(wrapping(dtype)), last=8 * dtype.itemsize - 1)


def conversion(x: str, source: DType, dtype: DType) -> str:
    """A cast between types that have arithmetic, with the meaning of `primitives.convert`."""
    if dtype == BOOL:
        return f"{x} != 0"
    if source.kind != "f" or dtype.kind == "f":
        return x
    wide = dtype if dtype.itemsize >= 4 else I32
    low, high = dtypes.limits(wide)
    below, above = literal(float(low), source), literal(float(high + 1), source)
    inside = f"{x} > {below} ? ({c_type(wide)}){x} : {literal(low, wide)}"
    return f"{x} != {x} ? 0 : {x} >= {above} ? {literal(np.array(high, wide), wide)} : {inside}"
