"""The native helpers that onnxruntime's Python tools import, which only an installed onnxruntime has."""

import functools
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from onnxjit.api.install import DROP_IN_FOLDER

# They pack weights and describe operators. Nothing that runs a model is among them.
_HELPERS = ("quantize_", "get_all_operator_schema", "get_all_opkernel_def", "get_shape_inference_function")


@functools.cache
def _native_module() -> ModuleType | None:
    elsewhere = [folder for folder in sys.path if os.path.abspath(folder) != DROP_IN_FOLDER]
    package = PathFinder.find_spec("onnxruntime", elsewhere)
    folders = [os.path.join(folder, "capi") for folder in (package and package.submodule_search_locations) or ()]
    spec = PathFinder.find_spec("onnxruntime.capi.onnxruntime_pybind11_state", folders)
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def helper(name: str) -> Any:
    """A module's `__getattr__`."""
    if not name.startswith(_HELPERS):
        raise AttributeError(f"onnxjit has no counterpart of onnxruntime's {name!r}")
    if (native := _native_module()) is None:
        raise AttributeError(f"{name!r} belongs to onnxruntime's tools, and onnxruntime is not installed")
    return getattr(native, name)
