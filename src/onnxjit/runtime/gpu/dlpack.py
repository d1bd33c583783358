"""DLPack for device tensors.

NumPy makes and consumes the capsules, and so manages their lifetimes. It is shown a host tensor of unsigned
integers, which it never reads, and the true device and type are swapped into or out of the capsule.
"""

import ctypes
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxjit.runtime.gpu.arrays import DeviceArray
from onnxjit.runtime.gpu.driver import Driver, Pointer
from onnxjit.runtime.program import dtype_named

_HOST = 1
DEVICE_TYPES = {"cuda": 2, "opencl": 4}
_UNSIGNED = 1
_KINDS = {"int": 0, "uint": _UNSIGNED, "float": 2, "bfloat": 4}
_CODES = {f"{kind}{bits}": (code, bits) for kind, code in _KINDS.items() for bits in (8, 16, 32, 64)}
_CODES |= {"bool": (6, 8), "float8_e4m3fn": (10, 8), "float8_e4m3fnuz": (11, 8), "float8_e5m2": (12, 8)}
_CODES |= {"float8_e5m2fnuz": (13, 8), "float8_e8m0fnu": (14, 8)}
_NAMES = {code: name for name, code in _CODES.items() if name not in ("float8", "bfloat8", "bfloat32", "bfloat64")}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        *((name, ctypes.c_void_p) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )


def _inside(capsule: Any) -> _Tensor:
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents


def device_of(array: DeviceArray) -> tuple[int, int]:
    return DEVICE_TYPES[array.driver.device_type], array.driver.device_id


def export(array: DeviceArray) -> Any:
    """A capsule that keeps the array alive."""
    if array.dtype.name not in _CODES:
        raise BufferError(f"DLPack has no type for {array.dtype.name}")
    block, offset = array.pointer
    form = {"shape": array.shape, "typestr": f"=u{array.dtype.itemsize}", "data": (block.address, False), "version": 3}
    capsule = np.asarray(types.SimpleNamespace(__array_interface__=form, owner=array)).__dlpack__()
    tensor = _inside(capsule)
    tensor.device_type, tensor.device_id = device_of(array)
    tensor.code, tensor.byte_offset = _CODES[array.dtype.name][0], offset
    return capsule


def adopt(source: Any, driver_for: Callable[[str, int], Driver]) -> DeviceArray:
    """A view of another library's device tensor, which it keeps alive."""
    capsule = source.__dlpack__()
    tensor = _inside(capsule)
    device_type, code = tensor.device_type, tensor.code
    kind = next((name for name, number in DEVICE_TYPES.items() if number == device_type), None)
    if kind is None or tensor.lanes != 1 or (code, tensor.bits) not in _NAMES:
        raise BufferError(f"DLPack's device {device_type} or its type {code, tensor.bits} is not supported")
    driver, dtype = driver_for(kind, tensor.device_id), dtype_named(_NAMES[code, tensor.bits])
    tensor.device_type, tensor.code = _HOST, _UNSIGNED
    try:
        view = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule))
        shape, size, is_dense, owner = view.shape, view.nbytes, view.flags.c_contiguous, view.base
        del view  # a debugger that printed it would crash
    finally:
        tensor.device_type, tensor.code = device_type, code
    if not is_dense:
        raise BufferError("a device tensor must be contiguous")
    block = driver.wrap(tensor.data, tensor.byte_offset + size, owner)
    return DeviceArray(driver, Pointer(block, tensor.byte_offset), shape, dtype)
