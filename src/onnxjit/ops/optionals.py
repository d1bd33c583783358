"""The operators on optional values. They also take a value that is plainly given or left out."""

from typing import Any

import onnx

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor
from onnxjit.ops import sequences, strings
from onnxjit.ops.containers import Maybe, Value
from onnxjit.ops.registry import operator


@operator("Optional", widen=False, values=True)
def optional(x: Any = None, *, type: onnx.TypeProto | None = None) -> Maybe:
    """An optional that holds x, or else an empty one of the given type."""
    if x is not None:
        return Maybe.of(x)
    if type is None or type.WhichOneof("value") not in ("tensor_type", "sequence_type"):
        raise InvalidArgument("without an input, it needs the type of a tensor or of a sequence")
    is_sequence = type.HasField("sequence_type")
    tensor = (type.sequence_type.elem_type if is_sequence else type).tensor_type
    empty = sequences.sequence_empty(dtype=tensor.elem_type)
    nothing = strings.marked(ir.full([0] * len(tensor.shape.dim), 0, empty.dtype), empty.is_text)
    return Maybe(ir.constant(False), empty if is_sequence else nothing)


@operator("OptionalHasElement", widen=False, values=True)
def optional_has_element(x: Value | None = None) -> Tensor:
    """Whether x is given."""
    return x.is_given if isinstance(x, Maybe) else ir.constant(x is not None)


@operator("OptionalGetElement", widen=False, values=True)
def optional_get_element(x: Value) -> Value:
    """What x holds. It must not be empty."""
    return x.get() if isinstance(x, Maybe) else x
