"""OrtValue: a tensor in the host's memory or in a device's."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from onnxjit.api.providers import driver_for
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.runtime import memory
from onnxjit.runtime.gpu import dlpack
from onnxjit.runtime.gpu.arrays import Array, DeviceArray
from onnxjit.runtime.gpu.driver import Driver


def device_named(device_type: str, device_id: int) -> Driver | None:
    """None for the host."""
    return None if device_type.lower() == "cpu" else driver_for(device_type, device_id)


def tensor_for(driver: Driver, value: Any) -> Any:
    """What an OrtValue holds, if that is on the host or on this device. Any other value stays as it is."""
    if isinstance(value, OrtValue) and (isinstance(value.tensor, np.ndarray) or value.tensor.is_on(driver)):
        return value.tensor
    return value


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """`element_type` is a NumPy type, or a type's number in ONNX."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from onnxjit.frontend.tensors import DTYPES

    if element_type not in DTYPES:
        raise Unsupported(f"ONNX's element type {element_type} is not supported")
    return DTYPES[element_type]


class OrtValue:
    """On the host, it shares memory with the array that it is made from, if that is contiguous."""

    def __init__(self, array: Array) -> None:
        if not isinstance(array, Array):
            raise InvalidArgument(f"an OrtValue is made from a NumPy array, got {type(array).__name__}")
        self.tensor: Array = array if isinstance(array, DeviceArray) else np.asarray(array, order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls, array: np.ndarray, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        value, driver = cls(array), device_named(device_type, device_id)
        if driver is None:
            return value
        if array.dtype.hasobject or array.dtype.kind in "SUT" or not array.dtype.isnative:
            raise InvalidArgument(f"a device holds only numbers in the host's byte order, got {array.dtype}")
        return cls(DeviceArray.from_host(driver, array))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> Self:
        """Read the bits of `data` as another type of the same size."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"{data.dtype.name} cannot be read as {dtype.name}, whose size differs")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        is_on_device = (
            hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in dlpack.DEVICE_TYPES.values()
        )
        return cls(dlpack.adopt(data, driver_for) if is_on_device else np.from_dlpack(data))

    def numpy(self) -> np.ndarray:
        """A view of a tensor on the host, or a copy of one on a device."""
        return np.asarray(self.tensor).view()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.tensor if isinstance(self.tensor, DeviceArray) else self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if isinstance(self.tensor, np.ndarray):
            return self.tensor.__dlpack__(**options)
        if options.get("copy") or options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("a device tensor is shared only where it is; numpy() gives a copy on the host")
        return dlpack.export(self.tensor)  # a run ends only when its work has, so no stream needs to wait

    def __dlpack_device__(self) -> tuple[int, int]:
        return (
            dlpack.device_of(self.tensor) if isinstance(self.tensor, DeviceArray) else self.tensor.__dlpack_device__()
        )

    def update_inplace(self, data: "np.ndarray | OrtValue") -> None:
        source, target = data.tensor if isinstance(data, OrtValue) else np.asarray(data), self.tensor
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise InvalidArgument(f"expected {target.size} of {target.dtype}, got {source.size} of {source.dtype}")
        if isinstance(target, DeviceArray):
            target.assign(source)
        else:
            target[...] = np.asarray(source).reshape(target.shape)

    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    def element_type(self) -> int:
        from onnxjit.frontend.tensors import TYPE_NUMBERS

        return TYPE_NUMBERS[self.tensor.dtype]

    def data_type(self) -> str:
        from onnxjit.frontend.tensors import type_name

        return f"tensor({type_name(self.element_type())})"

    def data_ptr(self) -> int:
        """On OpenCL, the buffer's `cl_mem` handle."""
        if isinstance(self.tensor, DeviceArray):
            return self.tensor.pointer.block.address + self.tensor.pointer.offset
        return memory.address(self.tensor)

    def tensor_size_in_bytes(self) -> int:
        return self.tensor.nbytes

    def device_name(self) -> str:
        return self.tensor.driver.device_type if isinstance(self.tensor, DeviceArray) else "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False
