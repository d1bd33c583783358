"""OrtValue: a tensor in the host's memory."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.runtime import memory


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise Unsupported(f"tensors can only be on the device 'cpu', got {device_type!r}")


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """`element_type` is a NumPy type, or a type's number in ONNX."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from onnxjit.frontend.tensors import DTYPES

    if element_type not in DTYPES:
        raise Unsupported(f"ONNX's element type {element_type} is not supported")
    return DTYPES[element_type]


class OrtValue:
    """It shares memory with the array that it is made from, if that is contiguous."""

    def __init__(self, array: np.ndarray) -> None:
        if not isinstance(array, np.ndarray):
            raise InvalidArgument(f"an OrtValue is made from a NumPy array, got {type(array).__name__}")
        self._array = np.asarray(array, order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls, array: np.ndarray, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        check_device(device_type)
        return cls(array)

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
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls(np.from_dlpack(data))

    def numpy(self) -> np.ndarray:
        return self._array.view()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def update_inplace(self, data: "np.ndarray | OrtValue") -> None:
        source, target = np.asarray(data), self._array
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise InvalidArgument(f"expected {target.size} of {target.dtype}, got {source.size} of {source.dtype}")
        target[...] = source.reshape(target.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        from onnxjit.frontend.tensors import TYPE_NUMBERS

        return TYPE_NUMBERS[self._array.dtype]

    def data_type(self) -> str:
        from onnxjit.frontend.tensors import type_name

        return f"tensor({type_name(self.element_type())})"

    def data_ptr(self) -> int:
        return memory.address(self._array)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False
