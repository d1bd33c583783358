"""Compiling a Python function over `onnxjit.ops` into one fused program."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, overload

from onnxjit.api import arrays, providers, traced, trees
from onnxjit.api.captured import Captured
from onnxjit.api.compiled import Compiled
from onnxjit.api.programs import MAX_VARIANTS
from onnxjit.api.providers import Choice, Provider
from onnxjit.api.traced import Traced
from onnxjit.api.values import OrtValue
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor
from onnxjit.runtime.gpu.arrays import Array, DeviceArray
from onnxjit.runtime.gpu.driver import Driver

Function = Callable[..., Any]

CHANGES_BEFORE_WARNING = 3
_ARRAY, _FLOAT = object(), object()  # the leaves that are fed to a program, or come from it


def _role(leaf: Any) -> Any:
    if isinstance(leaf, Traced) or arrays.is_array(leaf):
        return _ARRAY
    return _FLOAT if isinstance(leaf, float) else (type(leaf), leaf)  # the type tells True from 1


def _filled(structure: trees.Structure, roles: Sequence[Any], values: Sequence[Any]) -> Any:
    rest = iter(values)
    return trees.unflatten(structure, [role[1] if isinstance(role, tuple) else next(rest) for role in roles])


class _Specialisation:
    """A function for one nesting of its arguments, and one value of each that is not fed."""

    def __init__(
        self, function: Function, structure: trees.Structure, roles: Sequence[Any], provider: Provider
    ) -> None:
        self._function, self._structure, self._roles = function, structure, roles
        self.captured = Captured(())
        self.compiled = Compiled(self._trace, fixed_sizes=True, provider=provider)

    def _trace(self, inputs: list[Tensor]) -> tuple[list[Tensor], dict[str, Any]]:
        fed = [role is _FLOAT for role in self._roles if not isinstance(role, tuple)]
        args, kwargs = _filled(self._structure, self._roles, list(map(Traced, inputs, fed)))
        try:
            leaves, structure = trees.flatten(self._function(*args, **kwargs))
        finally:  # afterwards, so that what tracing itself changes does not count
            self.captured = Captured([self._function, *(role[1] for role in self._roles if isinstance(role, tuple))])
        for leaf in leaves:
            if _role(leaf) is not _ARRAY and not isinstance(leaf, int | float | str | None):
                raise InvalidArgument(f"results must be tensors, or tuples, lists and dicts of them, got {leaf!r}")
        roles = [_ARRAY if _role(leaf) is _ARRAY else (type(leaf), leaf) for leaf in leaves]
        outputs = [traced.lift(leaf) for leaf, role in zip(leaves, roles, strict=True) if role is _ARRAY]
        return outputs, {"results": (structure, roles)}


@overload
def jit(function: Function, *, provider: Choice | None = None) -> Function: ...
@overload
def jit(*, provider: Choice | None = None) -> Callable[[Function], Function]: ...
def jit(function: Function | None = None, *, provider: Choice | None = None) -> Function:
    """Compile `function` into one fused program, once for each combination of shapes and types.

    Arrays, DLPack tensors and Python floats are fed to the program, from inside tuples, lists and dicts too.
    Any other argument is a constant, and so is all that the function closes over: a change compiles again.
    If an argument is on the provider's device, the results stay there, as OrtValues.
    """
    if function is None:
        return functools.partial(jit, provider=provider)
    chosen = providers.choose(None if provider is None else [provider], None, may_fall_back=True)
    driver = chosen.driver()
    if not callable(function):
        raise InvalidArgument(f"expected a function, got {type(function).__name__}")
    known: dict[Any, _Specialisation] = {}
    changes = 0

    def specialised(structure: trees.Structure, roles: tuple[Any, ...]) -> Compiled:
        nonlocal changes
        try:
            found = known.get((structure, roles))
        except TypeError as error:
            raise InvalidArgument(f"an argument that is not an array must be hashable, got an {error}") from None
        if found is None or not found.captured.is_unchanged():
            if found and (changes := changes + 1) == CHANGES_BEFORE_WARNING:
                message = "keeps compiling, because something that it closes over changes; pass that as an argument"
                warnings.warn(f"{getattr(function, '__name__', function)} {message}", stacklevel=3)
            found = known[structure, roles] = _Specialisation(function, structure, roles, chosen)
            for oldest in list(known)[:-MAX_VARIANTS]:
                known.pop(oldest, None)
        return found.compiled

    @functools.wraps(function, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        if traced.active.get():
            args, kwargs = trees.map_leaves(_as_traced, (args, kwargs))
            return function(*args, **kwargs)
        leaves, structure = trees.flatten((args, kwargs))
        roles = tuple(map(_role, leaves))
        feed = [_fed(leaf, driver) for leaf, role in zip(leaves, roles, strict=True) if not isinstance(role, tuple)]
        keeps = driver is not None and any(isinstance(array, DeviceArray) for array in feed)
        outputs, call = specialised(structure, roles).run(feed, keeps)
        structure, result_roles = call.program.description["results"]
        return _filled(structure, result_roles, [*map(OrtValue, outputs)] if keeps else outputs)

    return jitted


def _fed(leaf: Any, driver: Driver | None) -> Array:
    if isinstance(leaf, Traced):
        traced.lift(leaf)  # it explains that the tensor has outlived its trace
    return arrays.dense(leaf) if driver is None else arrays.resident(leaf, driver) or arrays.dense(leaf)


def _as_traced(leaf: Any) -> Any:
    return Traced(traced.lift(leaf)) if arrays.is_array(leaf) else leaf
