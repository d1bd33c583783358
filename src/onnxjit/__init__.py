"""An ONNX inference engine that compiles models to fused native code, with onnxruntime's interface."""

from onnxjit import capi
from onnxjit.api.binding import IOBinding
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

__version__ = "0.1.0"
