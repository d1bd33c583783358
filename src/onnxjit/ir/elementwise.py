"""Elementwise primitives. Operands broadcast, and numbers or dimensions take the tensors' type."""

from typing import Any

from onnxjit.errors import InvalidArgument
from onnxjit.ir import dtypes, movement, primitives
from onnxjit.ir.build import constant, make
from onnxjit.ir.dtypes import DType
from onnxjit.ir.graph import Tensor


def _alike(name: str, operands: tuple[Any, ...]) -> list[Tensor]:
    types = {operand.dtype for operand in operands if isinstance(operand, Tensor)}
    if len(types) != 1:
        raise InvalidArgument(f"the operands of {name} must have one type, got {', '.join(map(str, operands))}")
    (dtype,) = types
    return [operand if isinstance(operand, Tensor) else constant(operand, dtype) for operand in operands]


def _accepts(name: str, dtype: DType) -> bool:
    if dtypes.is_storage(dtype):
        return False
    if name in primitives.FLOAT_FUNCTIONS:
        return dtype.kind == "f"
    if name in ("shl", "shr", "floordiv"):
        return dtype.kind in "iu"
    if name in primitives.BITWISE:
        return dtype.kind != "f"
    return dtype.kind != "b" or name in ("max", "min", *primitives.COMPARISONS)


def apply(name: str, *operands: Any) -> Tensor:
    """One of `primitives.FUNCTIONS`, such as `apply("exp", x)`."""
    tensors = movement.broadcast(*_alike(name, operands))
    if not _accepts(name, tensors[0].dtype):
        raise InvalidArgument(f"{name} is not defined for {tensors[0].dtype.name}")
    return make(name, tensors, tensors[0].shape, dtypes.BOOL if name in primitives.COMPARISONS else tensors[0].dtype)


def where(condition: Tensor, then: Any, otherwise: Any) -> Tensor:
    if condition.dtype != dtypes.BOOL:
        raise InvalidArgument(f"a condition must be bool, got {condition}")
    tensors = movement.broadcast(condition, *_alike("where", (then, otherwise)))
    return make("select", tensors, tensors[0].shape, tensors[1].dtype)


def equal(a: Any, b: Any) -> Tensor:
    return apply("eq", a, b)


def maximum(a: Any, b: Any) -> Tensor:
    return apply("max", a, b)


def minimum(a: Any, b: Any) -> Tensor:
    return apply("min", a, b)


def clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    return apply("clamp", x, low, high)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Convert, and always round (see `primitives.convert`)."""
    return make("cast", [x], x.shape, dtype)


def widen(x: Tensor) -> Tensor:
    """`x` in a type that has arithmetic."""
    return cast(x, dtypes.widened(x.dtype))


def store_as(x: Tensor, dtype: DType) -> Tensor:
    """Return a widened result to its storage type. Unlike `cast`, a back end may skip the rounding."""
    return make("cast", [x], x.shape, dtype, optional=True)


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    if dtype.itemsize != x.dtype.itemsize:
        raise InvalidArgument(f"cannot reinterpret {x.dtype.name} as {dtype.name}, which has another size")
    return make("bitcast", [x], x.shape, dtype)
