"""Options, under onnxruntime's names."""

import ctypes
import enum
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from onnxjit.api.values import OrtValue
from onnxjit.errors import Fail, InvalidArgument, Unsupported


class GraphOptimizationLevel(enum.IntEnum):
    """Only ORT_DISABLE_ALL differs from the rest: it forgoes Winograd convolution."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options:
    """The fields are the class's attributes. A misspelt name or a value of another type is refused."""

    log_severity_level = -1  # 0 verbose, 1 info, 2 warning, 3 error, 4 fatal; -1 is the process's default
    log_verbosity_level = 0
    logid = ""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = type(self).__module__ == __name__  # a subclass may add attributes
        default = getattr(type(self), name) if is_ours and name[0] != "_" else getattr(type(self), name, None)
        try:
            if isinstance(default, str):
                value = os.fsdecode(value)
            elif isinstance(default, int):
                value = type(default)(value if isinstance(value, np.bool_) else operator.index(value))
        except (TypeError, ValueError):
            raise TypeError(f"{name} must have type {type(default).__name__}, got {value!r}") from None
        super().__setattr__(name, value)

    def _add_entry(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"a config entry's key and value are strings, got {key!r} and {value!r}")
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Fail(f"there is no config entry {key!r}")
        return self._entries[key]


class RunOptions(_Options):
    only_execute_path_to_fetches = False

    def __init__(self) -> None:
        super().__init__()
        self._stop = ctypes.c_int64(0)  # generated code reads this word

    @property
    def terminate(self) -> bool:
        """Set from any thread, it ends the runs that use these options."""
        return bool(self._stop.value)

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.value = bool(value)

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry

    def add_active_adapter(self, adapter: Any) -> None:
        raise Unsupported("LoRA adapters are not supported; put the adapter's weights in the feed")


class SessionOptions(_Options):
    intra_op_num_threads = 0  # 0: one for each processor that the process may use
    use_per_session_threads = True
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath = ""
    enable_profiling = False
    profile_file_prefix = "onnxruntime_profile_"
    # These tune parts of onnxruntime that onnxjit does not have.
    inter_op_num_threads = 0
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    use_deterministic_compute = False

    def __init__(self) -> None:
        super().__init__()
        self._sizes_by_name: dict[str, int] = {}
        self._sizes_by_denotation: dict[str, int] = {}
        self._initializers: dict[str, np.ndarray] = {}
        self._files: dict[str, bytes] = {}
        self._providers: list[tuple[str, Mapping[str, str]]] = []

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update({k: v.copy() if isinstance(v, dict | list) else v for k, v in vars(self).items()})
        return other

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = _size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = _size(denotation, size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Use `value` in place of the model's initializer of that name."""
        self._initializers[name] = np.array(value, order="C")

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[os.path.normpath(name)] = bytes(buffer)[:length]

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_custom_ops_library(self, path: str) -> None:
        raise Unsupported(
            f"native operator libraries such as {path!r} need onnxruntime itself; "
            "export the model with standard operators, or define the custom ones with onnxjit.custom_op"
        )

    def _is_set(self, key: str) -> bool:
        return self._entries.get(key) == "1"

    def _check_supported(self) -> None:
        formats = [self._entries.get(f"session.{action}_model_format") for action in ("load", "save")]
        if "ORT" in formats or self.optimized_model_filepath.lower().endswith(".ort"):
            raise Unsupported("the .ort format is onnxruntime's own; use .onnx files")
        if self._is_set("ep.context_enable"):
            raise Unsupported("ep.context_enable is not supported; compiled code is kept in ONNXJIT_CACHE_DIR instead")


def _size(name: str, size: int) -> int:
    if operator.index(size) < 0:
        raise InvalidArgument(f"the size of {name!r} cannot be negative, got {size}")
    return operator.index(size)
