"""A compiled GPU program, ready to run from any number of threads. `backends.gpu.lower` writes its description."""

import ctypes
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from onnxjit.errors import Fail
from onnxjit.runtime import cache, host
from onnxjit.runtime.artifact import Artifact
from onnxjit.runtime.gpu.arrays import Array, DeviceArray, Targets
from onnxjit.runtime.gpu.context import Context
from onnxjit.runtime.gpu.driver import Driver, Pointer
from onnxjit.runtime.gpu.run import Run, check_status
from onnxjit.runtime.gpu.segments import Segment
from onnxjit.runtime.program import dtype_named

# Variants and sessions with the same weights share them.
_resident: weakref.WeakValueDictionary[tuple[str, int, str], DeviceArray] = weakref.WeakValueDictionary()


class DeviceProgram:
    def __init__(self, artifact: Artifact, driver: Driver, seed: int | None = None) -> None:
        self.description, self.driver = artifact.description, driver
        self.seed, self.context_numbers = seed, itertools.count()
        self.kernels = driver.load(artifact.code, self.description["kernels"])
        self.dtypes = [dtype_named(name) for name, _ in self.description["outputs"]]
        key = driver.device_type, driver.device_id, cache.checksum(artifact.weights)
        self.weights = _resident[key] = _resident.get(key) or DeviceArray.from_host(driver, artifact.weights)
        offsets = ((number, buffer.get("offset")) for number, buffer in enumerate(self.description["buffers"]))
        self.constants = {n: Pointer(self.weights.pointer.block, offset) for n, offset in offsets if offset is not None}
        self.segments: dict[tuple[int, ...], Segment] = {}  # by their number and the values of their symbols
        self.host_functions: dict[int, host.Function] = {}
        self._idle: list[Context] = []

    def _context(self) -> Context:
        try:
            return self._idle.pop()
        except IndexError:
            if self.seed is None:
                return Context(self.driver, int.from_bytes(os.urandom(7)))
            return Context(self.driver, (self.seed + (next(self.context_numbers) << 40)) % 2**62)

    def run(
        self,
        call: object,
        inputs: Sequence[Array],
        stop: ctypes.c_int64 | None = None,
        timings: list[dict[str, Any]] | None = None,
        into: Targets | None = None,
    ) -> list[Any]:
        """As `Program.run`. Inputs may be on the device, and the outputs whose numbers are in `into` stay there."""
        into = Targets() if into is None else into

        def work(context: Context) -> list[Any]:
            run = Run(self, context, stop, timings, into)
            outputs = run.outputs(inputs)
            if (key := run.sole_batch()) is not None:
                into.repeat = functools.partial(self._in_context, functools.partial(self._repeat, key))
            return outputs

        return self._in_context(work)

    def _repeat(self, key: Hashable, context: Context) -> bool:
        batch, has_status = context.batches.get(key), self.description["status"] is not None
        if batch is None or not context.is_status_clear:
            return False
        self.driver.wait_for_others()
        context.is_status_clear = not has_status
        context.launch(batch)
        if has_status:
            check_status(context, self.description["messages"])
        context.is_status_clear = True
        return True

    def _in_context(self, work: Callable[[Context], Any]) -> Any:
        context = self._context()
        try:
            try:
                return work(context)
            finally:
                context.wait()
                self._idle.append(context)
        except MemoryError:
            raise Fail(f"out of memory on {self.driver.name}") from None
