"""Operators that users define. A warm start imports this, so the compiler is imported only on use."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from onnxjit.api.source import Source
from onnxjit.errors import InvalidArgument
from onnxjit.runtime import cache
from onnxjit.runtime.artifact import Artifact

Function = TypeVar("Function", bound=Callable[..., Any])

_registered: set[tuple[str, str]] = set()


def custom_op(domain: str, name: str) -> Callable[[Function], Function]:
    """Make a function over `onnxjit.ops` serve the nodes of this domain and name, in place of any earlier one.

    The node's inputs arrive by position, and its attributes by keyword-only parameters.
    """
    import onnx

    from onnxjit.api import traced
    from onnxjit.ops import registry

    if not (isinstance(domain, str) and isinstance(name, str) and name):
        raise InvalidArgument(f"a custom operator needs a domain and a name, got {domain!r} and {name!r}")
    is_built_in = (domain, name) in registry.OPERATORS and (domain, name) not in _registered
    if domain in ("", "ai.onnx") or is_built_in or onnx.defs.has(name, domain):
        raise InvalidArgument(f"{name!r} in the domain {domain!r} is reserved; choose a domain of your own")

    def register(function: Function) -> Function:
        _registered.add((domain, name))
        registry.operator(name, domain=domain, widen=False)(functools.wraps(function)(traced.on_tensors(function)))
        return function

    return register


def fetch(source: Source, key: Any, build: Callable[[], Artifact]) -> Artifact:
    """`cache.fetch`, unless the model may use a custom operator: no key covers all that a Python function reads."""
    if _registered:
        data = source.model.read()
        if any(domain.encode() in data and name.encode() in data for domain, name in _registered.copy()):
            return build()
    return cache.fetch(key, build)
