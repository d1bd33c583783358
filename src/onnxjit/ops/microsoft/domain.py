"""What the operators of the domain share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast, get_args, get_origin

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor
from onnxjit.ops import registry, sliding
from onnxjit.ops.registry import Function


def _fits(value: Any, annotation: Any) -> bool:
    if get_origin(annotation) is Sequence:
        return isinstance(value, list | tuple) and all(_fits(item, *get_args(annotation)) for item in value)
    if options := get_args(annotation):
        return any(_fits(value, option) for option in options)
    return isinstance(value, annotation)


def _signature(function: Callable[..., Any], like: Callable[..., Any] | None) -> inspect.Signature:
    """That of `function`, with the attributes of `like` in place of its `**attributes`."""
    own = {name: p for name, p in inspect.signature(function).parameters.items() if p.kind != p.VAR_KEYWORD}
    passed_on = inspect.signature(like).parameters.values() if like else ()
    more = [p for p in passed_on if p.kind == p.KEYWORD_ONLY and p.name not in (*own, "output_count")]
    return inspect.Signature([*own.values(), *more])


def operator(
    name: str, *, like: Callable[..., Any] | None = None, widen: bool = True, domain: str = "com.microsoft"
) -> Callable[[Function], Function]:
    """Register an operator that has no schema in the `onnx` package. Its annotations check nodes instead."""

    def register(function: Function) -> Function:
        signature = _signature(function, like)

        @functools.wraps(function)
        def checked(*inputs: Any, **attributes: Any) -> Any:
            for key, given in signature.bind(*inputs, **attributes).arguments.items():
                formal = signature.parameters[key]
                for value in given if formal.kind == formal.VAR_POSITIONAL else [given]:
                    if not _fits(value, formal.annotation):
                        fault = "is missing" if value is None else f"has the wrong type: {value!r}"
                        raise InvalidArgument(f"the {'attribute' if key in attributes else 'input'} {key!r} {fault}")
            return function(*inputs, **attributes)

        vars(checked)["__signature__"] = signature
        return registry.operator(name, domain=domain, widen=widen)(cast(Function, checked))

    return register


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """`x`, plus a value for each position on its last axis."""
    return x if bias is None else x + ir.conform(ir.widen(bias), x.shape[-1:], "the bias")


def on_image(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    """Apply a function of channels-first images to an image in either layout."""
    return sliding.channels_last(function(sliding.channels_first(x))) if channels_last else function(x)
