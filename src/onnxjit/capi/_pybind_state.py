"""Another name for onnxruntime_pybind11_state."""

from onnxjit.capi._installed import helper as __getattr__
from onnxjit.capi.onnxruntime_pybind11_state import *  # noqa: F403
