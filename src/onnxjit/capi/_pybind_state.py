"""Another name for onnxruntime_pybind11_state."""

from onnxjit.capi.onnxruntime_pybind11_state import *  # noqa: F403
