"""Reading the arguments of operators: small tensors, and attributes that name an option."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from onnxjit import ir
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ir import Dim, Tensor, dims, dtypes, limits

Item = TypeVar("Item")


def check_option(name: str, value: Any, options: Collection[Any]) -> None:
    if value not in options:
        raise InvalidArgument(f"{name} must be one of {', '.join(map(str, options))}, got {value!r}")


def meaning_of(name: str, value: Any, meanings: Mapping[Any, Item]) -> Item:
    check_option(name, value, meanings)
    return meanings[value]


def static_ints(tensor: Tensor | None) -> list[int]:
    """Integers that decide a rank or an axis. An absent input has none."""
    if tensor is None or tensor.size == 0:
        return []
    if not dtypes.is_integer(tensor.dtype):
        raise InvalidArgument(f"expected a tensor of integers, got {tensor}")
    values = ir.static_value(tensor)
    limits.check_count(values.size, "integers in one input")
    return [int(value) for value in values.flat]


def of_static_size(tensor: Tensor, usual: int) -> Tensor:
    """The tensor, held to its `usual` size if that could change during a run, as the size of x[i : i + 1] could."""
    try:
        ir.static_dim(tensor.size)
    except Unsupported:
        return ir.reshape(tensor, [usual])
    return tensor


def as_dim(tensor: Tensor) -> Dim:
    """The one integer in a tensor, which may be read while running."""
    return ir.as_dims(ir.reshape(tensor, ()))[0]


def from_attribute(values: list[int] | None) -> Tensor | None:
    """An old opset's attribute, as the input that took its place."""
    return None if values is None else ir.constant(values, dtypes.I64)


def require_that(condition: Tensor, message: str) -> None:
    """Refuse a feed for which the one-element bool `condition` is false."""
    ir.require(dims.less(0, as_dim(ir.cast(condition, dtypes.I64))), message)
