"""Tracing a model's nodes through the operator functions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxjit.errors import InvalidGraph, Unsupported
from onnxjit.frontend import boundary, interface, limits, operators, schemas, structure, tensors
from onnxjit.frontend.structure import Attribute, Body, Function, Node
from onnxjit.ir import Tensor
from onnxjit.ir.graph import ancestors, current_trace
from onnxjit.ops import control, registry, strings
from onnxjit.ops.strings import Strings

Values = Sequence[Any]  # None is an optional input or output that is left out
_BLENDING = ("Col2Im", "GridSample", "Resize", "Upsample")  # their schemas allow strings nonetheless
_GRADIENT = ("ai.onnx.preview.training", "Gradient", "")


@dataclass(eq=False)
class Scope:
    """One tracing of a graph or a function."""

    opsets: operators.Opsets
    values: dict[str, Any] = field(default_factory=dict)
    weights: Mapping[str, structure.Weight] = field(default_factory=dict)
    outer: Scope | None = None
    arguments: Arguments = field(default_factory=dict)  # of the enclosing function, for attributes that refer to them
    place: str = ""  # which of the model's functions this is in
    nodes: Sequence[Node] = ()
    standing_for: str = ""  # in a schema's body, the model's node: users never saw the nodes inside


# Attributes, each with the scope in which a graph among them looks names up.
Arguments = Mapping[str, tuple[Attribute, Scope]]


def _visible(name: str, scope: Scope | None) -> Any:
    """The value of a name if it has been traced, else None."""
    while scope and name not in scope.values:
        scope = scope.outer
    return scope and scope.values[name]


class Subgraph:
    """A graph attribute, as the function from inputs to outputs that operators receive."""

    def __init__(self, translator: Translator, attribute: Attribute, scope: Scope) -> None:
        assert attribute.body
        self._translator, self._body, self._scope = translator, attribute.body, scope
        self.declared_ranks = [len(value.type.tensor_type.shape.dim) for value in attribute.proto.g.input]
        self.declared_types = [value.type.tensor_type.elem_type for value in attribute.proto.g.output]
        self.declared_shapes = [interface.shape_of(value.type) for value in attribute.proto.g.output]
        control.prepare(_visible(name, scope) for name in self._body.free)

    def __call__(self, *inputs: Any) -> list[Any]:
        names = self._body.inputs
        if len(inputs) != len(names):  # old files list initializers among the inputs
            names = [name for name in names if name not in self._body.weights]
        if len(inputs) != len(names):
            raise schemas.InvalidNode(f"its graph must have {len(inputs)} inputs, got {len(names)}")
        values: dict[str, Any] = dict(zip(names, inputs, strict=True))
        scope = replace(self._scope, values=values, weights=self._body.weights, outer=self._scope)
        return self._translator.graph(self._body, scope)


class Translator:
    """Turns a model into primitives, as often as its variants need. `folder` is where external data lives."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None) -> None:
        self.model, self.folder = model, folder
        self._operators, self._store = operators.Operators(model), tensors.Store(folder)
        self._body = structure.graph_body(model.graph)
        self._node_count: int | None = None
        self._tracings_left = 0

    def check_supported(self) -> int:
        """Refuse a model that no feed could make run. Returns its count of nodes."""
        if self._node_count is None:
            self._node_count = self._operators.check(self.model.graph, self._body)
        return self._node_count

    def outputs(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Trace the model in the current trace. `inputs` may override initializers."""
        self._tracings_left = limits.RETRACINGS * self.check_supported() + limits.SPARE_TRACINGS
        values: dict[str, Any] = dict(inputs)
        for declared in self.model.graph.input:
            if declared.name in inputs and not interface.is_plain(declared.type):
                values[declared.name] = boundary.value_of(declared, inputs)
        with strings.numbered(lambda: interface.strings(self.model)):
            results = self.graph(self._body, Scope(self._operators.opsets, values, self._body.weights))
        parts = []
        for output, value in zip(interface.outputs(self.model), results, strict=True):
            with current_trace().at(f"the output {output.name!r}"):
                parts += boundary.parts_of(output, value)
        return parts

    def graph(self, body: Body, scope: Scope) -> list[Any]:
        scope.nodes = body.nodes
        for node in body.nodes:
            self._node(node, scope)
        outputs = []
        for name in body.outputs:
            if (value := self._lookup(name, scope)) is None:
                raise InvalidGraph(f"the output {name!r} is an optional input that was left out")
            outputs.append(value)
        return outputs

    def _lookup(self, name: str, scope: Scope) -> Any:
        while name not in scope.values:
            if name in scope.weights:
                scope.values[name] = strings.stored(self._store.array(scope.weights[name]))
            elif scope.outer:
                scope = scope.outer
            else:
                raise InvalidGraph(f"nothing produces {name!r}")
        return scope.values[name]

    def _node(self, node: Node, scope: Scope) -> None:
        origin = scope.standing_for or node.label + scope.place
        with current_trace().at(origin), operators.Located(origin):
            self._tracings_left -= not scope.standing_for
            if self._tracings_left < 0:
                raise Unsupported(f"the model's nodes were each traced over {limits.RETRACINGS} times, the limit")
            inputs = operators.given([self._lookup(name, scope) if name else None for name in node.inputs])
            results = self._apply(node, inputs, scope, origin)
            for position, name in enumerate(node.outputs):
                if name and position >= len(results):
                    raise schemas.InvalidNode(f"it gives {len(results)} outputs, but {len(node.outputs)} are named")
                if name:
                    scope.values[name] = results[position]

    def _apply(self, node: Node, inputs: Values, scope: Scope, origin: str) -> Values:
        served = self._operators.find(node, scope.opsets)
        if served is None:
            raise Unsupported(f"its definition needs the unsupported operator {operators.operator_name(node)}")
        arguments = _arguments(node, scope)
        protos = {name: attribute.proto for name, (attribute, _) in arguments.items()}
        accepted = served.check(node, inputs, protos)
        if served.schema and not scope.standing_for:
            served.schema.check_types(inputs)
        if served.native:
            parameters = schemas.parameters(served.native)
            columns = {*accepted} - {*parameters.keywords} if served.native in registry.TAKE_COLUMNS else ()
            attributes = {name: self._value(*arguments[name], is_column=name in columns) for name in accepted}
            if parameters.counts_outputs:
                attributes["output_count"] = len(node.outputs)
            if node.key == _GRADIENT:
                attributes["graph"] = functools.partial(self._again, node, scope)
            if parameters.names_outputs:
                attributes["outputs_wanted"] = [bool(name) for name in node.outputs]
            return _native(node, served, [*inputs, *[None] * (parameters.least - len(inputs))], attributes)
        if served.local:
            inner = Scope(served.local.opsets, place=f" in the function {node.op_type!r}")
            return self._call(served.local, node, inputs, arguments, inner)
        assert served.schema
        function = served.schema.body(node, inputs, protos)
        defaults = {name: (Attribute(proto, None), scope) for name, proto in served.schema.defaults.items()}
        inner = Scope(function.opsets, outer=scope, standing_for=origin)  # a body may inline the node's own graphs
        return self._call(function, node, inputs, {**defaults, **arguments}, inner)

    def _call(self, function: Function, node: Node, inputs: Values, arguments: Arguments, scope: Scope) -> Values:
        body = function.body
        scope.values = dict.fromkeys(body.inputs) | dict(zip(body.inputs, inputs, strict=False))
        scope.arguments = {**{name: (default, scope) for name, default in function.defaults.items()}, **arguments}
        scope.nodes = body.nodes
        for inner in body.nodes:
            self._node(inner, scope)
        # A schema's body computes only the outputs that the node asks for.
        return [
            self._lookup(name, scope) if wanted else None
            for name, wanted in zip(body.outputs, node.outputs, strict=False)
        ]

    def _again(self, asking: Node, scope: Scope, given: Mapping[str, Tensor], name: str) -> Tensor:
        """The tensor `name`, traced anew with other values for some of the tensors before it."""
        producers = {out: node for node in scope.nodes for out in node.outputs if out and out not in given}
        roots = [producers[name]] if name in producers else []
        needed = ancestors(roots, lambda node: [producers[read] for read in node.reads if read in producers])
        if asking in needed:
            raise schemas.InvalidNode(f"{name!r} depends on this node's own outputs")
        # Without `asking`, nodes that ask for each other's results cannot do so without end.
        others = [node for node in scope.nodes if node is not asking]
        inner = replace(scope, values=dict(given), weights={}, outer=scope, nodes=others)
        for node in needed:
            self._node(node, inner)
            inner.values.update(given)
        if (value := self._lookup(name, inner)) is None:
            raise InvalidGraph(f"{name!r} is an optional input that was left out")
        return value

    def _value(self, attribute: Attribute, scope: Scope, is_column: bool) -> Any:
        """Lists may have millions of items, so Python code runs only for each distinct string."""
        proto = attribute.proto
        if attribute.body:
            return Subgraph(self, attribute, scope)
        if proto.type in (proto.INTS, proto.FLOATS):
            numbers = np.array(proto.ints, np.int64) if proto.type == proto.INTS else np.array(proto.floats, np.float32)
            return numbers if is_column else numbers.tolist()
        if proto.type == proto.STRINGS:
            return list(map(functools.cache(tensors.text), proto.strings[:]))
        value = onnx.helper.get_attribute_value(proto)
        return [self._decoded(item) for item in value] if isinstance(value, list) else self._decoded(value)

    def _decoded(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return tensors.text(value)
        return self._store.array(value) if isinstance(value, structure.Weight) else value


def _native(node: Node, served: operators.Served, inputs: Values, attributes: Mapping[str, Any]) -> Values:
    """Call our function, on the ids of any strings unless it knows about them."""
    assert served.native
    on_ids = served.native not in registry.TAKE_VALUES and not all(isinstance(x, Tensor | None) for x in inputs)
    if on_ids and (served.schema is None or not all(isinstance(x, Tensor | Strings | None) for x in inputs)):
        raise Unsupported(f"it takes only tensors of numbers, got {list(inputs)}")
    if on_ids and (node.op_type in _BLENDING or attributes.get("reduction", "none") != "none"):
        raise Unsupported("it computes with its elements, so they cannot be strings")
    results = registry.call(served.native, [*map(strings.bare, inputs)] if on_ids else inputs, attributes)
    if not on_ids or served.schema is None:
        return results
    return [
        strings.marked(y, isinstance(y, Tensor) and served.schema.gives_strings(inputs, at))
        for at, y in enumerate(results)
    ]


def _arguments(node: Node, scope: Scope) -> Arguments:
    """The node's attributes. One that refers to an argument which the caller left out is left out too."""
    arguments = {}
    for name, attribute in node.attributes.items():
        if not (reference := attribute.proto.ref_attr_name):
            arguments[name] = attribute, scope
        elif reference in scope.arguments:
            arguments[name] = scope.arguments[reference]
    return arguments
