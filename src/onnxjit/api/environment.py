"""Settings of the whole process, and the log."""

import sys
import types
from typing import Any

from onnxjit.errors import InvalidArgument

INFO, WARNING = 1, 2
SEVERITIES = range(5)  # verbose, info, warning, error, fatal

defaults = types.SimpleNamespace(severity=WARNING, seed=None, threads=0)


def log(threshold: int, severity: int, text: str) -> None:
    """`threshold` is a session's log_severity_level, where -1 means the default."""
    if severity >= (threshold if threshold >= 0 else defaults.severity):
        print(f"onnxjit: {text}", file=sys.stderr)


def set_default_logger_severity(severity: int) -> None:
    if severity not in SEVERITIES:
        raise InvalidArgument(f"a severity runs from 0 (verbose) to 4 (fatal), got {severity!r}")
    defaults.severity = severity


def set_seed(seed: int) -> None:
    """Make random operators repeatable in the sessions that are opened from now on."""
    defaults.seed = int(seed)


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """The thread count of sessions whose use_per_session_threads is off."""
    defaults.threads = int(intra_op_num_threads)


def get_version_string() -> str:
    """The release of onnxruntime whose interface this is."""
    return "1.32.0"


def get_build_info() -> str:
    return f"onnxjit, with the interface of onnxruntime {get_version_string()}"


def _accept(*arguments: Any, **options: Any) -> None:
    """onnxjit has no telemetry, no libraries to preload and one level of verbosity."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = set_default_logger_verbosity = _accept
