"""One run of a GPU program: its steps, in order."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxjit.errors import Fail, InvalidArgument
from onnxjit.runtime.gpu import control, host_calls
from onnxjit.runtime.gpu.arrays import Array, DeviceArray, Targets
from onnxjit.runtime.gpu.context import Batch, Context
from onnxjit.runtime.gpu.driver import FOREIGN_ALIGNMENT, Dispatch, Pointer
from onnxjit.runtime.gpu.formulas import Sizes
from onnxjit.runtime.gpu.segments import Segment
from onnxjit.runtime.program import WrongVariant

if TYPE_CHECKING:
    from onnxjit.runtime.gpu.program import DeviceProgram

MAX_SEGMENTS = 1024  # remembered combinations of a segment and its sizes
Step = dict[str, Any]


def check_status(context: Context, messages: Sequence[str]) -> None:
    """Raise the error that a kernel has met, if any."""
    number, *values = context.download(Pointer(context.slots["status"]), (3,), np.int64).tolist()
    if number:
        raise InvalidArgument(messages[number - 1].format(*values))


def _is_aligned(array: DeviceArray) -> bool:
    return not (array.pointer.block.address + array.pointer.offset) % FOREIGN_ALIGNMENT


class Run:
    def __init__(
        self,
        program: DeviceProgram,
        context: Context,
        stop: ctypes.c_int64 | None,
        timings: list[dict[str, Any]] | None,
        into: Targets,
    ) -> None:
        self.program, self.description, self.context = program, program.description, context
        self.stop, self.timings, self.into = stop, timings, into
        self.places = dict(program.constants)
        self.symbols: dict[int, int] = {}
        self.lent: list[DeviceArray] = []  # the caller's tensors that kernels touch
        self.kept: dict[int, DeviceArray] = {}  # the outputs that stay on the device
        self._has_copied_input = False
        self._last_batch: Hashable = None

    def outputs(self, inputs: Sequence[Array]) -> list[Array]:
        plan, context = self.description["plan"], self.context
        if self.into or any(isinstance(array, DeviceArray) for array in inputs):
            context.driver.wait_for_others()
        self._reset()
        for buffer, array in zip(plan["inputs"], inputs, strict=True):
            self._read_shape(buffer, array.shape)
            self.places[buffer] = self._read_input(buffer, array)
        self.follow(plan, None)
        self.check()
        context.is_status_clear = True
        sizes, results = self.sizes(), list[Array]()
        for number, (buffer, dtype) in enumerate(zip(plan["outputs"], self.program.dtypes, strict=True)):
            kept = self.kept.get(number)
            results.append(kept or context.download(self.places[buffer], self.shape(buffer, sizes), dtype))
        return results

    def sole_batch(self) -> Hashable:
        """The key of the batch that did all the work, in the caller's own tensors, or else None."""
        is_plain = len(self.description["plan"]["steps"]) == 1 and self.description["seed"] is None
        is_in_place = not self._has_copied_input and self.into and self.kept == self.into
        return self._last_batch if is_plain and is_in_place else None

    def _reset(self) -> None:
        context, status, seed = self.context, self.description["status"], self.description["seed"]
        if status is not None:
            self.places[status] = context.reserve("status", 24)
            if not context.is_status_clear:
                context.upload(self.places[status], np.zeros(3, np.int64))
            context.is_status_clear = False
        if seed is not None:
            context.seed += 1
            self.places[seed] = context.reserve("seed", 8)
            context.upload(self.places[seed], np.array([context.seed], np.int64))

    def _read_shape(self, buffer: int, shape: Sequence[int]) -> None:
        for dimension, extent in zip(self.description["buffers"][buffer]["shape"], shape, strict=True):
            is_symbol = self.description["formulas"][dimension][0] == "symbol"
            if is_symbol and self.symbols.setdefault(dimension, extent) != extent:
                raise WrongVariant("dimensions with one name differ")

    def _borrow(self, array: DeviceArray) -> Pointer:
        """A pointer that does not own the tensor, or remembered launches would keep it alive."""
        self.lent.append(array)
        block, offset = array.pointer
        return Pointer(self.context.driver.wrap(block.address, block.size, None), offset)

    def _read_input(self, buffer: int, array: Array) -> Pointer:
        if isinstance(array, DeviceArray) and array.nbytes and _is_aligned(array):
            return self._borrow(array)
        self._has_copied_input = True
        place = self.context.reserve(("input", buffer), array.nbytes)
        if isinstance(array, DeviceArray):
            self.context.copy(place, array.pointer, array.nbytes)
        else:
            self.context.upload(place, array)
        return place

    def sizes(self) -> Sizes:
        return Sizes(self.description["formulas"], self.symbols)

    def shape(self, buffer: int, sizes: Sizes) -> tuple[int, ...]:
        return sizes.of(self.description["buffers"][buffer]["shape"])

    def bytes(self, buffer: int, sizes: Sizes) -> int:
        return math.prod(self.shape(buffer, sizes)) * self.description["buffers"][buffer]["itemsize"]

    def check(self) -> None:
        if self.description["status"] is not None:
            check_status(self.context, self.description["messages"])

    def read(self, buffer: int, dtype: type) -> Any:
        """A scalar that decides what happens next."""
        self.check()
        return self.context.download(self.places[buffer], (), dtype).item()

    def check_stop(self) -> None:
        if self.stop is not None and self.stop.value:
            raise Fail("the run was ended by RunOptions.terminate")

    def follow(self, plan: Step, output_slots: Sequence[Hashable] | None) -> None:
        """The program's own plan has no `output_slots`."""
        for step in plan["steps"]:
            match step["kind"]:
                case "segment":
                    self._segment(step, output_slots)
                case "bind":
                    value = self.read(step["source"], np.int64)
                    self.symbols[step["symbol"]] = min(max(value, step["low"]), step["high"])
                case "if":
                    control.branch(self, step)
                case "loop":
                    control.loop(self, step)
                case "host":
                    host_calls.call(self, step)

    def _output(self, number: int, shape: tuple[int, ...], size: int) -> Pointer:
        if number not in self.into:
            return self.context.reserve(("output", number), size)
        target, dtype = self.into[number], self.program.dtypes[number]
        fits = target is not None and size and (target.shape, target.dtype) == (shape, dtype) and _is_aligned(target)
        if target is None or not fits or any(map(target.overlaps, self.lent)):
            target = self.context.lend(number, shape, dtype, size)
        self.kept[number] = target
        return self._borrow(target)

    def _segment(self, step: Step, output_slots: Sequence[Hashable] | None) -> None:
        program, context, places = self.program, self.context, self.places
        key = (step["number"], *map(self.symbols.__getitem__, step["symbols"]))
        if (segment := program.segments.get(key)) is None:
            if len(program.segments) >= MAX_SEGMENTS:
                program.segments.clear()
            segment = program.segments[key] = Segment(step["steps"], self.description["buffers"], self.sizes())
        for slot, size in segment.slots.items():
            context.reserve(slot, size)
        for number, buffer, shape, size in segment.outputs:
            if output_slots is None:
                places[buffer] = self._output(number, shape, size)
            else:
                places[buffer] = context.reserve(output_slots[number], size)
        # A slot that moves clears the batches, so only what is borrowed can be somewhere new.
        where = (key, *[(places[buffer].block.address, places[buffer].offset) for buffer in segment.borrowed])
        batch = context.batches.get(where) or context.remember(where, self._batch(segment))
        self._last_batch = where
        places.update(batch.places)
        if self.timings is None:
            context.launch(batch)
        else:
            self._time(segment, batch, self.timings)

    def _batch(self, segment: Segment) -> Batch:
        own = {buffer: Pointer(self.context.slots[slot], offset) for buffer, (slot, offset) in segment.placed.items()}
        places, kernels = self.places | own, self.program.kernels

        def dispatch(kernel: int, grid: tuple[int, ...], arguments: list[Any]) -> Dispatch:
            return Dispatch(kernels[kernel], grid, [places[x[0]] if isinstance(x, list) else x for x in arguments])

        return Batch(own, [[dispatch(*launch) for launch in stage.launches] for stage in segment.stages])

    def _time(self, segment: Segment, batch: Batch, timings: list[dict[str, Any]]) -> None:
        self.context.wait()
        for stage, dispatches in zip(segment.stages, batch.stages, strict=True):
            start = time.perf_counter_ns()
            for dispatch in dispatches:
                self.context.stream.launch(dispatch)
            self.context.wait()
            times = {"start_ns": start, "duration_ns": time.perf_counter_ns() - start}
            work = {"operations": stage.operations, "bytes": stage.traffic}
            timings.append(self.description["stages"][stage.number] | work | times)
