"""The CUDA back end: Triton kernels, launched through the driver API. `runtime.gpu.driver` describes this module."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxjit.backends.gpu.interface import Generator
    from onnxjit.runtime.gpu.driver import Driver


def open_driver(options: Mapping[str, str]) -> Driver:
    device_id, use_tf32 = int(options.get("device_id", "0")), options.get("use_tf32") == "1"
    if options.get("interpreter", os.environ.get("ONNXJIT_CUDA_INTERPRETER")) == "1":
        from onnxjit.backends.cuda.interpreter import Interpreter

        return Interpreter(device_id, use_tf32)
    from onnxjit.backends.cuda.driver import Device

    return Device(device_id, use_tf32)


def generator(driver: Any) -> Generator:
    from onnxjit.backends.cuda.codegen import Generator, TextGenerator

    return (Generator if driver.is_gpu else TextGenerator)(driver.target)
