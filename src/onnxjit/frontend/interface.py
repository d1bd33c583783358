"""A model's inputs and outputs as plain tensors, which are all that the compiler and the runtime know.

| Type | Parts |
|---|---|
| a tensor of strings | their ids |
| a sequence of tensors | all the elements, and a table with each tensor's start and shape, padded with -1 |
| a map | keys and values |
| a sequence of maps | the keys, which they share, and a row of values for each |
| an optional | its content's parts, and whether it is there |

`boundary.py` reads and writes these parts in a graph, and `api/containers.py` in Python.
"""

from collections.abc import Iterator
from typing import Any

import onnx

from onnxjit.frontend import tensors

Declaration = dict[str, Any]
_ANONYMOUS = ("?", "*", "-1", "None")  # exporters give these names to sizes that need not be equal
_ALWAYS = ("", "_Unused", "0.f")  # what operators use where the model names no string
_STRING = onnx.TensorProto.STRING


def type_string(kind: onnx.TypeProto) -> str:
    """A type as ONNX's schemas spell it, such as seq(tensor(float))."""
    match kind.WhichOneof("value"):
        case "tensor_type" | None:
            return f"tensor({tensors.type_name(kind.tensor_type.elem_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({tensors.type_name(kind.sparse_tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({type_string(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_string(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({tensors.type_name(kind.map_type.key_type)},{type_string(kind.map_type.value_type)})"
    return "opaque"


def is_plain(kind: onnx.TypeProto) -> bool:
    return kind.WhichOneof("value") in ("tensor_type", None) and kind.tensor_type.elem_type != _STRING


def shape_of(kind: onnx.TypeProto) -> list[int | str | None] | None:
    """A size is an int, a name or None. What is no tensor, or has no known rank, has no shape."""
    if kind.HasField("optional_type"):
        return shape_of(kind.optional_type.elem_type)
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else tensors.text(dim.dim_param) or None
        for dim in kind.tensor_type.shape.dim
    ]


def _part(name: str, element: int, shape: list[Any] | None) -> Declaration:
    """Its "shape" is as onnxruntime shows it. Its "sizes" lack names such as "?", which tie nothing together."""
    dtype = tensors.DTYPES.get(onnx.TensorProto.INT64 if element == _STRING else element)
    return {
        "name": name,
        "type": f"tensor({tensors.type_name(element)})",
        "dtype": None if dtype is None else dtype.name,
        "shape": shape,
        "sizes": None if shape is None else [None if size in _ANONYMOUS else size for size in shape],
    }


def parts(name: str, kind: onnx.TypeProto) -> list[Declaration]:
    """The plain tensors that stand for a value. There are none for a type that cannot be an input or an output."""
    element, entries = kind.sequence_type.elem_type, kind.map_type
    match kind.WhichOneof("value"):
        case "tensor_type" | None:
            return [_part(name, kind.tensor_type.elem_type, shape_of(kind))]
        case "sequence_type" if element.HasField("tensor_type"):
            table = _part(f"{name} (shapes)", onnx.TensorProto.INT64, [None, None])
            return [_part(name, element.tensor_type.elem_type, [None]), table]
        case "sequence_type" if element.HasField("map_type"):
            return [part | {"shape": None, "sizes": None} for part in parts(name, element)]
        case "map_type" if entries.value_type.HasField("tensor_type"):
            values = _part(f"{name} (values)", entries.value_type.tensor_type.elem_type, [f"{name} (size)"])
            return [_part(name, entries.key_type, [f"{name} (size)"]), values]
        case "optional_type" if kind.optional_type.elem_type.WhichOneof("value") in ("tensor_type", "sequence_type"):
            content = parts(name, kind.optional_type.elem_type)
            return content and [*content, _part(f"{name} (is given)", onnx.TensorProto.BOOL, [])]
    return []


def _graph_contents(graph: onnx.GraphProto) -> Iterator[Any]:
    yield from graph.initializer
    yield from _node_contents(graph.node)


def _node_contents(nodes: Any) -> Iterator[Any]:
    for node in nodes:
        yield node
        yield from _attribute_contents(node.attribute)


def _attribute_contents(attributes: Any) -> Iterator[Any]:
    for attribute in attributes:
        yield attribute
        if attribute.type == attribute.GRAPH:
            yield from _graph_contents(attribute.g)
        elif attribute.type == attribute.TENSOR:
            yield attribute.t


def _contents(model: onnx.ModelProto) -> Iterator[Any]:
    """Every node, attribute and dense tensor."""
    yield from _graph_contents(model.graph)
    for function in model.functions:
        yield from _node_contents(function.node)
        yield from _attribute_contents(function.attribute_proto)


def _brings_strings(item: Any) -> bool:
    if isinstance(item, onnx.TensorProto):
        return item.data_type == _STRING
    return isinstance(item, onnx.AttributeProto) and (
        "string" in tensors.text(item.name) or (item.i == _STRING and item.name == "to")
    )


def has_strings(model: onnx.ModelProto) -> bool:
    return any(map(_brings_strings, _contents(model)))


def strings(model: onnx.ModelProto) -> list[str]:
    """The model's own strings, in the order of their ids."""
    contents, found = list(_contents(model)), dict[bytes, None]()
    attributes = [item for item in contents if isinstance(item, onnx.AttributeProto)]
    passed_on = {attribute.ref_attr_name for attribute in attributes}  # a function names its arguments as it likes
    for attribute in attributes:
        if _brings_strings(attribute) or attribute.name in passed_on:
            found |= dict.fromkeys([attribute.s, *attribute.strings])
    for tensor in (item for item in contents if isinstance(item, onnx.TensorProto)):
        found |= dict.fromkeys(tensor.string_data)
    return list(dict.fromkeys([*_ALWAYS, *map(tensors.text, found)]))


def _makes_other_values(item: Any) -> bool:
    is_container = isinstance(item, onnx.NodeProto) and any(
        word in tensors.text(item.op_type) for word in ("Sequence", "Optional", "Map")
    )
    return is_container or _brings_strings(item)


def outputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The outputs. A type that the file leaves out is inferred, unless it can only be that of a plain tensor."""
    declared = list(model.graph.output)
    if all("undefined" not in type_string(value.type) for value in declared):
        return declared
    if all(is_plain(value.type) for value in model.graph.input) and not any(map(_makes_other_values, _contents(model))):
        return declared
    blank = onnx.ModelProto()
    blank.CopyFrom(model)
    for value in blank.graph.output:
        if "undefined" in type_string(value.type):
            value.ClearField("type")
    try:
        return list(onnx.shape_inference.infer_shapes(blank).graph.output)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return declared  # tracing will say what is wrong, and where
