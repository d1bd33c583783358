"""Checking a feed against what the model declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxjit.api.values import OrtValue
from onnxjit.errors import InvalidArgument
from onnxjit.runtime.program import dtype_named

MAX_EXTENT = 2**31 - 1
Declaration = Mapping[str, Any]  # see frontend.interface.parts


def check_shape(declared: Declaration, shape: Sequence[int]) -> None:
    name, sizes = declared["name"], declared["sizes"]
    if sizes is not None:
        expected = "[" + ", ".join("?" if size is None else str(size) for size in sizes) + "]"
        came = f"shape {list(shape)}"
        if len(sizes) != len(shape):
            raise InvalidArgument(
                f"input {name!r} must have rank {len(sizes)}, shape {expected}, got rank {len(shape)}, {came}"
            )
        for axis, (size, extent) in enumerate(zip(sizes, shape, strict=True)):
            if isinstance(size, int) and size != extent:
                raise InvalidArgument(f"input {name!r} must have size {size} on axis {axis} of {expected}, got {came}")
    if max(shape, default=0) > MAX_EXTENT:
        raise InvalidArgument(f"input {name!r} has shape {list(shape)}, but an axis holds at most {MAX_EXTENT}")


def array(declared: Declaration, value: Any) -> np.ndarray:
    name, dtype = declared["name"], dtype_named(declared["dtype"])
    if isinstance(value, OrtValue):
        value = value.numpy()
    elif isinstance(value, list | tuple):
        try:
            value = np.array(value, dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidArgument(f"input {name!r} cannot be read as {dtype.name}: {error}") from None
    if not isinstance(value, np.ndarray | np.generic):
        raise InvalidArgument(f"input {name!r} must be a NumPy array or a list, got {type(value).__name__}")
    if value.dtype.name != dtype.name:
        raise InvalidArgument(f"input {name!r} must have type {dtype.name}, got {value.dtype.name}")
    check_shape(declared, value.shape)
    return np.require(value, dtype, ["C", "A", "E"])


def check_names(feed: Any, required: Sequence[Declaration], optional: Sequence[Declaration]) -> None:
    if not isinstance(feed, Mapping):
        raise InvalidArgument(f"the feed must be a dict from input names to arrays, got {type(feed).__name__}")
    names = [declared["name"] for declared in required]
    problems = []
    if missing := [name for name in names if name not in feed]:
        problems.append(f"lacks {missing}")
    known = {declared["name"] for declared in (*required, *optional)}
    if extra := [name for name in feed if name not in known]:
        problems.append(f"has the unknown {extra}")
    if problems:
        raise InvalidArgument(f"the model's inputs are {names}, but the feed {' and '.join(problems)}")


def checked(feed: Any, required: Sequence[Declaration], optional: Sequence[Declaration]) -> dict[str, np.ndarray]:
    """Dense arrays for the model's inputs, in its order. The feed itself is left as it is."""
    check_names(feed, required, optional)
    return {d["name"]: array(d, feed[d["name"]]) for d in (*required, *optional) if d["name"] in feed}
