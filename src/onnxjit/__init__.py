"""An ONNX inference engine that compiles models to fused native code, with onnxruntime's interface."""

from onnxjit.api.options import GraphOptimizationLevel, SessionOptions
from onnxjit.api.session import InferenceSession, NodeArg

__version__ = "0.1.0"
