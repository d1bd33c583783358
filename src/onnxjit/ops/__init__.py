"""The ONNX operators: one function each, over the primitives in `onnxjit.ir`."""

from onnxjit.ops import activations, convolution, indexing, linear, normalization, pooling, recurrent, resize
