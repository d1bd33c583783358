"""Gradients of Python functions over `onnxjit.ops`. Each is compiled together with its function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from onnxjit import autodiff, ir
from onnxjit.api import traced, trees
from onnxjit.api.jit import Function, jit
from onnxjit.api.providers import Choice
from onnxjit.api.traced import Traced
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, dtypes

Argnums = int | Sequence[int]
Seed = Callable[[Any], tuple[list[Tensor], list[Tensor]]]  # from a function's result: outputs and their gradients


def _positions(argnums: Argnums, count: int) -> list[int]:
    given = [argnums] if isinstance(argnums, int) else list(argnums)
    positions = [at % count for at in given if -count <= at < count]
    if len(set(positions)) != len(given):
        raise InvalidArgument(f"argnums must name different ones of the {count} positional arguments, got {argnums}")
    return positions


def _differentiate(function: Function, argnums: Argnums, args: Sequence[Any], seed: Seed) -> tuple[Any, Any]:
    positions = _positions(argnums, len(args))
    leaves, structure = trees.flatten(tuple(args[at] for at in positions))
    values = [traced.lift(leaf) for leaf in leaves]
    if others := [value for value in values if not dtypes.is_float(value.dtype)]:
        raise InvalidArgument(f"only floats have gradients, but argnums names {others[0]}")
    variables = list(map(autodiff.variable, values))
    stand_ins = trees.unflatten(structure, map(Traced, variables, map(traced.is_number, leaves)))
    chosen = dict(zip(positions, stand_ins, strict=True))
    result = function(*(chosen.get(at, argument) for at, argument in enumerate(args)))
    gradients = trees.unflatten(structure, map(Traced, autodiff.vjp(*seed(result), variables)))
    return result, gradients[0] if isinstance(argnums, int) else gradients


def value_and_grad(
    function: Function, argnums: Argnums = 0, *, has_aux: bool = False, provider: Choice | None = None
) -> Function:
    """A compiled function that returns `function`'s result and its gradient, as `grad` gives it."""

    def seed(result: Any) -> tuple[list[Tensor], list[Tensor]]:
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise InvalidArgument(f"with has_aux the function must return a pair, got {result}")
        loss = result[0] if has_aux else result
        y = None if isinstance(loss, tuple | list | dict | None) else traced.lift(loss)
        if y is None or y.size != 1 or not dtypes.is_float(y.dtype):
            raise InvalidArgument(f"a gradient needs a result of one float, got {loss}; sum it, or use vjp")
        return [y], [ir.full(y.shape, 1, y.dtype)]

    @functools.wraps(function, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        return _differentiate(functools.partial(function, **kwargs), argnums, args, seed)

    return jit(both, provider=provider)


def grad(
    function: Function, argnums: Argnums = 0, *, has_aux: bool = False, provider: Choice | None = None
) -> Function:
    """A compiled function that returns the gradient of `function`, whose result is one float.

    The gradient is nested like the argument at `argnums`; several positions give a tuple. With `has_aux`,
    `function` returns `(loss, extra)`, and the new function returns `(gradient, extra)`.
    """
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, gradients = both(*args, **kwargs)
        return (gradients, result[1]) if has_aux else gradients

    return jit(gradient, provider=provider)


def vjp(function: Function, argnums: Argnums = 0, *, provider: Choice | None = None) -> Function:
    """A compiled function of `(*args, output_gradients)` that returns `function`'s result and the arguments' gradients.

    `output_gradients` is a keyword, nested like the result. None stands for an output that does not count.
    """

    @functools.wraps(function, updated=())
    def both(*args: Any, output_gradients: Any, **kwargs: Any) -> Any:
        def seed(result: Any) -> tuple[list[Tensor], list[Tensor]]:
            pairs = [(traced.lift(y), dy) for y, dy in _paired(result, output_gradients)]
            given = [ir.conform(traced.lift(dy, y.dtype), y.shape, "an output's gradient") for y, dy in pairs]
            return [y for y, _ in pairs], [ir.cast(dy, y.dtype) for (y, _), dy in zip(pairs, given, strict=True)]

        return _differentiate(functools.partial(function, **kwargs), argnums, args, seed)

    return jit(both, provider=provider)


def _paired(result: Any, gradients: Any) -> list[tuple[Any, Any]]:
    match result, gradients:
        case _, None:
            return []
        case dict(), dict() if gradients.keys() <= result.keys():
            return [pair for name in gradients for pair in _paired(result[name], gradients[name])]
        case [*outputs], [*given] if len(outputs) == len(given):
            return [pair for parts in zip(outputs, given, strict=True) for pair in _paired(*parts)]
        case (dict() | [*_], _) | (_, dict()):
            raise InvalidArgument(f"output_gradients must be nested like the result {result}, got {gradients}")
    return [(result, gradients)]
