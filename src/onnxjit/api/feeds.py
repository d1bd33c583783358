"""Checking a feed against what the model declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxjit.api.values import OrtValue
from onnxjit.errors import InvalidArgument
from onnxjit.runtime.program import dtype_named
from onnxjit.runtime.variant import Sizes

MAX_EXTENT = 2**31 - 1
Declaration = Mapping[str, Any]  # see frontend.interface.parts
Shapes = Mapping[str, Sequence[int]]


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
    if not all(0 <= extent <= MAX_EXTENT for extent in shape):
        raise InvalidArgument(f"input {name!r} has shape {list(shape)}, but an axis holds at most {MAX_EXTENT}")


def narrowed(inputs: Sequence[Declaration], given: Shapes) -> dict[str, Sizes]:
    """The sizes of the inputs of known rank. `given` also fixes those that other inputs call by the same names."""
    declared = {x["name"]: x for x in inputs}
    if unknown := given.keys() - declared.keys():
        raise InvalidArgument(f"--shape names {sorted(unknown)}, but the inputs are {list(declared)}")
    named: dict[str, int] = {}
    for name, shape in given.items():
        check_shape(declared[name], shape)
        named.update((n, size) for n, size in zip(declared[name]["sizes"] or (), shape, strict=False) if n)
    ranked = {x["name"]: tuple(named.get(n, n) for n in x["sizes"]) for x in inputs if x["sizes"] is not None}
    return ranked | {name: tuple(shape) for name, shape in given.items()}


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
    if extra := [name for name in feed if name not in known and feed[name] is not None]:  # as in onnxruntime
        problems.append(f"has the unknown {extra}")
    if problems:
        raise InvalidArgument(f"the model's inputs are {names}, but the feed {' and '.join(problems)}")


def checked(feed: Any, required: Sequence[Declaration], optional: Sequence[Declaration]) -> dict[str, np.ndarray]:
    """Dense arrays for the model's inputs, in its order. The feed itself is left as it is."""
    check_names(feed, required, optional)
    given = (*required, *(d for d in optional if feed.get(d["name"]) is not None))
    return {d["name"]: array(d, feed[d["name"]]) for d in given}
