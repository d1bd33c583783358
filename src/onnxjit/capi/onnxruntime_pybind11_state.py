"""The names that onnxruntime defines in native code, its exceptions among them."""

from onnxjit.api.environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from onnxjit.api.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from onnxjit.api.providers import get_all_providers, get_available_providers, get_device
from onnxjit.api.session import ModelMetadata, NodeArg
from onnxjit.api.values import OrtValue
from onnxjit.capi._installed import helper as __getattr__
from onnxjit.errors import Error, Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile, Unsupported

NotImplemented = Unsupported

# onnxjit never raises these, but handlers name them.
DeviceReset = type("DeviceReset", (Error,), {})
EngineError = type("EngineError", (Error,), {})
EPFail = type("EPFail", (Error,), {})
ModelLoadCanceled = type("ModelLoadCanceled", (Error,), {})
ModelLoaded = type("ModelLoaded", (Error,), {})
ModelRequiresCompilation = type("ModelRequiresCompilation", (Error,), {})
NoModel = type("NoModel", (Error,), {})
NotFound = type("NotFound", (Error,), {})
RuntimeException = type("RuntimeException", (Error,), {})
