"""A model's graphs and functions as plain objects, with their nodes in an order that can run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from onnxjit.errors import InvalidGraph
from onnxjit.frontend import limits

Weight = onnx.TensorProto | onnx.SparseTensorProto
FunctionKey = tuple[str, str, str]  # domain, name, overload


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def weights_of(graph: onnx.GraphProto) -> dict[str, Weight]:
    """The initializers by name. Of two with one name the later counts, as in onnxruntime."""
    dense: dict[str, Weight] = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {tensor.values.name: tensor for tensor in graph.sparse_initializer}


class Attribute(NamedTuple):
    proto: onnx.AttributeProto
    body: Body | None  # of a graph attribute


def _attributes(protos: Iterable[onnx.AttributeProto]) -> dict[str, Attribute]:
    # Tools keep their own notes in attributes that start with two underscores.
    return {
        proto.name: Attribute(proto, graph_body(proto.g) if proto.HasField("g") else None)
        for proto in protos
        if proto.name[:2] != "__"
    }


class Node:
    def __init__(self, proto: onnx.NodeProto) -> None:
        self.domain, self.op_type, self.overload = domain_of(proto.domain), proto.op_type, proto.overload
        self.inputs, self.outputs = proto.input[:], proto.output[:]
        self.label = f"{self.op_type} node {proto.name or next(filter(None, self.outputs), '')!r}"
        self.attributes = _attributes(proto.attribute)
        self.bodies = [attribute.body for attribute in self.attributes.values() if attribute.body]
        self.reads = [*filter(None, self.inputs), *(name for body in self.bodies for name in body.free)]

    @property
    def key(self) -> FunctionKey:
        return self.domain, self.op_type, self.overload


class Body:
    """The inside of a graph or of a function."""

    def __init__(
        self, inputs: Sequence[str], weights: dict[str, Weight], nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
    ) -> None:
        limits.check_nodes(len(nodes))
        self.inputs, self.weights, self.outputs = inputs, weights, outputs
        if twice := [name for name, count in Counter(inputs).items() if count > 1]:
            raise InvalidGraph(f"the input {twice[0]!r} is declared twice")
        given, stored = {*inputs, *weights}, [Node(proto) for proto in nodes]
        producers = _producers(stored, given)
        self.nodes = _ordered(stored, producers)
        readers = dict.fromkeys(outputs, "an output")
        for node in stored:
            for name in node.reads:
                if name not in producers and name not in given:
                    readers[name] = next((body.free[name] for body in node.bodies if name in body.free), node.label)
        # What an enclosing graph must supply, and who reads it.
        self.free: dict[str, str] = {n: who for n, who in readers.items() if n not in producers and n not in given}

    def all_nodes(self) -> Iterator[Node]:
        """Its nodes and those of its subgraphs."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()


def graph_body(graph: onnx.GraphProto) -> Body:
    inputs, outputs = [value.name for value in graph.input], [value.name for value in graph.output]
    return Body(inputs, weights_of(graph), graph.node, outputs)


@dataclass
class Function:
    body: Body
    opsets: dict[str, int]
    defaults: dict[str, Attribute]

    @classmethod
    def of(cls, proto: onnx.FunctionProto, opsets: dict[str, int]) -> Function:
        """`opsets` serve for the domains that the function does not import."""
        body = Body(proto.input[:], {}, proto.node, proto.output[:])
        return cls(body, opsets | opsets_of(proto), _attributes(proto.attribute_proto))


def _producers(nodes: Sequence[Node], given: set[str]) -> dict[str, Node]:
    producers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                other = producers[name].label if name in producers else "an input or initializer"
                raise InvalidGraph(f"{name!r} is defined twice: by {other} and by {node.label}")
            producers[name] = node
    return producers


def _ordered(nodes: Sequence[Node], producers: dict[str, Node]) -> list[Node]:
    """The stored order, except that a producer stored late moves before its first reader."""
    done: dict[Node, None] = {}
    for root in nodes:
        path = {root: iter(root.reads)}
        while path:
            node, reads = next(reversed(path.items()))
            needed = next((producers[n] for n in reads if n in producers and producers[n] not in done), None)
            if needed is None:
                done[node] = None
                del path[node]
            elif needed in path:
                cycle = list(path)[list(path).index(needed) :]
                raise InvalidGraph(f"the graph has a cycle through {', '.join(member.label for member in cycle[:8])}")
            else:
                path[needed] = iter(needed.reads)
    return list(done)
