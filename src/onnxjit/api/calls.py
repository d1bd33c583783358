"""The functions in `onnxjit.ops`. On arrays they compile and run; inside a traced function they trace."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from onnxjit.api import arrays, traced, trees
from onnxjit.api.compiled import Compiled
from onnxjit.api.jit import jit
from onnxjit.api.operators import Operator, catalogue, snake_case
from onnxjit.api.programs import MAX_CALLS, MAX_VARIANTS
from onnxjit.api.providers import Provider
from onnxjit.api.traced import Traced
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, primitives
from onnxjit.ir.graph import ancestors
from onnxjit.runtime import cache
from onnxjit.runtime.program import Call, WrongVariant

# A call, and the program's inputs unless they are just the arguments: each is an argument's position, or an array.
Shortcut = tuple[Call, list[int | np.ndarray] | None]

_KEEP_POSITIONS = {*primitives.FUNCTIONS, "input", "constant", "select", "cast", "bitcast", "broadcast", "reshape"}


def _keeps_positions(node: Tensor) -> bool:
    if node.primitive == "slice":  # broadcasting makes slices that only spell the sizes differently
        return set(node.attrs["starts"]) <= {0} and set(node.attrs["steps"]) <= {1}
    return node.primitive in _KEEP_POSITIONS


def _is_elementwise(outputs: Sequence[Tensor]) -> bool:
    """Whether there is one output, whose elements each need only that same element of any input as large."""
    return len(outputs) == 1 and all(map(_keeps_positions, ancestors(outputs)))


def _array_key(array: np.ndarray) -> Any:
    return array.dtype.name, array.shape, cache.checksum(array.tobytes())


def _is_spelled_out(value: Any) -> bool:
    """Whether `repr` tells all about the value."""
    return all(isinstance(x, int | float | str | type | np.generic | np.dtype | None) for x in trees.flatten(value)[0])


def _can_write_into(out: Any, call: Call, feed: Sequence[np.ndarray]) -> bool:
    """Whether the program may write straight into `out`."""
    if type(out) is not np.ndarray or call.outputs != [(out.shape, out.dtype)] or not out.flags.carray:
        return False
    for x in feed:
        if x is out or np.may_share_memory(x, out):
            is_same = x is out or x.__array_interface__ == out.__array_interface__
            if not (is_same and call.program.description["elementwise"]):
                return False
    return True


def _copy_into(out: Any, results: Any) -> Any:
    targets, sources = (x if isinstance(x, tuple) else (x,) for x in (out, results))
    if len(targets) != len(sources) or not all(map(arrays.is_array, targets)):
        raise InvalidArgument(f"out must hold an array for each of the {len(sources)} results")
    pairs = list(zip(map(arrays.view, targets), sources, strict=True))
    for target, source in pairs:
        if (target.shape, target.dtype) != (source.shape, source.dtype) or not target.flags.writeable:
            wanted, got = (f"{x.dtype.name}{list(x.shape)}" for x in (source, target))
            state = "" if target.flags.writeable else "a read-only "
            raise InvalidArgument(f"out must be a writable {wanted}, got {state}{got}")
    for target, source in pairs:
        target[...] = source
    return out


class _Caller:
    """All that a call does when it is not like an earlier one."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.shortcuts: dict[Any, Shortcut] = {}
        self._compiled: dict[str, Compiled] = {}
        self._jitted = jit(lambda *inputs, **attributes: self.trace(inputs, attributes, None))

    def trace(self, inputs: Sequence[Any], attributes: dict[str, Any], out: Any) -> Any:
        if out is not None:
            raise InvalidArgument("out= is for arrays: in a traced function, use the result")
        attributes, types = self.operator.checked(inputs, attributes), self.operator.number_types(inputs)
        tensors = [None if x is None else traced.lift(x, dtype) for x, dtype in zip(inputs, types, strict=True)]
        return trees.map_leaves(Traced, self.operator.trace(tensors, attributes))

    def run(self, key: Any, inputs: Sequence[Any], given: dict[str, Any]) -> Any:
        attributes = self.operator.checked(inputs, given)
        if any(map(callable, attributes.values())) or any(isinstance(x, Traced) for x in inputs):
            return self._jitted(*inputs, **attributes)  # only jit can tell whether a Python function has changed
        types = self.operator.number_types(inputs)
        fed = {at: arrays.dense(x, types[at]) for at, x in enumerate(inputs) if x is not None}
        outputs, call = self._programs(list(fed), attributes).run(list(fed.values()))
        description = call.program.description
        sources = [at if array is inputs[at] else array for at, array in fed.items()]
        is_known = _is_spelled_out([given, *(inputs[at] for at, array in fed.items() if array is not inputs[at])])
        if is_known and not any(isinstance(sources[number], int) for number in description["pinned"]):
            if len(self.shortcuts) >= MAX_CALLS:
                self.shortcuts.clear()
            is_direct = sum(isinstance(source, int) for source in sources) == len(inputs)
            self.shortcuts[key] = call, None if is_direct else sources
        return tuple(outputs) if description["is_tuple"] else outputs[0]

    def _programs(self, positions: list[int], attributes: dict[str, Any]) -> Compiled:
        def body(fed: list[Tensor]) -> tuple[list[Tensor], dict[str, Any]]:
            inputs = dict(zip(positions, fed, strict=True))
            result = self.operator.trace([inputs.get(at) for at in range(max(inputs, default=-1) + 1)], attributes)
            outputs = list(result) if isinstance(result, tuple) else [result]
            return outputs, {"is_tuple": isinstance(result, tuple), "elementwise": _is_elementwise(outputs)}

        identity = [onnx.__version__, self.operator.domain, self.operator.name, positions, attributes]
        key = json.dumps(identity, sort_keys=True, default=_array_key)
        if (found := self._compiled.get(key)) is None:
            found = self._compiled[key] = Compiled(body, fixed_sizes=False, provider=Provider(), key=key)
            for oldest in list(self._compiled)[:-MAX_VARIANTS]:
                self._compiled.pop(oldest, None)
                self.shortcuts.clear()
        return found


