"""Strings, sequences, maps and optionals as Python holds them, to and from the parts in `frontend/interface.py`."""

import ctypes
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnxjit.api import feeds
from onnxjit.api.engine import Engine, Timings
from onnxjit.api.feeds import Declaration
from onnxjit.api.values import OrtValue
from onnxjit.errors import InvalidArgument
from onnxjit.runtime import strings
from onnxjit.runtime.program import dtype_named
from onnxjit.runtime.strings import Table

_TEXT = "tensor(string)"


def _as_text(item: Any) -> str:
    """As in onnxruntime, any object serves, so a missing value from pandas is "nan"."""
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


class _Tensor:
    def __init__(self, part: Declaration) -> None:
        self.part, self.is_text = part, part["type"] == _TEXT

    def flatten(self, value: Any, table: Table) -> list[Any]:
        if not self.is_text:
            return [value]
        value = value.numpy() if isinstance(value, OrtValue) else value
        array = np.array(value, object) if isinstance(value, list | tuple | np.generic) else value
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "OUST":
            came = getattr(value, "dtype", type(value).__name__)
            raise InvalidArgument(f"input {self.part['name']!r} must be an array or a list of strings, got {came}")
        items = array.reshape(-1).tolist()
        return [table.ids(items if set(map(type, items)) <= {str} else map(_as_text, items)).reshape(array.shape)]

    def absent(self, table: Table) -> list[Any]:
        shape = [size if isinstance(size, int) else 1 for size in self.part["sizes"] or ()]
        return [np.zeros(shape, dtype_named(self.part["dtype"]))]

    def build(self, arrays: Iterator[np.ndarray], table: Table) -> Any:
        return table.texts(next(arrays)) if self.is_text else next(arrays)


class _Sequence:
    def __init__(self, data: Declaration, sizes: Sequence[int | None] | None) -> None:
        self.element = _Tensor({**data, "sizes": None})
        self.rank = -1 if sizes is None else len(sizes)  # for an empty list

    def flatten(self, value: Any, table: Table) -> list[Any]:
        part = self.element.part
        if not isinstance(value, list | tuple):
            raise InvalidArgument(f"input {part['name']!r} must be a list of arrays, got {type(value).__name__}")
        arrays = [feeds.array(part, *self.element.flatten(item, table)) for item in value]
        rank = max((array.ndim for array in arrays), default=self.rank)
        starts = itertools.accumulate((array.size for array in arrays), initial=0)
        rows = [
            (start, *array.shape, *[-1] * (rank - array.ndim)) for array, start in zip(arrays, starts, strict=False)
        ]
        data = np.concatenate(arrays, axis=None) if arrays else np.zeros(0, dtype_named(part["dtype"]))
        return [data, np.array(rows, np.int64).reshape(len(rows), 1 + rank)]

    def absent(self, table: Table) -> list[Any]:
        return self.flatten([], table)

    def build(self, arrays: Iterator[np.ndarray], table: Table) -> Any:
        data = self.element.build(arrays, table)
        rows = ((start, [size for size in sizes if size >= 0]) for start, *sizes in next(arrays).tolist())
        return [data[start : start + math.prod(shape)].reshape(shape) for start, shape in rows]


