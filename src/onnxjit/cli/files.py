"""Values in files: NumPy's .npy and .npz, and the .pb of ONNX's test data. None of them may hold a pickle."""

import contextlib
import re
import urllib.parse
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxjit.errors import InvalidArgument

_UNSAFE_IN_A_FILE_NAME = re.compile(r"[%/\\]|[^ -~\w]")


@contextlib.contextmanager
def _reading(path: Path, form: str, *errors: type[Exception]) -> Iterator[None]:
    errors = (ValueError, EOFError, *errors)
    try:
        yield
    except errors as error:
        raise InvalidArgument(f"{str(path)!r} is not a {form}: {error}") from None


def read_npy(path: Path) -> np.ndarray:
    with _reading(path, ".npy file of numbers or text"), path.open("rb") as file:
        return np.lib.format.read_array(file)


def read_npz(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    with _reading(path, ".npz file of numbers or text", zipfile.BadZipFile, zlib.error, RuntimeError):
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                with archive.open(member) as file:
                    arrays[member.removesuffix(".npy")] = np.lib.format.read_array(file)
    return arrays


def read_pb(path: Path, kind: str) -> Any:
    """A value of the type that ONNX spells `kind`."""
    import onnx
    from google.protobuf.message import DecodeError

    from onnxjit.frontend.tensors import Store

    readers: dict[str, Any] = {
        "tensor": (onnx.TensorProto, Store(path.parent).array),
        "seq": (onnx.SequenceProto, onnx.numpy_helper.to_list),
        "map": (onnx.MapProto, onnx.numpy_helper.to_dict),
        "optional": (onnx.OptionalProto, onnx.numpy_helper.to_optional),
    }
    message, convert = readers[kind.partition("(")[0]]
    with _reading(path, f"serialised {message.__name__}", DecodeError, TypeError, IndexError, KeyError):
        return convert(message.FromString(path.read_bytes()))


def member_name(name: str) -> str:
    """A tensor's name with percent escapes, so that unpacking an archive makes one plain file of it."""
    return _UNSAFE_IN_A_FILE_NAME.sub(lambda found: urllib.parse.quote(found[0], safe=""), name)


def arrays_of(name: str, value: Any) -> dict[str, np.ndarray]:
    """A value as arrays that NumPy alone can hold. Those of a sequence or a map get a suffix to `name`."""
    match value:
        case None:
            return {}
        case dict():
            return {f"{name}.keys": np.array(list(value)), f"{name}.values": np.array(list(value.values()))}
        case [dict() as first, *_]:  # the maps in a sequence share their keys
            rows = [[row[key] for key in first] for row in value]
            return {f"{name}.keys": np.array(list(first)), f"{name}.values": np.array(rows)}
        case list():
            return {f"{name}.{at}": _plain(item) for at, item in enumerate(value)}
    return {name: _plain(value)}


def _plain(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype == object:
        return array.astype(str)
    if is_narrow(array.dtype):
        return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
    return array


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether this is a type such as bfloat16 or int4, which a .npy file cannot name."""
    return dtype.type.__module__ == "ml_dtypes"


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # np.savez takes names as keywords, so it refuses an array that is called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{member_name(name)}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
