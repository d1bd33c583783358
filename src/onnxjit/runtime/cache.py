"""The disk cache. It is disposable: whatever is missing, damaged or unwritable is compiled again.

An entry is a checksum, a line of JSON and an object file. Weights are files of their own, named by their
checksum, so that variants share them. Files appear by renaming, so readers never see half of one.
"""

import contextlib
import functools
import json
import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import xxhash

from onnxjit.runtime.artifact import Artifact

CHECKSUM_LENGTH = 32


def checksum(data: Any) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def file_checksum(descriptor: int) -> str:
    """Reads in pieces, so that a large file never counts against the process's memory."""
    state, offset = xxhash.xxh3_128(), 0
    while piece := os.pread(descriptor, 1 << 18, offset):
        state.update(piece)
        offset += len(piece)
    return state.hexdigest()


def folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("ONNXJIT_CACHE_DIR") or base / "onnxjit")


@functools.cache
def _compiler_checksum() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return checksum(b"".join([llvmlite.__version__.encode(), *(source.read_bytes() for source in sources)]))


def _path(key: Any) -> Path:
    return folder() / f"{checksum(json.dumps([_compiler_checksum(), key]).encode())}.entry"


def _open_trusted(path: Path) -> Any:
    """The cache holds code, so a file that another user could have written counts as missing."""
    file = path.open("rb")
    status = os.fstat(file.fileno())
    if status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o022:
        file.close()
        raise PermissionError(path)
    return file


def load(key: Any) -> Artifact | None:
    """The entry for `key`, which is made of JSON values."""
    try:
        with _open_trusted(_path(key)) as file:
            expected, content = file.read(CHECKSUM_LENGTH), file.read()
        if checksum(content).encode() != expected:
            return None
        header, _, code = content.partition(b"\n")
        description, weights_name = json.loads(header)
        if weights_name is None:
            return Artifact(description, code)
        with _open_trusted(folder() / f"{weights_name}.weights") as file:
            weights = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        return Artifact(description, code, weights) if checksum(weights) == weights_name else None
    except (OSError, ValueError):
        return None


def _write(path: Path, *parts: Any) -> None:
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(parts)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def store(key: Any, artifact: Artifact) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        weights_name = checksum(artifact.weights) if artifact.weights.size else None
        if weights_name:
            _write(folder() / f"{weights_name}.weights", artifact.weights)
        content = json.dumps([artifact.description, weights_name]).encode() + b"\n" + artifact.code
        _write(_path(key), checksum(content).encode(), content)


def fetch(key: Any, build: Callable[[], Artifact]) -> Artifact:
    artifact = load(key)
    if artifact is None:
        store(key, artifact := build())
    return artifact
