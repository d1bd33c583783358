"""Noticing when something that a traced function read from outside its arguments has changed."""

import contextlib
import functools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from onnxjit.api import arrays
from onnxjit.errors import InvalidArgument
from onnxjit.runtime import cache

_SCALARS = (bool, int, float, str, bytes, type(None))
_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "ml_dtypes", "onnx", "onnxjit"}) - {"__main__"}

Read = Callable[[], list[Any]]


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _names(code: types.CodeType) -> Iterator[str]:
    """The globals and attributes that the code mentions."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def _contents(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # its variable is not assigned
        return []


def _is_frozen(array: Any) -> bool:
    """Whether neither the array nor any that it is a view of can be written."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return array is None or isinstance(array, bytes)


def _fingerprint(value: Any) -> list[Any]:
    array = arrays.view(value)
    content = "" if _is_frozen(value) else cache.checksum(np.ravel(array, "K").view(np.uint8))
    return [f"{array.shape}{content}", array.dtype]


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _SCALARS) and repr(a) == repr(b))


class Captured:
    """All that can be reached from `roots` through closures, globals, containers and attributes, as it is now."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._seen: dict[int, Any] = {}
        self._readings: list[tuple[Read, list[Any]]] = []
        self._modules: list[types.ModuleType] = []
        self._mentioned: set[str] = set()
        self._visit(roots)
        watched: set[tuple[int, str]] = set()
        # Of a module, only what some code names counts; and what that reaches may name more.
        while found := [
            (module, name)
            for module in self._modules
            for name in self._mentioned & vars(module).keys()
            if (id(module), name) not in watched
        ]:
            for module, name in found:
                watched.add((id(module), name))
                self._visit(self._watch_names(vars(module), [name]))

    def is_unchanged(self) -> bool:
        for read, before in self._readings:
            now = read()
            if len(now) != len(before) or not (all(map(operator.is_, now, before)) or all(map(_same, now, before))):
                return False
        return True

    def _visit(self, values: Iterable[Any]) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            if not isinstance(value, _SCALARS) and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending.extend(self._parts(value))

    def _watch(self, read: Read) -> list[Any]:
        self._readings.append((read, now := read()))
        return now

    def _watch_names(self, namespace: dict[str, Any], names: Iterable[str]) -> list[Any]:
        present = [name for name in set(names) if name in namespace]
        return self._watch(lambda: list(map(namespace.get, present))) if present else []

    def _parts(self, value: Any) -> Iterable[Any]:
        if arrays.is_array(value):
            with contextlib.suppress(InvalidArgument):  # what cannot be read cannot have been traced either
                if not isinstance(value, np.generic) and not arrays.view(value).dtype.hasobject:
                    self._watch(functools.partial(_fingerprint, value))
            return ()
        match value:
            case tuple() | frozenset():
                return value
            case list() | set() | deque():
                return self._watch(lambda: list(value))
            case dict() | types.MappingProxyType():
                return self._watch(lambda: [*value, *value.values()])
            case types.CellType():
                return self._watch(functools.partial(_contents, value))
            case types.FunctionType():
                return self._function_parts(value)
            case types.MethodType():
                return value.__func__, value.__self__
            case functools.partial():
                return value.func, value.args, value.keywords
            case property():
                return [value.fget]
            case staticmethod() | classmethod():
                return [value.__func__]
            case types.ModuleType():
                self._modules += [] if _is_library(value.__name__) else [value]
                return ()
            case type():
                own = [] if _is_library(value.__module__) else self._watch(lambda: list(vars(value).values()))
                return *own, *value.__bases__
        return self._object_parts(value)

    def _function_parts(self, function: types.FunctionType) -> Iterable[Any]:
        if _is_library(function.__globals__.get("__name__")):  # such as `jit` and `grad`, which wrap a user's function
            wrapped = getattr(function, "__wrapped__", None)
            return [wrapped] if wrapped else []
        names = set(_names(function.__code__))
        self._mentioned |= names
        own = self._watch_names(function.__globals__, names)
        return *own, function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function) or None

    def _object_parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if _is_library(kind.__module__) and not isinstance(value, types.SimpleNamespace):
            return [getattr(value, "__dict__", {}).get(name) for name in ("__wrapped__", "data", "maps")]
        members = (member for base in kind.__mro__ for member in vars(base).values())
        slots = [member.__name__ for member in members if isinstance(member, types.MemberDescriptorType)]
        held = self._watch(lambda: [getattr(value, name, None) for name in slots]) if slots else []
        return kind, getattr(value, "__dict__", None), *held
