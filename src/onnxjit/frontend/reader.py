"""Reading ONNX files and what they declare."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from onnxjit.errors import InvalidProtobuf, Unsupported
from onnxjit.frontend import structure, tensors

_NO_VERSION = 2**63 - 1  # what onnxruntime reports for a model that has none
_ANONYMOUS = ("?", "*", "-1", "None")  # exporters give these names to sizes that need not be equal


def parse(data: bytes) -> onnx.ModelProto:
    """The model in `data`, without its external data. Its IR version is not held against it."""
    if data[4:8] == b"ORTM":
        raise Unsupported("this is onnxruntime's own .ort format; open the .onnx file that it was made from")
    if data[:23] == b"version https://git-lfs":
        raise InvalidProtobuf("not an ONNX model but a Git LFS pointer; fetch the real file with `git lfs pull`")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError as error:
        raise InvalidProtobuf(f"not an ONNX model, or a damaged one: {error}") from None
    if not model.HasField("graph") or not model.opset_import:
        raise InvalidProtobuf("not an ONNX model, or a damaged one: it lacks a graph or its opset imports")
    return model


def _stored(nodes: Iterable[onnx.NodeProto], reads: set[str]) -> Iterator[structure.Weight]:
    """The tensors in attributes and subgraphs. Adds the names that the nodes read to `reads`."""
    for node in nodes:
        reads.update(node.input)
        yield from _stored_in_attributes(node.attribute, reads)


def _stored_in_attributes(attributes: Iterable[onnx.AttributeProto], reads: set[str]) -> Iterator[structure.Weight]:
    for attribute in attributes:
        if attribute.type == attribute.GRAPH:
            yield from _stored_in_graph(attribute.g, reads)
        elif attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
            yield from (attribute.t, attribute.sparse_tensor)
        elif attribute.type in (attribute.TENSORS, attribute.SPARSE_TENSORS):
            yield from (*attribute.tensors, *attribute.sparse_tensors)


def _stored_in_graph(graph: onnx.GraphProto, reads: set[str]) -> Iterator[structure.Weight]:
    yield from _stored(graph.node, reads)
    reads.update(output.name for output in graph.output)
    yield from (weight for name, weight in structure.weights_of(graph).items() if name in reads)


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """The tensors that the model uses and that lie in other files, in a fixed order."""
    weights = list(_stored_in_graph(model.graph, set()))
    for function in model.functions:
        weights += [*_stored(function.node, set()), *_stored_in_attributes(function.attribute_proto, set())]
    parts = (part for w in weights for part in ([w] if isinstance(w, onnx.TensorProto) else [w.values, w.indices]))
    return list(filter(tensors.is_external, parts))


def _text(value: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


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


def describe(value: onnx.ValueInfoProto) -> dict[str, Any]:
    """An input's or output's declaration. A size is an int, a name or None; an unknown rank has no shape.

    "shape" is as onnxruntime shows it. "sizes" is the same without names such as "?", which tie nothing together.
    """
    tensor = value.type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _text(dim.dim_param) or None
        for dim in tensor.shape.dim
    ]
    has_rank = tensor.HasField("shape")
    return {
        "name": _text(value.name),
        "type": type_string(value.type),
        "dtype": tensors.DTYPES[tensor.elem_type].name if tensor.elem_type in tensors.DTYPES else None,
        "shape": shape if has_rank else None,
        "sizes": [None if size in _ANONYMOUS else size for size in shape] if has_rank else None,
    }


def signature(model: onnx.ModelProto) -> dict[str, Any]:
    """All that a session tells about its model, as JSON values."""
    weights = structure.weights_of(model.graph)
    return {
        "inputs": [describe(value) for value in model.graph.input if value.name not in weights],
        "overridable": [describe(v) for v in model.graph.input if v.name in weights and model.ir_version >= 4],
        "outputs": [describe(value) for value in model.graph.output],
        "metadata": {
            "producer_name": _text(model.producer_name),
            "graph_name": _text(model.graph.name),
            "graph_description": _text(model.graph.doc_string),
            "domain": _text(model.domain),
            "description": _text(model.doc_string),
            "version": model.model_version if model.HasField("model_version") else _NO_VERSION,
            "custom_metadata_map": {_text(entry.key): _text(entry.value) for entry in model.metadata_props},
        },
    }
