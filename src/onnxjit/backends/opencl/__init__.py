"""The OpenCL back end: kernels in OpenCL C 1.2, run through pyopencl. `runtime.gpu.driver` describes these exports."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxjit.backends.opencl.compile import Generator
    from onnxjit.backends.opencl.driver import Driver


def open_driver(options: Mapping[str, str]) -> "Driver":
    from onnxjit.backends.opencl.devices import chosen

    return chosen(options)


def generator(driver: "Driver") -> "Generator":
    from onnxjit.backends.opencl.compile import Generator

    return Generator(driver.limits, driver.compile)
