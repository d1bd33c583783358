"""The stream and the memory of one run at a time, kept for the next."""

import functools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxjit.runtime.gpu.arrays import DeviceArray, allocate, as_bytes
from onnxjit.runtime.gpu.driver import Block, Dispatch, Driver, Pointer
from onnxjit.runtime.memory import KEPT_BLOCKS

MAX_BATCHES = 256


@dataclass
class Batch:
    """A segment's launches, at certain addresses."""

    places: dict[int, Pointer]  # of the buffers that it allocates
    stages: list[list[Dispatch]]
    replay: Callable[[], None] | None = None
    has_run: bool = False

    @functools.cached_property
    def dispatches(self) -> list[Dispatch]:
        return [dispatch for stage in self.stages for dispatch in stage]


class Context:
    def __init__(self, driver: Driver, seed: int) -> None:
        self.driver, self.stream, self.seed = driver, driver.stream(), seed
        self.slots: dict[Hashable, Block] = {}
        self.batches: dict[Hashable, Batch] = {}
        self.is_status_clear = False
        self._uploading: list[np.ndarray] = []
        self._lent: dict[int, list[tuple[Block, weakref.ref[DeviceArray]]]] = {}

    def reserve(self, slot: Hashable, size: int, keep: int = 0) -> Pointer:
        """At least `size` bytes, the first `keep` of them as they were."""
        old = self.slots.get(slot)
        if old is None:
            self.slots[slot] = allocate(self.driver, size)
        elif old.size < size:
            self.wait()
            self.batches.clear()
            # Room to spare keeps the copying linear when a value grows step by step.
            size, old = max(size, old.size * 5 // 4), old if keep else None
            del self.slots[slot]
            self.slots[slot] = allocate(self.driver, size)
            if old is not None:
                self.stream.copy(Pointer(self.slots[slot]), Pointer(old), keep)
                self.wait()
        return Pointer(self.slots[slot])

    def lend(self, output: int, shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> DeviceArray:
        """An output that stays on the device. Reusing one that was dropped lets recorded launches be replayed."""
        lent = self._lent.setdefault(output, [])
        fitting = (at for at, (block, user) in enumerate(lent) if user() is None and size <= block.size <= 2 * size + 1)
        found = next(fitting, None)
        block = allocate(self.driver, size) if found is None else lent.pop(found)[0]
        array = DeviceArray(self.driver, Pointer(block), shape, dtype)
        lent[:] = [(block, weakref.ref(array)), *lent[: KEPT_BLOCKS - 1]]
        return array

    def remember(self, key: Hashable, batch: Batch) -> Batch:
        if len(self.batches) >= MAX_BATCHES:
            self.wait()  # one of them may be running
            self.batches.clear()
        return self.batches.setdefault(key, batch)

    def launch(self, batch: Batch) -> None:
        if batch.replay is None and batch.has_run and batch.dispatches:
            batch.replay = self.stream.record(batch.dispatches)
        if batch.replay is not None:
            batch.replay()
            return
        for dispatch in batch.dispatches:
            self.stream.launch(dispatch)
        batch.has_run = True

    def upload(self, target: Pointer, array: np.ndarray) -> None:
        if array.size:
            self._uploading.append(array)
            self.stream.upload(target, as_bytes(array))

    def download(self, source: Pointer, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        array = np.empty(shape, dtype)
        if array.size:
            self.stream.download(source, as_bytes(array))
            self._uploading.clear()
        return array

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        if size:
            self.stream.copy(target, source, size)

    def wait(self) -> None:
        self.stream.synchronize()
        self._uploading.clear()
