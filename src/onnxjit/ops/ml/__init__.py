"""The `ai.onnx.ml` operators."""

from onnxjit.ops.ml import encoders, features, linear, maps, svm, trees
