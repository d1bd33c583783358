"""Which function serves each ONNX operator, at each opset."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from onnxjit import ir
from onnxjit.ir import Tensor, dtypes

Function = TypeVar("Function", bound=Callable[..., Any])

# (domain, name) -> {last opset that the function serves, or None for the current form: function}
OPERATORS: dict[tuple[str, str], dict[int | None, Callable[..., Any]]] = {}
TAKE_VALUES: set[Callable[..., Any]] = set()
TAKE_COLUMNS: set[Callable[..., Any]] = set()


def operator(
    name: str,
    *,
    until: int | None = None,
    domain: str = "",
    widen: bool = True,
    values: bool = False,
    columns: bool = False,
) -> Callable[[Function], Function]:
    """Register an operator: inputs by position (None if absent), attributes by keyword under their ONNX names.

    `until` marks an adapter for the opsets up to and including that one. With `widen`, narrow float inputs
    arrive as float32, and float32 results go back to the first float input's type. With `values`, strings,
    sequences, maps and optionals arrive as they are; without, strings arrive as ids (see `strings`). With `columns`,
    the lists of numbers that `**attributes` collects arrive as arrays.

    A keyword `output_count` gets the number of the node's outputs, and `outputs_wanted` whether each has a name.
    """

    def register(function: Function) -> Function:
        served = _widening(function) if widen else function
        if values:
            TAKE_VALUES.add(served)
        if columns:
            TAKE_COLUMNS.add(served)
        OPERATORS.setdefault((domain, name), {})[until] = served
        return cast(Function, served)

    return register


def find(domain: str, name: str, opset: int) -> Callable[..., Any] | None:
    forms = OPERATORS.get((domain, name), {})
    return forms.get(min((last for last in forms if last is not None and last >= opset), default=None))


def call(function: Callable[..., Any], inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Sequence[Any]:
    """The results of a registered function, for a model's node or a user's call."""
    results = function(*inputs, **attributes)
    results = results if isinstance(results, list | tuple) else [results]
    if any(isinstance(x, Tensor) and x.dtype == dtypes.F32 and x.inputs for x in inputs):
        return [*map(_always_rounded, results)]  # or a back end would take that operand for a widened one
    return results


def _always_rounded(y: Any) -> Any:
    return ir.cast(y.inputs[0], y.dtype) if isinstance(y, Tensor) and y.attrs.get("optional") else y


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and dtypes.is_float(value.dtype)


def _widening(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def widened(*inputs: Any, **attributes: Any) -> Any:
        results = function(*(ir.widen(x) if _is_float(x) else x for x in inputs), **attributes)
        storage = next((x.dtype for x in inputs if _is_float(x)), dtypes.F32)
        if not dtypes.is_storage(storage):
            return results

        def stored(y: Any) -> Any:
            return ir.store_as(y, storage) if isinstance(y, Tensor) and y.dtype == dtypes.F32 else y

        return tuple(map(stored, results)) if isinstance(results, tuple | list) else stored(results)

    return widened