class _Map:
    """One map, or a sequence of maps with the same keys."""

    def __init__(self, keys: Declaration, values: Declaration) -> None:
        self.keys, self.values = _Tensor(keys), _Tensor(values)

    def flatten(self, value: Any, table: Table) -> list[Any]:
        name = self.keys.part["name"]
        if isinstance(value, list) and len(value) == 1:  # as onnxruntime allows
            (value,) = value
        if not isinstance(value, Mapping):
            raise InvalidArgument(f"input {name!r} must be a dict, got {type(value).__name__}")
        kind = str if self.keys.is_text else int | np.integer
        if odd := [key for key in value if not isinstance(key, kind)]:
            raise InvalidArgument(
                f"the keys of input {name!r} must be of type {self.keys.part['type'][7:-1]}, got {odd[0]!r}"
            )
        keys = sorted(value)
        columns = ((self.keys, keys), (self.values, [value[key] for key in keys]))
        return [feeds.array(column.part, *column.flatten(items, table)) for column, items in columns]

    def build(self, arrays: Iterator[np.ndarray], table: Table) -> Any:
        keys, values = self.keys.build(arrays, table).tolist(), self.values.build(arrays, table)
        if values.ndim == 1:
            return dict(zip(keys, values.tolist(), strict=True))
        if len(values) == 1 or not keys:
            return [dict(zip(keys, row, strict=True)) for row in values.tolist()]
        # Filling copies column by column makes no list or iterator for each row.
        rows = list(map(dict.copy, itertools.repeat(dict.fromkeys(keys), len(values))))
        for key, column in zip(keys, values.T.tolist(), strict=True):
            for row, item in zip(rows, column, strict=True):
                row[key] = item
        return rows


class _Optional:
    def __init__(self, content: _Tensor | _Sequence) -> None:
        self.content = content

    def flatten(self, value: Any, table: Table) -> list[Any]:
        parts = self.content.absent(table) if value is None else self.content.flatten(value, table)
        return [*parts, np.array(value is not None)]

    def build(self, arrays: Iterator[np.ndarray], table: Table) -> Any:
        content = self.content.build(arrays, table)
        return content if next(arrays) else None


def _codec(declared: Declaration, parts: Mapping[str, Declaration]) -> Any:
    first, *others = (parts[name] for name in declared["parts"])
    words = re.findall(r"\w+", declared["type"])
    if "map" in words:
        return _Map(first, *others)
    content = _Sequence(first, declared["element_shape"]) if "seq" in words else _Tensor(first)
    return _Optional(content) if "optional" in words else content


class Containers:
    """Runs an engine whose model has strings, or inputs or outputs that are no tensors."""

    def __init__(self, engine: Engine) -> None:
        self._engine, signature = engine, engine.signature
        self._constants, declared = strings.Constants(signature["strings"]), signature["declared"]
        fed = {part["name"]: part for part in (*signature["inputs"], *signature["overridable"])}
        made = {part["name"]: part for part in signature["outputs"]}
        feedable = (*declared["inputs"], *declared["overridable"])
        self._inputs = [(d["name"], d["parts"], _codec(d, fed)) for d in feedable]
        self._inputs = [entry for entry in self._inputs if type(entry[2]) is not _Tensor or entry[2].is_text]
        self._builders: list[Callable[..., Any]] = [_codec(d, made).build for d in declared["outputs"]]
        self._required = [d for d in declared["inputs"] if not d["type"].startswith("optional")]
        self._may_lack = [d for d in declared["inputs"] if d not in self._required]
        self._names = {d["name"] for d in declared["inputs"]}

    def check_names(self, feed: Any) -> None:
        feeds.check_names(feed, self._required, [*self._may_lack, *self._engine.optional])

    def _flat(self, feed: Any, table: Table) -> Any:
        if not self._inputs and type(feed) is dict:  # not one that keeps outputs on a device, as they must be read
            return feed
        if not isinstance(feed, dict) or feed.keys() != self._names:
            self.check_names(feed)
        flat = dict(feed)
        for name, parts, codec in self._inputs:
            if name in feed or isinstance(codec, _Optional):
                flat.update(zip(parts, codec.flatten(feed.get(name), table), strict=True))
        return flat

    def call(self, function: Callable[..., Any], feed: Any, *arguments: Any) -> tuple[Any, Table]:
        """`function(the feed as plain tensors, *arguments)`, and the strings that it met."""
        token = strings.current.set(table := Table(self._constants))
        try:
            return function(self._flat(feed, table), *arguments), table
        finally:
            strings.current.reset(token)

    def run(self, feed: Any, stop: ctypes.c_int64 | None = None, timings: Timings | None = None) -> list[Any]:
        outputs, table = self.call(self._engine.run, feed, stop, timings)
        arrays = iter(outputs)
        return [build(arrays, table) for build in self._builders]
