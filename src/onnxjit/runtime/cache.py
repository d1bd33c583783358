"""The disk cache. It is disposable: whatever is missing, damaged or unwritable is compiled again.

An entry is a checksum, a line of JSON and an object file. Weights are files of their own, named by their
checksum, so that variants share them. Files appear by renaming, so readers never see half of one.
Using a file renews its modification time, and the oldest go when the folder outgrows its limit.
"""

import contextlib
import functools
import json
import mmap
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import xxhash

from onnxjit.errors import InvalidArgument
from onnxjit.runtime import memory
from onnxjit.runtime.artifact import Artifact

CHECKSUM_LENGTH = 32
DEFAULT_LIMIT_MB = 8192
MAPPED_BYTES = 1 << 20  # smaller weights are read, as a mapping holds a file descriptor
_OUR_NAMES = r"[0-9a-f]{32}\.(entry|weights|[0-9a-f]{16}\.partial)"  # the folder may hold other files too

_written_since_eviction: dict[Path, int] = {}


def checksum(data: Any) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def pieces(descriptor: int, size: int) -> Iterator[bytes]:
    """A file's content. The descriptor's position, which forked processes share, is not used."""
    offset, end = 0, os.fstat(descriptor).st_size
    while piece := os.pread(descriptor, min(size, end - offset), offset):
        yield piece
        offset += len(piece)


def file_checksum(descriptor: int) -> str:
    """Reads in pieces, so that a large file never counts against the process's memory."""
    state = xxhash.xxh3_128()
    for piece in pieces(descriptor, 1 << 18):
        state.update(piece)
    return state.hexdigest()


def folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("ONNXJIT_CACHE_DIR") or base / "onnxjit")


def limit_bytes() -> int:
    setting = os.environ.get("ONNXJIT_CACHE_MB") or str(DEFAULT_LIMIT_MB)
    if not setting.isdecimal():
        raise InvalidArgument(f"ONNXJIT_CACHE_MB must be a whole number of megabytes, got {setting!r}")
    return int(setting) << 20


@functools.cache
def _compiler_checksum() -> str:
    """A frozen or zipped application has no sources, and only the version tells its releases apart."""
    versions = f"{sys.modules['onnxjit'].__version__} {llvmlite.__version__} {sys.platform}"
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return checksum(b"".join([versions.encode(), *(source.read_bytes() for source in sources)]))


def _path(key: Any) -> Path:
    return folder() / f"{checksum(json.dumps([_compiler_checksum(), key]).encode())}.entry"


def _seal(path: Path, content: bytes) -> bytes:
    """It covers the name too, or an entry that was renamed would run in place of another."""
    return checksum(path.name.encode() + content).encode()


def _open_trusted(path: Path) -> Any:
    """The cache holds code, so a file that another user could have written counts as missing."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode) or status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o022:
        file.close()
        raise PermissionError(path)
    with contextlib.suppress(OSError):  # a read-only cache still serves
        os.utime(file.fileno())
    return file


def _read_weights(file: Any) -> np.ndarray:
    size = os.fstat(file.fileno()).st_size
    if size >= MAPPED_BYTES:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    weights = memory.aligned(size)
    file.readinto(weights)
    return weights


def load(key: Any) -> Artifact | None:
    """The entry for `key`, which is made of JSON values."""
    try:
        with _open_trusted(path := _path(key)) as file:
            expected, content = file.read(CHECKSUM_LENGTH), file.read()
        if _seal(path, content) != expected:
            return None
        header, _, code = content.partition(b"\n")
        description, weights_name = json.loads(header)
        if weights_name is None:
            return Artifact(description, code)
        with _open_trusted(folder() / f"{weights_name}.weights") as file:
            weights = _read_weights(file)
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


def files() -> dict[Path, int]:
    """The size of each of the cache's files, the most recently used first."""
    found = []
    for entry in os.scandir(folder()) if folder().exists() else ():
        with contextlib.suppress(FileNotFoundError):  # another process is evicting
            if re.fullmatch(_OUR_NAMES, entry.name):
                found.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    return {Path(path): size for _, size, path in sorted(found, reverse=True)}


def _evict(room: int) -> None:
    """Delete the least recently used files until the rest fit in `room` bytes."""
    for path, size in files().items():
        if (room := room - size) < 0:
            path.unlink(missing_ok=True)


def _make_room(size: int, limit: int) -> None:
    """Listing a large folder is slow, so each eviction also makes room for the small entries that follow."""
    spare = min(limit // 16, limit - size)
    written = _written_since_eviction.get(folder(), limit) + size
    if written > limit // 16:
        _evict(limit - size - spare)
        written = limit // 16 - spare
    _written_since_eviction[folder()] = written


def store(key: Any, artifact: Artifact) -> None:
    weights_name = checksum(artifact.weights) if artifact.weights.size else None
    content = json.dumps([artifact.description, weights_name]).encode() + b"\n" + artifact.code
    size, limit = CHECKSUM_LENGTH + len(content) + artifact.weights.size, limit_bytes()
    if size > limit:
        return
    with contextlib.suppress(OSError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        _make_room(size, limit)
        if weights_name:
            _write(folder() / f"{weights_name}.weights", artifact.weights)
        _write(path := _path(key), _seal(path, content), content)


def fetch(key: Any, build: Callable[[], Artifact]) -> Artifact:
    artifact = load(key)
    if artifact is None:
        store(key, artifact := build())
    return artifact
