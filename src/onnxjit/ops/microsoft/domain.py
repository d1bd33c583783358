"""What the operators of the domain share."""

import functools
from collections.abc import Callable

from onnxjit import ir
from onnxjit.ir import Tensor
from onnxjit.ops import registry, sliding

operator = functools.partial(registry.operator, domain="com.microsoft")


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """`x`, plus a value for each position on its last axis."""
    return x if bias is None else x + ir.conform(ir.widen(bias), x.shape[-1:], "the bias")


def on_image(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    """Apply a function of channels-first images to an image in either layout."""
    return sliding.channels_last(function(sliding.channels_first(x))) if channels_last else function(x)
