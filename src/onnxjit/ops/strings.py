"""Tensors of strings, as int64 ids. Equal strings have equal ids, so moving and comparing them is integer work.

An operator that deals in strings uses these:

    strings.constant(["cat", "dog"])   a `Strings`, from a str, a list or a tensor attribute (an object array)
    strings.ids(["cat", "dog"])        their ids as a NumPy array, to build a lookup table from
    strings.Strings(ids)               an int64 tensor of ids, marked as strings; return this
    isinstance(x, strings.Strings)     with `x.ids` and `x.shape`, under `@operator(..., values=True)`

Without `values=True` an operator gets the bare ids, and each output that its schema gives the type of such an input
is marked again. So Gather or Concat need not know about strings.

The model's own strings are numbered from 0, which is the empty string. They are those in its tensors and in attributes
with "string" in their names, and "_Unused". A run numbers the strings that are new to it after them, so an id may be
larger than any that `ids` gives. The order of ids says nothing about the order of their strings.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxjit import ir
from onnxjit.errors import Unsupported
from onnxjit.ir import Shape, Tensor, dtypes

_numbers: ContextVar[Callable[[], dict[str, int]]] = ContextVar("numbers")


@dataclass(frozen=True)
class Strings:
    ids: Tensor

    @property
    def shape(self) -> Shape:
        return self.ids.shape

    @property
    def rank(self) -> int:
        return self.ids.rank

    def __repr__(self) -> str:
        return f"string{list(self.shape)}"


@contextlib.contextmanager
def numbered(table: Callable[[], Sequence[str]]) -> Iterator[None]:
    """Inside this, a string's id is its position in `table()`, which is called only if a string is met."""
    token = _numbers.set(functools.cache(lambda: {text: number for number, text in enumerate(table())}))
    try:
        yield
    finally:
        _numbers.reset(token)


def ids(texts: Any) -> np.ndarray:
    """The ids of some of the model's strings, in their shape."""
    if (numbers := _numbers.get(None)) is None:
        raise Unsupported("strings can be used only in a model")
    array = np.asarray(texts, object)
    return np.fromiter(map(numbers().__getitem__, array.flat), dtypes.I64, array.size).reshape(array.shape)


def constant(texts: Any) -> Strings:
    return Strings(ir.constant(ids(texts)))


def stored(array: np.ndarray) -> Tensor | Strings:
    """One of the model's tensors, of whatever type."""
    return constant(array) if array.dtype == object else ir.constant(array)


def bare(x: Tensor | Strings) -> Tensor:
    """The numbers or the ids in x."""
    return x.ids if isinstance(x, Strings) else x


def marked(x: Tensor, is_text: bool) -> Tensor | Strings:
    return Strings(x) if is_text else x
