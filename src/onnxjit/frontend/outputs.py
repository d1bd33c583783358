"""Making other tensors a model's outputs."""

import difflib
from collections.abc import Sequence

import onnx

from onnxjit.errors import InvalidArgument
from onnxjit.frontend import structure, tensors


def choose(model: onnx.ModelProto, names: Sequence[str]) -> None:
    """Replace the outputs by the named values of the main graph."""
    graph, body = model.graph, structure.graph_body(model.graph)
    known = {*body.inputs, *body.weights, *(name for node in body.nodes for name in node.outputs if name)}
    for name in (name for name in names if name not in known):
        raise InvalidArgument(f"the model's outputs are {body.outputs}, not {name!r}, {_why_not(name, body, known)}")
    declared = {value.name: value for value in (*graph.input, *graph.output)}
    chosen = [declared.get(name) or onnx.ValueInfoProto(name=name) for name in names]
    del graph.output[:]
    graph.output.extend(chosen)


def _why_not(name: str, body: structure.Body, known: set[str]) -> str:
    for node in body.nodes:
        if name and any(name in inner.outputs for subgraph in node.bodies for inner in subgraph.all_nodes()):
            return f"which exists only inside the {node.label}"
    similar = difflib.get_close_matches(name, list(map(tensors.text, known)), 1)
    return "and no other tensor has that name" + "".join(f"; did you mean {other!r}?" for other in similar)
