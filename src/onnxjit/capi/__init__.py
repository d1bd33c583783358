"""The inner modules of onnxruntime that programs import names from."""

from onnxjit.capi import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state
