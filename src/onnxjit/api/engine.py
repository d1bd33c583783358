"""A model's programs: finding or compiling the one that a feed needs, and running it."""

import ctypes
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxjit.api import feeds
from onnxjit.api.source import Source
from onnxjit.backends.cpu import targets
from onnxjit.errors import Fail, Unsupported
from onnxjit.runtime import cache, linker
from onnxjit.runtime.artifact import Artifact
from onnxjit.runtime.program import Call, Program, WrongVariant
from onnxjit.runtime.variant import Sizes, Variant

if TYPE_CHECKING:
    from onnxjit.compiler import Compiler

MAX_VARIANTS = 32
MAX_CALLS = 4096  # remembered combinations of input shapes
MAX_PINNED_BYTES = 1 << 16

_support_lock = threading.Lock()
_supports: list[linker.Support] = []


def _support() -> linker.Support:
    def build() -> Artifact:
        from onnxjit.backends.cpu.compile import compile_support

        return compile_support(plainest)

    plainest = targets.supported()[-1]
    with _support_lock:
        if not _supports:
            _supports.append(linker.Support(cache.fetch(["support", plainest.name], build).code))
    return _supports[0]


class Engine:
    def __init__(
        self, source: Source, threads: int, exact: bool, fixed_sizes: Mapping[str, int], log: Callable[[int, str], None]
    ) -> None:
        self.source, self.threads, self.exact, self.log = source, threads, exact, log
        self.target = targets.chosen()
        self._lock = threading.RLock()
        self._compiler: Compiler | None = None
        self._programs: dict[Variant, Program | list[str]] = {}  # or the inputs whose values it waits for
        self._calls: dict[tuple[Any, ...], Call] = {}
        header = cache.fetch(["header", source.checksum], lambda: self._open_compiler().header()).description
        self.signature: dict[str, Any] = header["signature"]
        self._external = {name: source.external_checksum(name) for name in header["external"]}
        self._required, self._optional = self.signature["inputs"], self.signature["overridable"]
        for declared in self._required:
            for field in ("sizes", "shape"):
                declared[field] = declared[field] and [fixed_sizes.get(size, size) for size in declared[field]]
        self._names = [declared["name"] for declared in self._required]
        if all(declared["sizes"] is not None for declared in self._required):
            self._program(self._variant(dict.fromkeys(self._names, 0)))
        self._compiler = None  # it holds a copy of the weights

    def run(self, feed: Mapping[str, Any], stop: ctypes.c_int64 | None = None) -> list[np.ndarray]:
        """All the model's outputs."""
        try:
            arrays = [feed[name] for name in self._names]
            call = self._calls[(len(feed), *[(array.shape, array.strides, array.dtype) for array in arrays])]
        except (KeyError, AttributeError, TypeError, IndexError):
            pass
        else:
            try:
                return call.program.run(call, arrays, stop)
            except WrongVariant:
                pass
        return self._run_unfamiliar(feeds.checked(feed, self._required, self._optional), stop)

    def _run_unfamiliar(self, feed: dict[str, np.ndarray], stop: ctypes.c_int64 | None) -> list[np.ndarray]:
        arrays = list(feed.values())
        key = (len(feed), *[(array.shape, array.strides, array.dtype) for array in arrays])
        for variant, program in self._candidates(feed):
            call = self._calls.get(key)
            if call is None or call.program is not program:
                call = Call(program, [array.shape for array in arrays])
            try:
                outputs = program.run(call, arrays, stop)
            except WrongVariant:
                continue
            if not variant.values and len(feed) == len(self._names):
                if len(self._calls) >= MAX_CALLS:
                    self._calls.clear()
                self._calls[key] = call
            return outputs
        raise Fail("no variant of the model accepts this feed")

    def _variant(self, ranks: Mapping[str, int]) -> Variant:
        def sizes(declared: feeds.Declaration) -> Sizes:
            return (None,) * ranks[declared["name"]] if declared["sizes"] is None else tuple(declared["sizes"])

        given = (d for d in (*self._required, *self._optional) if d["name"] in ranks)
        return Variant(tuple((d["name"], d["dtype"], sizes(d)) for d in given), self.exact)

    def _candidates(self, feed: Mapping[str, np.ndarray]) -> Iterator[tuple[Variant, Program]]:
        """Programs that may suit the feed: those in hand, then new ones, the last of which assumes nothing."""
        plain = self._variant({name: array.ndim for name, array in feed.items()})
        shapes = tuple((name, array.shape) for name, array in feed.items())
        tried = set()
        for variant, program in sorted(self._programs.copy().items(), key=lambda item: not item[0].optimistic):
            if isinstance(program, Program) and variant.inputs == plain.inputs:
                pinned = dict(variant.shapes or ())
                if all(feed[n].shape == pinned[n] and feed[n].tobytes().hex() == data for n, data in variant.values):
                    tried.add(variant)
                    yield variant, program
        for optimistic in (True, False):
            variant = plain._replace(optimistic=optimistic)
            try:
                while isinstance(found := self._program(variant), list):
                    values = (*variant.values, *((name, _pinned_value(name, feed[name])) for name in found))
                    variant = variant._replace(shapes=shapes, values=values)
            finally:
                self._compiler = None
            if variant not in tried:
                yield variant, found

    def _open_compiler(self) -> "Compiler":
        from onnxjit.compiler import Compiler

        compiler = self._compiler = self._compiler or Compiler(self.source.read(), self.source.folder)
        return compiler

    def _program(self, variant: Variant) -> Program | list[str]:
        def build() -> Artifact:
            start = time.perf_counter()
            artifact = self._open_compiler().program(variant, self.target)
            self.log(logging.INFO, f"compiled for {self.target.name} in {time.perf_counter() - start:.2f} s")
            return artifact

        with self._lock:
            if variant not in self._programs:
                artifact = cache.fetch([self.source.checksum, self._external, self.target.name, variant], build)
                if len(self._programs) >= MAX_VARIANTS:
                    del self._programs[next(iter(self._programs))]
                    self._calls.clear()
                needs = artifact.description.get("needs")
                self._programs[variant] = (
                    Program(artifact, _support(), len(variant.inputs), self.threads) if needs is None else needs
                )
            return self._programs[variant]


def _pinned_value(name: str, array: np.ndarray) -> str:
    if array.nbytes > MAX_PINNED_BYTES:
        raise Unsupported(f"a rank, an axis or a filter's size depends on the values of the large input {name!r}")
    return array.tobytes().hex()
