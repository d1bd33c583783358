"""Where a model's bytes are, for as long as a later variant may need them."""

import contextlib
import copy
import os
import stat
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxjit.errors import Fail, InvalidArgument, NoSuchFile
from onnxjit.runtime import cache
from onnxjit.runtime.external import path_inside

MAX_HELD_FILES = 8  # some models have a file for every tensor, and descriptors are scarce


class Data:
    """Bytes in memory."""

    def __init__(self, data: bytes) -> None:
        self.data, self.checksum = data, cache.checksum(data)

    def read(self) -> bytes:
        return self.data


class File:
    """A file as it was when the session opened. If it is held, it outlives its deletion or replacement."""

    def __init__(self, path: Path, hold: bool) -> None:
        self.path, self._held = path, None
        with contextlib.ExitStack() as stack:
            descriptor = self._open(stack)
            self.checksum = cache.file_checksum(descriptor)
            if hold:
                self._held = descriptor
                weakref.finalize(self, stack.pop_all().close).atexit = False

    def _open(self, stack: contextlib.ExitStack) -> int:
        try:
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)  # opening a pipe would wait
        except OSError as error:
            kind = NoSuchFile if isinstance(error, FileNotFoundError) else InvalidArgument
            raise kind(f"cannot open {str(self.path)!r}: {error.strerror}") from None
        stack.callback(os.close, descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise InvalidArgument(f"cannot open {str(self.path)!r}: it is not a regular file")
        return descriptor

    def _changed(self) -> Fail:
        return Fail(f"{str(self.path)!r} is needed again, but was changed or deleted after the session opened it")

    @contextlib.contextmanager
    def _descriptor(self) -> Iterator[int]:
        with contextlib.ExitStack() as stack:
            if self._held is None and not self.path.is_file():
                raise self._changed()
            yield self._open(stack) if self._held is None else self._held

    def is_in_place(self) -> bool:
        """Whether the path still leads to the file that is held, if one is."""
        try:
            return self._held is None or os.path.samestat(os.stat(self.path), os.fstat(self._held))
        except OSError:
            return False

    def check_unchanged(self) -> None:
        with self._descriptor() as descriptor:
            if not self.is_in_place() or cache.file_checksum(descriptor) != self.checksum:
                raise self._changed()

    def read(self) -> bytes:
        with self._descriptor() as descriptor:
            data = b"".join(cache.pieces(descriptor, 1 << 30))
        if cache.checksum(data) != self.checksum:
            raise self._changed()
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        return Data, (self.read(),)  # a pickle must work where the file is not


class Source:
    """A model, the files of its external data, and the initializers that the user replaces."""

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        folder: str | None,
        initializers: Mapping[str, np.ndarray],
        files: Mapping[str, bytes],
    ) -> None:
        self.model: Data | File
        self.folder = Path(folder).absolute() if folder else None
        if isinstance(model, bytes | bytearray | memoryview):
            self.model = Data(bytes(model))
        elif isinstance(model, str | os.PathLike):
            self.model = File(Path(model).absolute(), hold=True)
            self.folder = self.folder or self.model.path.parent
        else:
            raise TypeError(f"a model is a path or bytes, got {type(model).__name__}")
        self.initializers = initializers
        self.outputs: Sequence[str] = ()  # in place of the model's own
        self.external: dict[str, Data | File] = {location: Data(data) for location, data in files.items()}
        replaced = {name: [a.dtype.name, a.shape, cache.checksum(a.tobytes())] for name, a in initializers.items()}
        self.model_key = [self.model.checksum, replaced, sorted(files)]

    def with_outputs(self, names: Sequence[str]) -> "Source":
        other = copy.copy(self)
        other.outputs, other.external, other.model_key = names, dict(self.external), [*self.model_key, names]
        return other

    def open_external(self, locations: Sequence[str]) -> None:
        for location in (location for location in locations if location not in self.external):
            stored = f"weights are in {location!r}"
            if self.folder is None:
                raise InvalidArgument(f"{stored}, so the model must be opened by its path")
            path_inside(self.folder, location, stored)  # a cached header may have come from another folder
            self.external[location] = File(self.folder / location, hold=len(locations) <= MAX_HELD_FILES)

    def key(self) -> list[Any]:
        """JSON values that change whenever the model or a weight does."""
        return [self.model_key, {location: content.checksum for location, content in self.external.items()}]

    @contextlib.contextmanager
    def external_on_disk(self) -> Iterator[tuple[Path | None, dict[str, str]]]:
        """A folder with the external data as the session first saw it, and any new names that it has there."""
        files = [content for content in self.external.values() if isinstance(content, File) and content.is_in_place()]
        if len(files) == len(self.external):
            try:
                yield self.folder, {}
            finally:  # afterwards, so that nothing made from a file that was being written is kept
                for file in files:
                    file.check_unchanged()
            return
        with tempfile.TemporaryDirectory(prefix="onnxjit") as folder:
            for content in self.external.values():
                Path(folder, content.checksum).write_bytes(content.read())
            yield Path(folder), {location: content.checksum for location, content in self.external.items()}