@functools.cache
def function_for(domain: str, name: str) -> Callable[..., Any]:
    caller = _Caller(Operator(domain, name))
    shortcuts, is_tracing, ndarray = caller.shortcuts, traced.active.get, np.ndarray

    def function(*inputs: Any, out: Any = None, **attributes: Any) -> Any:
        if is_tracing():
            return caller.trace(inputs, attributes, out)
        key = (
            repr(attributes) if attributes else "",
            *[(x.shape, x.strides, x.dtype) if type(x) is ndarray else _spelling(x) for x in inputs],
        )
        if shortcut := shortcuts.get(key):
            call, sources = shortcut
            feed = [*inputs] if sources is None else [inputs[s] if isinstance(s, int) else s for s in sources]
            try:
                if out is not None and _can_write_into(out, call, feed):
                    return call.program.run(call, feed, into=[out])[0]
                outputs = call.program.run(call, feed)
                results = tuple(outputs) if call.program.description["is_tuple"] else outputs[0]
            except WrongVariant:
                results = caller.run(key, inputs, attributes)
        else:
            results = caller.run(key, inputs, attributes)
        return results if out is None else _copy_into(out, results)

    function.__name__ = function.__qualname__ = snake_case(name)
    function.__module__, function.__doc__ = "onnxjit.ops", f"ONNX's {name}. {caller.operator.doc}"
    vars(function)["__signature__"] = caller.operator.signature
    return function


def _spelling(value: Any) -> str | None:
    """Printing another library's tensor would be slow, and it has no shortcut anyway."""
    return repr(value) if isinstance(value, np.generic) or not arrays.is_array(value) else None


@functools.cache
def makers() -> dict[str, Callable[[], Callable[..., Any]]]:
    return {name: functools.partial(function_for, *operator) for name, operator in catalogue().items()}
