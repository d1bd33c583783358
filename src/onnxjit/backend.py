"""The ONNX backend API, which ONNX's own test runner and other tools call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnxjit.api.session import InferenceSession
from onnxjit.errors import Error, InvalidArgument


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the model's order, or one array. The result is indexed by position or name."""
        if not isinstance(inputs, Mapping):
            names = [value.name for value in self.session.get_inputs()]
            inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(inputs) != len(names):
                raise InvalidArgument(f"the model's inputs are {names}, but {len(inputs)} values came")
            inputs = dict(zip(names, inputs, strict=True))
        results = base.namedtupledict("Outputs", [value.name for value in self.session.get_outputs()])
        return results(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """`model` is a ModelProto, a session, a path or bytes. `kwargs` go to the InferenceSession."""
        if not cls.supports_device(device):
            raise InvalidArgument(f"the device must be 'CPU', got {device!r}")
        if isinstance(model, onnx.ModelProto):
            model = model.SerializeToString()
        return BackendRep(model if isinstance(model, InferenceSession) else InferenceSession(model, **kwargs))

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at the newest opset or at `opset_version`."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        feed = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feed.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        graph = onnx.helper.make_graph([node], node.op_type, declared, results)
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(feed)


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run, run_model, run_node = Backend.run_model, Backend.run_model, Backend.run_node
