"""Single `com.microsoft` nodes, and what they compile to."""

import numpy as np
import onnx
import pytest
from models import run_model
from peer import onnxruntime

from onnxjit.backends.cpu import targets
from onnxjit.compiler import Compiler
from onnxjit.runtime.variant import Variant


class Node:
    """A model of one node. Inputs are arrays or None; those from position `fed` on are initializers."""

    sizes = (False,)  # whether they are dynamic, in each run of a check

    def __init__(self, kind, *inputs, fed=1, outputs="y", domain="com.microsoft", **attributes):
        helper = onnx.helper
        names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
        given = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
        positions = range(fed) if isinstance(fed, int) else fed
        self.feed = {name: x for name, x in given.items() if int(name[1:]) in positions}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed.items()
        ]
        weights = [onnx.numpy_helper.from_array(x, name) for name, x in given.items() if name not in self.feed]
        node = helper.make_node(kind, names, outputs.split(","), domain=domain, **attributes)
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        if results[-1].name == "scores":  # onnxruntime cannot infer their type
            results[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], kind, declared, results, weights)
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, dynamic=False):
        return run_model(self.model, self.feed, dynamic)

    def in_onnxruntime(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options).run(None, self.feed)

    def check(self, expected=None, tolerance=2e-5, masks=()):
        """Compare with `expected`, or else with onnxruntime. Each of `masks` says where one output is specified."""
        expected = self.in_onnxruntime() if expected is None else expected
        for dynamic in self.sizes:
            for at, (got, wanted) in enumerate(zip(self.run(dynamic), expected, strict=True)):
                assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
                got, wanted = (np.where(masks[at] if masks else True, x.astype(float), 0) for x in (got, wanted))
                relative = tolerance if expected[at].dtype.kind == "f" else 0
                np.testing.assert_allclose(got, wanted, relative, tolerance, equal_nan=False, err_msg=f"output {at}")

    def kernels(self):
        return kernels_of(self.model, self.feed)


def kernels_of(model, feed):
    variant = Variant(tuple((name, x.dtype.name, x.shape) for name, x in feed.items()), exact=False)
    plan = Compiler(model, None).plan(variant, targets.supported()[0])
    return [kernel for stage in plan.stages() for kernel in stage.kernels]


@pytest.fixture
def node(request, monkeypatch):
    if request.config.getoption("full"):
        monkeypatch.setattr(Node, "sizes", (False, True))
    return Node


@pytest.fixture
def kernels():
    return kernels_of
