"""The ONNX operators in snake case: inputs by position, attributes by keyword.

Each is defined once, in a module of this package, over the primitives in `onnxjit.ir`. The functions of the
package itself run those definitions on arrays, or trace them inside `jit`. `__init__.pyi` lists them.
"""

from collections.abc import Callable
from typing import Any

from onnxjit import hooks
from onnxjit.ops import (
    activations,
    arithmetic,
    attention,
    casts,
    control,
    convolution,
    einsum,
    gradients,
    indexing,
    linear,
    logic,
    microsoft,
    ml,
    ngrams,
    normalization,
    optimizers,
    optionals,
    packed,
    padding,
    pooling,
    quantization,
    randomness,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    sequences,
    shapes,
    signal,
    sources,
    text,
)

del attention, einsum, resize  # here these names are the operators


def __getattr__(name: str) -> Callable[..., Any] | list[str]:
    if name == "__all__":
        return sorted(hooks.operator_makers())
    if name.startswith("_") or name not in hooks.operator_makers():
        raise AttributeError(f"onnxjit.ops has no operator {name!r}")
    return globals().setdefault(name, hooks.operator_makers()[name]())


def __dir__() -> list[str]:
    return sorted(hooks.operator_makers())
