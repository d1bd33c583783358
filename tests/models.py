"""Building small models, and running them as compiled code."""

import copy

import numpy as np
import onnx

import onnxjit


def noise(*shape, seed=0, scale=1.0, dtype=np.float32):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(dtype)


def model(body, feed, weights=None, outputs=("y",), opset=24, shapes=None):
    """A model from nodes in ONNX's text syntax. Inputs are declared from `feed`, or with `shapes[name]`."""
    declared = ", ".join(f"float[] {name}" for name in outputs)
    result = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g () => ({declared}) {{ {body} }}')
    for output in result.graph.output:
        output.ClearField("type")
    for name, value in feed.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        result.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, (shapes or {}).get(name, value.shape)))
    for name, value in (weights or {}).items():
        result.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return result


def with_dynamic_sizes(proto):
    """A copy in which every axis of every input has a name of its own in place of its size."""
    proto = copy.deepcopy(proto)
    for value in proto.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"{value.name}[{axis}]"
    return proto


def run_model(proto, feed, dynamic=False):
    """The outputs of the compiled model. With `dynamic`, it is compiled without knowing any input's sizes."""
    proto = with_dynamic_sizes(proto) if dynamic else proto
    return onnxjit.InferenceSession(proto.SerializeToString()).run(None, feed)
