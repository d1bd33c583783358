"""An ONNX inference engine that compiles models to fused native code, with onnxruntime's interface."""

import importlib
from typing import TYPE_CHECKING, Any

from onnxjit import capi, hooks
from onnxjit.api.binding import IOBinding
from onnxjit.api.custom import custom_op
from onnxjit.api.environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from onnxjit.api.install import install
from onnxjit.api.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from onnxjit.api.providers import get_all_providers, get_available_providers, get_device
from onnxjit.api.session import InferenceSession, ModelMetadata, NodeArg
from onnxjit.api.values import OrtValue

if TYPE_CHECKING:
    from onnxjit import ops
    from onnxjit.api.grad import grad, value_and_grad, vjp
    from onnxjit.api.jit import jit
    from onnxjit.api.traced import Traced

__version__ = "0.1.0"

# These need the compiler, which a warm start never imports.
_LAZY = {"jit": "jit", "grad": "grad", "value_and_grad": "grad", "vjp": "grad", "Traced": "traced"}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module("onnxjit.ops")
    if name not in _LAZY:
        raise AttributeError(f"module 'onnxjit' has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(f"onnxjit.api.{_LAZY[name]}"), name))


hooks.operator_makers = lambda: importlib.import_module("onnxjit.api.calls").makers()
