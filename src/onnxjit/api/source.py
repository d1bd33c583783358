"""Where a model came from."""

import os
import weakref
from pathlib import Path

from onnxjit.errors import Fail, InvalidArgument, NoSuchFile
from onnxjit.runtime import cache


class Source:
    """A model's bytes. A file is held open, so that later variants compile even once it is deleted."""

    def __init__(self, model: str | os.PathLike[str] | bytes) -> None:
        self.path: Path | None = None
        self.folder: Path | None = None
        self._data: bytes | None = None
        if isinstance(model, bytes | bytearray | memoryview):
            self._data = bytes(model)
            self.checksum = cache.checksum(self._data)
        elif isinstance(model, str | os.PathLike):
            self.path = Path(model).absolute()
            self.folder = self.path.parent
            self._descriptor = self._open(self.path)
            self.checksum = cache.file_checksum(self._descriptor)
        else:
            raise TypeError(f"a model is a path or bytes, got {type(model).__name__}")

    def _open(self, path: Path) -> int:
        try:
            with path.open("rb") as file:
                descriptor = os.dup(file.fileno())
        except OSError as error:
            kind = NoSuchFile if isinstance(error, FileNotFoundError) else InvalidArgument
            raise kind(f"cannot open {str(path)!r}: {error.strerror}") from None
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def external_checksum(self, name: str) -> str:
        return cache.file_checksum(self._open((self.folder or Path()) / name))

    def read(self) -> bytes:
        if self._data is not None:
            return self._data
        data = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        if cache.checksum(data) != self.checksum:
            raise Fail(f"{str(self.path)!r} was overwritten after the session opened it; open a new session")
        return data
