"""Noticing when something that a traced function read from outside its arguments has changed."""

import array as packed
import functools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxjit.api import arrays
from onnxjit.errors import InvalidArgument
from onnxjit.runtime import cache

_SCALARS = (bool, int, float, str, bytes, type(None))
_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "ml_dtypes", "onnx", "onnxjit"}) - {"__main__"}

Read = Callable[[], list[Any]]


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_installed(package: str) -> bool:
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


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
    try:
        array = arrays.view(value.detach() if hasattr(value, "detach") else value)  # PyTorch exports no parameter
    except InvalidArgument:
        return [object()]  # it cannot be read, so it always counts as changed
    if array.dtype.hasobject:
        return list(array.flat)
    content = "" if _is_frozen(value) else cache.checksum(np.ravel(array, "K").view(np.uint8))
    return [f"{array.shape}{content}", array.dtype]


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _SCALARS) and repr(a) == repr(b))


class Captured:
    """All that can be reached from `roots` through closures, globals, containers and attributes, as it is now.

    The code of installed packages is not followed, unless a root is theirs: PyTorch's reaches 80,000 objects.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self._own_packages = {_package(getattr(root, "__module__", None)) for root in roots}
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

    def _is_library(self, module: str | None) -> bool:
        package = _package(module)
        return package in _LIBRARIES or (package not in self._own_packages and _is_installed(package))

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
            return () if isinstance(value, np.generic) else self._watch(functools.partial(_fingerprint, value))
        match value:
            case tuple() | frozenset():
                return *value, *self._object_parts(value)
            case list() | set() | deque():
                return *self._watch(lambda: list(value)), *self._object_parts(value)
            case dict() | types.MappingProxyType():
                return *self._watch(lambda: [*value, *value.values()]), *self._object_parts(value)
            case bytearray() | memoryview() | packed.array():
                return self._watch(lambda: [cache.checksum(bytes(value))])
            case types.BuiltinMethodType() | types.MethodWrapperType():
                return [value.__self__]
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
                self._modules += [] if self._is_library(value.__name__) else [value]
                return ()
            case type():
                own = [] if self._is_library(value.__module__) else self._watch(lambda: list(vars(value).values()))
                return *own, *value.__bases__
        return self._object_parts(value)

    def _function_parts(self, function: types.FunctionType) -> Iterable[Any]:
        module = function.__globals__.get("__name__")
        if self._is_library(module):  # it may wrap a user's function, as `jit` does
            return getattr(function, "__wrapped__", None), _package(module) not in _LIBRARIES and function.__closure__
        names = set(_names(function.__code__))
        self._mentioned |= names
        own = self._watch_names(function.__globals__, names)
        own = [*own, *map(sys.modules.get, names)]  # it may import inside its body
        return *own, function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function) or None

    def _object_parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if _package(kind.__module__) in _LIBRARIES and not isinstance(value, types.SimpleNamespace):
            fields = "__wrapped__", "data", "maps"  # of a cached function, a UserDict and a ChainMap
            return map(getattr(value, "__dict__", {}).get, fields)
        members = (member for base in kind.__mro__ for member in vars(base).values())
        slots = [member.__name__ for member in members if isinstance(member, types.MemberDescriptorType)]
        held = self._watch(lambda: [getattr(value, name, None) for name in slots]) if slots else []
        return kind, getattr(value, "__dict__", None), *held
