"""What users may pass where an array is expected."""

from typing import Any

import numpy as np

from onnxjit.api.feeds import MAX_EXTENT
from onnxjit.api.values import OrtValue, tensor_for
from onnxjit.errors import InvalidArgument
from onnxjit.frontend.tensors import TYPE_NUMBERS
from onnxjit.runtime.gpu.arrays import DeviceArray
from onnxjit.runtime.gpu.driver import Driver


def is_literal(value: Any) -> bool:
    """Whether `value` is a Python number, or lists of them. Such a value has no element type of its own."""
    return type(value) in (bool, int, float) or (type(value) in (list, tuple) and all(map(is_literal, value)))


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | OrtValue) or hasattr(type(value), "__dlpack__")


def view(value: Any) -> np.ndarray:
    """An array over the memory of something that `is_array`."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    try:
        return value.numpy() if isinstance(value, OrtValue) else np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InvalidArgument(f"cannot read the {type(value).__name__} through DLPack: {error}") from None


def resident(value: Any, driver: Driver) -> DeviceArray | None:
    """`value`, if it is a tensor on this device."""
    if not hasattr(type(value), "__dlpack_device__") or isinstance(value, np.ndarray):
        return None
    try:
        found = tensor_for(driver, value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value))
    except (BufferError, RuntimeError, TypeError) as error:
        raise InvalidArgument(f"cannot read the {type(value).__name__} through DLPack: {error}") from None
    return found if isinstance(found, DeviceArray) else None


def _from_numbers(value: Any, dtype: np.dtype[Any] | None) -> np.ndarray:
    try:
        natural = np.array(value)
        if dtype is None:
            return natural if natural.size else natural.astype(np.int64)
        array = np.array(value, dtype)
    except (ValueError, OverflowError) as error:
        raise InvalidArgument(f"cannot make an array of {value!r}: {error}") from None
    if dtype.kind in "biu" and (array != natural).any():
        raise InvalidArgument(f"{value!r} cannot be held as {dtype.name}")
    return array


def element_type(spelled: Any) -> np.dtype[Any]:
    """The type that NumPy reads `spelled` as, if a program can hold it."""
    return dense(np.empty(0, spelled)).dtype


def dense(value: Any, dtype: np.dtype[Any] | None = None) -> np.ndarray:
    """`value` as a program reads it. `dtype` is for Python numbers and lists: arrays keep their own."""
    if not is_array(value) and not isinstance(value, int | float | list | tuple):
        raise InvalidArgument(f"expected an array, a DLPack tensor or a number, got {type(value).__name__}")
    array = view(value) if is_array(value) else _from_numbers(value, dtype)
    if array.dtype not in TYPE_NUMBERS:
        if array.dtype.isnative or array.dtype.newbyteorder() not in TYPE_NUMBERS:
            raise InvalidArgument(f"the element type {array.dtype} is not supported")
        array = array.astype(array.dtype.newbyteorder())
    if max(array.shape, default=0) > MAX_EXTENT:
        raise InvalidArgument(f"an axis holds at most {MAX_EXTENT} elements, got the shape {list(array.shape)}")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
