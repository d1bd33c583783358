"""Tracing a model's nodes through the operator functions."""

import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from onnxjit import ir
from onnxjit.errors import InvalidArgument, InvalidGraph, Unsupported
from onnxjit.frontend import reader
from onnxjit.ir import Tensor
from onnxjit.ir.graph import current_trace
from onnxjit.ops import registry


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class Translator:
    def __init__(self, model: onnx.ModelProto, folder: Path | None) -> None:
        self.model, self.folder = model, folder
        self.opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}

    def check_supported(self) -> None:
        missing = {node.op_type for node in self.model.graph.node if self._function(node) is None}
        if missing:
            raise Unsupported(f"unsupported operators: {', '.join(sorted(missing))}")

    def outputs(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Trace the model in the current trace. `inputs` may override initializers."""
        return self._graph(self.model.graph, inputs, {})

    def _function(self, node: onnx.NodeProto) -> Callable[..., Any] | None:
        return registry.find(_domain(node.domain), node.op_type, self.opsets.get(_domain(node.domain), 1))

    def _graph(
        self, graph: onnx.GraphProto, inputs: Mapping[str, Tensor], outer: MutableMapping[str, Tensor]
    ) -> list[Tensor]:
        weights = {w.name: ir.constant(reader.to_array(w, self.folder)) for w in graph.initializer}
        scope = ChainMap({**weights, **inputs}, outer)
        for node in graph.node:
            self._node(node, scope)
        return [self._lookup(output.name, scope) for output in graph.output]

    def _lookup(self, name: str, scope: Mapping[str, Tensor]) -> Tensor:
        if name not in scope:
            raise InvalidGraph(f"nothing produces {name!r}")
        return scope[name]

    def _attribute(self, attribute: onnx.AttributeProto, scope: MutableMapping[str, Tensor]) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            names = [entry.name for entry in value.input]
            return lambda *inputs: self._graph(value, dict(zip(names, inputs, strict=False)), scope)
        if isinstance(value, onnx.TensorProto):
            return reader.to_array(value, self.folder)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [item.decode() for item in value]
        return value.decode() if isinstance(value, bytes) else value

    def _node(self, node: onnx.NodeProto, scope: MutableMapping[str, Tensor]) -> None:
        origin = f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"
        function = self._function(node)
        assert function is not None
        inputs: Sequence[Tensor | None] = [self._lookup(name, scope) if name else None for name in node.input]
        attributes = {attribute.name: self._attribute(attribute, scope) for attribute in node.attribute}
        if "output_count" in inspect.signature(function).parameters:
            attributes["output_count"] = len(node.output)
        with current_trace().at(origin):
            try:
                results = function(*inputs, **attributes)
            except (InvalidArgument, Unsupported) as error:
                raise type(error)(f"{origin}: {error}") from None
        scope.update(zip(node.output, [results] if isinstance(results, Tensor) else results, strict=False))
