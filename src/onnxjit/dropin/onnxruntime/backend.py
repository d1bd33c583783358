"""The ONNX backend API under onnxruntime's name."""

from onnxjit.backend import is_compatible, prepare, run, supports_device

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
