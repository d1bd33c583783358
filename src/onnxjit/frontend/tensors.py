"""Stored tensors as arrays: inline, sparse, or in files beside the model."""

import math
import mmap
import os
from pathlib import Path

import numpy as np
import onnx

from onnxjit.errors import Error, Fail, InvalidArgument, InvalidGraph, NoSuchFile, Unsupported
from onnxjit.frontend.limits import MAX_SPARSE_ELEMENTS
from onnxjit.frontend.structure import Weight
from onnxjit.ir.limits import check_shape
from onnxjit.runtime.external import path_inside

_Proto = onnx.TensorProto
# Every element type that the engine has, by its number in ONNX.
DTYPES: dict[int, np.dtype] = {
    number: onnx.helper.tensor_dtype_to_np_dtype(number)
    for number in _Proto.DataType.values()
    if number not in (_Proto.UNDEFINED, _Proto.STRING, _Proto.COMPLEX64, _Proto.COMPLEX128)
}
TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
_PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4": 4, "float6": 6}
_MAPPED_FILES = 256  # each mapping holds a file descriptor, and some models have a file for every tensor


def type_name(number: int) -> str:
    """An element type as ONNX's schemas spell it."""
    return _Proto.DataType.Name(number).lower() if number in _Proto.DataType.values() else f"type {number}"


def text(value: str | bytes) -> str:
    """protobuf gives bytes for a model's data, and for a name that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == _Proto.EXTERNAL


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def external_path(tensor: onnx.TensorProto, folder: Path | None) -> Path:
    """The file that holds `tensor`."""
    location = _entries(tensor).get("location", "")
    stored = f"the tensor {tensor.name!r} is stored in {location!r}"
    if folder is None:
        raise InvalidArgument(f"{stored}, so the model must be opened by its path and not from bytes")
    path = path_inside(folder, location, stored)
    if not os.path.isfile(path):
        raise NoSuchFile(f"{stored}, but there is no such file in {folder}")
    return path


class Store:
    """Reads one model's tensors. Arrays of external data are read-only views of the mapped files."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._mapped: dict[Path, np.ndarray] = {}

    def array(self, tensor: Weight) -> np.ndarray:
        name = tensor.values.name if isinstance(tensor, onnx.SparseTensorProto) else tensor.name
        try:
            if any(extent < 0 for extent in tensor.dims):
                raise ValueError(f"its shape {list(tensor.dims)} has a negative size")
            check_shape(tensor.dims)
            return self._dense(tensor) if isinstance(tensor, onnx.TensorProto) else self._sparse(tensor)
        except Error:
            raise
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            raise InvalidGraph(f"cannot read the tensor {name!r}: {error}") from None
        except (MemoryError, OSError) as error:
            raise Fail(f"cannot read the tensor {name!r}: {error}") from None

    def _dense(self, tensor: onnx.TensorProto) -> np.ndarray:
        if tensor.data_type == _Proto.STRING:
            return np.array(list(map(text, tensor.string_data)), object).reshape(tensor.dims)
        if tensor.data_type not in DTYPES:
            raise Unsupported(f"the tensor {tensor.name!r} has the unsupported type {type_name(tensor.data_type)}")
        if not is_external(tensor):
            return onnx.numpy_helper.to_array(tensor)
        dtype = DTYPES[tensor.data_type]
        bits = _PACKED_BITS.get(dtype.name.partition("_")[0], 8 * dtype.itemsize)
        data = self._external_bytes(tensor, (math.prod(tensor.dims) * bits + 7) // 8)
        if bits < 8:
            packed = _Proto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
            return onnx.numpy_helper.to_array(packed)
        return np.require(data.view(dtype), requirements="A").reshape(tensor.dims)

    def _external_bytes(self, tensor: onnx.TensorProto, size: int) -> np.ndarray:
        path, entries = external_path(tensor, self.folder), _entries(tensor)
        offset, length, available = int(entries.get("offset", 0)), int(entries.get("length", 0)), path.stat().st_size
        if length not in (0, size):
            raise ValueError(f"its shape needs {size} bytes, but its length is given as {length}")
        if not 0 <= offset <= available - size:
            raise ValueError(f"it needs {size} bytes at offset {offset}, but {path.name} has {available}")
        if path not in self._mapped:
            if not size or len(self._mapped) == _MAPPED_FILES:
                return np.fromfile(path, np.uint8, size, offset=offset)
            with path.open("rb") as file:
                self._mapped[path] = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        return self._mapped[path][offset : offset + size]

    def _sparse(self, tensor: onnx.SparseTensorProto) -> np.ndarray:
        values = self.array(tensor.values)
        if values.dtype == object:
            raise Unsupported(f"the tensor {tensor.values.name!r} holds strings, so it cannot be sparse")
        if math.prod(tensor.dims) > MAX_SPARSE_ELEMENTS:
            found = f"the sparse tensor {tensor.values.name!r} has the shape {list(tensor.dims)}"
            raise Unsupported(f"{found}, and the limit is {MAX_SPARSE_ELEMENTS:,} elements")
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if values.size:
            at = self.array(tensor.indices)
            if len(at) != values.size or at.min() < 0:
                raise ValueError(f"its {values.size} values each need an index that is not negative")
            dense.reshape(-1)[np.ravel_multi_index(tuple(at.T), dense.shape) if at.ndim == 2 else at] = values
        return dense
