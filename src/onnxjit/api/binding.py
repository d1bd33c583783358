"""IOBinding: inputs and outputs that are named ahead of a run."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxjit.api.options import RunOptions
from onnxjit.api.values import OrtValue, check_device, dtype_of
from onnxjit.errors import InvalidArgument, Unsupported

if TYPE_CHECKING:
    from onnxjit.api.session import InferenceSession

_PACKED = ("int2", "uint2", "int4", "uint4", "float4", "float6")  # onnxruntime puts several of these in a byte


def _value_at(pointer: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    dtype = dtype_of(element_type)
    if dtype.name.startswith(_PACKED):
        raise Unsupported(f"{dtype.name} cannot be bound by address; bind an ml_dtypes array")
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or (size and not pointer):
        raise InvalidArgument(f"there is no tensor of shape {list(shape)} at the address {pointer}")
    buffer = (ctypes.c_char * size).from_address(pointer) if size else bytearray()
    return OrtValue(np.frombuffer(memoryview(buffer), np.uint8).view(dtype).reshape(shape))


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None where the run allocates
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        check_device(device_type)
        self.bind_ortvalue_input(name, _value_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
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
        check_device(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument(f"output {name!r} is bound to an address, so it needs an element_type and a shape")
        else:
            self._outputs[name] = _value_at(buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [np.array(value) for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """The host's memory needs no waiting for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, session: "InferenceSession", run_options: RunOptions | None) -> None:
        if session is not self._session:
            raise InvalidArgument("an IOBinding serves only the session that made it")
        if not self._outputs:
            raise InvalidArgument("no output is bound")
        arrays = session._run(list(self._outputs), self._inputs, run_options)
        results = []
        for (name, bound), array in zip(self._outputs.items(), arrays, strict=True):
            if bound is not None:
                target = bound.numpy()
                if (target.dtype, target.shape) != (array.dtype, array.shape):
                    raise InvalidArgument(
                        f"output {name!r} is {array.dtype.name} {list(array.shape)}, "
                        f"but it is bound to {target.dtype.name} {list(target.shape)}"
                    )
                target[...] = array
            results.append(bound or OrtValue(array))
        self._results = results
