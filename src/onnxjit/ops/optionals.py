"""The operators on optional values, for a tensor that is plainly given or left out."""

from onnxjit import ir
from onnxjit.ir import Tensor
from onnxjit.ops.registry import operator


@operator("OptionalHasElement", widen=False)
def optional_has_element(x: Tensor | None = None) -> Tensor:
    """Whether x is given."""
    return ir.constant(x is not None)


@operator("OptionalGetElement", widen=False)
def optional_get_element(x: Tensor) -> Tensor:
    """x itself."""
    return x
