"""Reading ONNX files and what they declare."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from onnxjit.errors import InvalidProtobuf, Unsupported
from onnxjit.frontend import interface, structure, tensors
from onnxjit.frontend.tensors import text

_NO_VERSION = 2**63 - 1  # what onnxruntime reports for a model that has none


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
        if "MaxDepth" in str(error):
            raise Unsupported(f"the model's graphs or types nest past protobuf's limit: {error}") from None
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


def _declared(value: onnx.ValueInfoProto, parts: list[interface.Declaration]) -> dict[str, Any]:
    content = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    return {
        "name": text(value.name),
        "type": interface.type_string(value.type),
        "parts": [part["name"] for part in parts],
        "element_shape": interface.shape_of(content.sequence_type.elem_type),
    }


def _values(model: onnx.ModelProto) -> dict[str, Any]:
    """The inputs and outputs as plain tensors. Where that is not the whole truth, "declared" and "strings" add it."""
    weights = structure.weights_of(model.graph)
    groups = {
        "inputs": [value for value in model.graph.input if value.name not in weights],
        "overridable": [value for value in model.graph.input if value.name in weights and model.ir_version >= 4],
        "outputs": interface.outputs(model),
    }
    split = {kind: [(v, interface.parts(text(v.name), v.type)) for v in values] for kind, values in groups.items()}
    flat = {kind: [part for _, parts in pairs for part in parts] for kind, pairs in split.items()}
    if all(interface.is_plain(v.type) for values in groups.values() for v in values) and not interface.has_strings(
        model
    ):
        return flat
    declared = {kind: [_declared(*pair) for pair in pairs] for kind, pairs in split.items()}
    return {**flat, "declared": declared, "strings": interface.strings(model)}


def signature(model: onnx.ModelProto) -> dict[str, Any]:
    """All that a session tells about its model, as JSON values."""
    return {
        **_values(model),
        "metadata": {
            "producer_name": text(model.producer_name),
            "graph_name": text(model.graph.name),
            "graph_description": text(model.graph.doc_string),
            "domain": text(model.domain),
            "description": text(model.doc_string),
            "version": model.model_version if model.HasField("model_version") else _NO_VERSION,
            "custom_metadata_map": {text(entry.key): text(entry.value) for entry in model.metadata_props},
        },
    }
