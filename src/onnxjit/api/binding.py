"""IOBinding: inputs and outputs that are named ahead of a run."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxjit.api.engine import BoundFeed
from onnxjit.api.options import RunOptions
from onnxjit.api.values import OrtValue, device_named, dtype_of
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.runtime.gpu.arrays import DeviceArray, is_same_device
from onnxjit.runtime.gpu.driver import Driver, Pointer

if TYPE_CHECKING:
    from onnxjit.api.session import InferenceSession

_PACKED = ("int2", "uint2", "int4", "uint4", "float4", "float6")  # onnxruntime puts several of these in a byte


def _value_at(driver: Driver | None, pointer: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    dtype = dtype_of(element_type)
    if dtype.name.startswith(_PACKED):
        raise Unsupported(f"{dtype.name} cannot be bound by address; bind an ml_dtypes array")
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (size and not pointer):
        raise InvalidArgument(f"there is no tensor of shape {list(shape)} at the address {pointer}")
    if driver is not None and size:
        return OrtValue(DeviceArray(driver, Pointer(driver.wrap(pointer, size, None)), shape, dtype))
    buffer = (ctypes.c_char * size).from_address(pointer) if size else bytearray()
    return OrtValue(np.frombuffer(memoryview(buffer), np.uint8).view(dtype).reshape(shape))


def _placed(name: str, result: Any, bound: OrtValue | Driver | None) -> OrtValue:
    """An output where it was asked for. Only one that the run could not put there is copied."""
    if not isinstance(bound, OrtValue):
        if bound is None or isinstance(result, DeviceArray):
            return OrtValue(result)
        return OrtValue.ortvalue_from_numpy(result, bound.device_type, bound.device_id)
    target, value = bound.tensor, OrtValue(result)
    if (target.dtype, target.shape) != (result.dtype, result.shape):
        raise InvalidArgument(
            f"output {name!r} is {result.dtype.name} {list(result.shape)}, "
            f"but it is bound to {target.dtype.name} {list(target.shape)}"
        )
    if target is not result:
        bound.update_inplace(value)
    return bound


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | Driver | None] = {}  # or where the run allocates it: None is the host
        self._results: list[OrtValue] = []
        self._last: tuple[object, Callable[[], bool]] | None = None  # an engine, and its last run's `Targets.repeat`

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._last = None
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._last = None
        self._inputs[name] = ortvalue if isinstance(ortvalue.tensor, DeviceArray) else ortvalue.numpy()

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_ortvalue_input(name, _value_at(device_named(device_type, device_id), buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._last = None
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        self._last = None
        driver = device_named(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = driver
        elif element_type is None or shape is None:
            raise InvalidArgument(f"output {name!r} is bound to an address, so it needs an element_type and a shape")
        else:
            self._outputs[name] = _value_at(driver, buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [np.array(value) for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._last = None
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._last = None
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run waits for the device before it starts and before it ends, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, session: "InferenceSession", run_options: RunOptions | None) -> None:
        if session is not self._session:
            raise InvalidArgument("an IOBinding serves only the session that made it")
        if not self._outputs:
            raise InvalidArgument("no output is bound")
        engine, last = session._engine, self._last
        if last and last[0] is engine and run_options is None and session._profile is None and last[1]():
            return
        self._last, feed = None, BoundFeed(self._inputs, self._kept(engine.driver))
        arrays = session._run(list(self._outputs), feed if feed.outputs else self._inputs, run_options)
        self._results = [
            _placed(name, x, bound) for (name, bound), x in zip(self._outputs.items(), arrays, strict=True)
        ]
        if feed.targets.repeat and all(
            x is feed.outputs.get(name) for name, x in zip(self._outputs, arrays, strict=True)
        ):
            self._last = engine, feed.targets.repeat

    def _kept(self, driver: Driver | None) -> dict[str, DeviceArray | None]:
        """The outputs that are bound to the device that computes them."""
        kept: dict[str, DeviceArray | None] = {}
        for name, bound in self._outputs.items():
            if not isinstance(bound, OrtValue):
                if is_same_device(bound, driver):
                    kept[name] = None
            elif isinstance(bound.tensor, DeviceArray) and bound.tensor.is_on(driver):
                kept[name] = bound.tensor
        return kept
