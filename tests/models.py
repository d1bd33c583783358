"""Building small models, and running them on the NumPy evaluator."""

import numpy as np
import onnx

from onnxjit import ir
from onnxjit.frontend.translate import Translator
from onnxjit.ir.evaluate import evaluate
from onnxjit.ir.values import NeedsFeed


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


def evaluated(proto, feed, dynamic=False):
    """The model's outputs by the evaluator. With `dynamic`, every axis of every input is a symbol."""
    translator, fixed = Translator(proto, None), set()
    translator.check_supported()
    while True:
        hints, inputs = {}, {}
        for name in (name for name in feed if name not in fixed):
            symbols = [ir.Symbol(f"{name}{axis}", 0, ir.dims.MAX_EXTENT) for axis in range(feed[name].ndim)]
            hints.update(zip(symbols, feed[name].shape, strict=True))
            inputs[name] = ir.placeholder(name, symbols if dynamic else feed[name].shape, feed[name].dtype)
        with ir.Trace(optimistic=False, hints=hints) as trace:
            try:
                outputs = translator.outputs(inputs | {name: ir.constant(feed[name]) for name in fixed})
            except NeedsFeed as needs:
                fixed.update(needs.names)
                continue
        return evaluate(trace.graph(list(inputs.values()), outputs), [feed[name] for name in inputs])
