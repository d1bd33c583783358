"""The variants of one computation: finding or compiling the one that a feed needs."""

import abc
import functools
import os
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from onnxjit.api.providers import Provider
from onnxjit.backends.cpu import targets
from onnxjit.errors import Unsupported
from onnxjit.runtime import abi, cache, linker, threads
from onnxjit.runtime.artifact import Artifact
from onnxjit.runtime.gpu.arrays import Array
from onnxjit.runtime.program import Call, Program
from onnxjit.runtime.variant import Variant

if TYPE_CHECKING:
    from onnxjit.backends.gpu.interface import Generator

MAX_VARIANTS = 32
MAX_CALLS = 4096  # remembered combinations of input shapes
MAX_PINNED_BYTES = 1 << 16

# One thread compiles or links at a time. A fork waits for it, or the child would inherit half-made state.
compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release)


@functools.cache
def _support() -> linker.Support:
    def build() -> Artifact:
        from onnxjit.backends.cpu.compile import compile_support

        return compile_support(plainest)

    plainest = targets.supported()[-1]
    return linker.Support(cache.fetch(["support", plainest.name], build).code)


class Settings(NamedTuple):
    threads: int  # 0: as many as the process may use
    exact: bool
    flush_denormals: bool
    seed: int | None
    log_threshold: int
    sizes_by_name: Mapping[str, int]
    sizes_by_denotation: Mapping[str, int]
    provider: Provider


class Programs(abc.ABC):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.threads = min(max(settings.threads, 0) or threads.available(), abi.MAX_THREADS)
        self.target, self.driver = targets.chosen(), settings.provider.driver()
        # What a cache key says about the hardware.
        self._hardware = self.target.name if self.driver is None else [settings.provider.name, self.driver.identity]
        self._programs: dict[Variant, Program | list[str]] = {}  # or the inputs whose values it waits for
        self._calls: dict[tuple[Any, ...], Call] = {}

    @abc.abstractmethod
    def _artifact(self, variant: Variant) -> Artifact:
        """The variant's program, from a cache or from the compiler."""

    def _back_end(self) -> "targets.Target | Generator":
        return self.target if self.driver is None else self.settings.provider.generator()

    def _candidates(self, plain: Variant, feed: Mapping[str, Array]) -> Iterator[tuple[Variant, Program]]:
        """Programs that may suit the feed: those in hand, then new ones, the last of which assumes nothing."""
        shapes = tuple((name, array.shape) for name, array in feed.items())
        tried = set()
        for variant, program in sorted(self._programs.copy().items(), key=lambda item: not item[0].optimistic):
            if not isinstance(program, list) and (variant.inputs, variant.gradients) == (plain.inputs, plain.gradients):
                pinned = dict(variant.shapes or ())
                if all(feed[n].shape == pinned[n] and feed[n].tobytes().hex() == data for n, data in variant.values):
                    tried.add(variant)
                    yield variant, program
        for optimistic in (True, False):
            variant = plain._replace(optimistic=optimistic)
            while isinstance(found := self._program(variant), list):
                values = (*variant.values, *((name, _pinned_value(name, feed[name])) for name in found))
                variant = variant._replace(shapes=shapes, values=values)
            if variant not in tried:
                yield variant, found

    def _remember(self, key: tuple[Any, ...], variant: Variant, call: Call) -> None:
        """Let inputs like these skip the search, unless their values chose the program."""
        if not variant.values:
            if len(self._calls) >= MAX_CALLS:
                self._calls.clear()
            self._calls[key] = call

    def _load(self, variant: Variant) -> Program | list[str]:
        artifact = self._artifact(variant)
        if "needs" in artifact.description:
            return artifact.description["needs"]
        settings = self.settings
        if self.driver is not None:
            from onnxjit.runtime.gpu.program import DeviceProgram

            return cast(Program, DeviceProgram(artifact, self.driver, settings.seed))
        return Program(artifact, _support(), len(variant.inputs), self.threads, settings.flush_denormals, settings.seed)

    def _program(self, variant: Variant) -> Program | list[str]:
        if (found := self._programs.get(variant)) is not None:
            return found
        with compiling:
            if variant not in self._programs:
                found = self._load(variant)
                if len(self._programs) >= MAX_VARIANTS:
                    del self._programs[next(iter(self._programs))]
                    self._calls.clear()
                self._programs[variant] = found
            return self._programs[variant]


def _pinned_value(name: str, array: Array) -> str:
    if array.nbytes > MAX_PINNED_BYTES:
        raise Unsupported(f"a rank, an axis or a filter's size depends on the values of the large input {name!r}")
    return array.tobytes().hex()
