"""A compiled program, ready to run from any number of threads."""

import ctypes
import functools
import importlib
import itertools
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxjit.errors import Fail, InvalidArgument
from onnxjit.runtime import abi, host, linker, memory
from onnxjit.runtime.artifact import Artifact

Shape = tuple[int, ...]
_PARALLEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)
_NOTHING = np.zeros(0, np.uint8)


class WrongVariant(Exception):
    """The feed breaks an assumption that this program was compiled under."""


def dtype_named(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        importlib.import_module("ml_dtypes")  # slow, so only the models that need it pay
    return np.dtype(name)


def _out_of_memory(size: int) -> Fail:
    return Fail(f"out of memory: could not allocate {size:,} bytes")


def _grow(words: Any, held: dict[int, np.ndarray], outputs: range, slot: int, size: int, keep: int) -> None:
    """Give a slot more memory. On failure its address stays 0, which ends the run."""
    old = held.pop(slot, _NOTHING)
    try:
        # Room to spare keeps the copying linear when a value grows step by step.
        block = memory.aligned(size if slot in outputs else max(size, old.size * 3 // 2))
    except (MemoryError, ValueError):
        return
    block[:keep] = old[:keep]
    held[slot] = block
    words[abi.SLOTS + 2 * slot], words[abi.SLOTS + 2 * slot + 1] = memory.address(block), block.size


class _Context:
    """The memory of one run at a time, kept for the next."""

    def __init__(self, program: "Program") -> None:
        self.words = words = (ctypes.c_int64 * (abi.SLOTS + 2 * program.description["slots"]))()
        self.address = ctypes.c_void_p(ctypes.addressof(words))
        self.held: dict[int, np.ndarray] = {}
        self.grow = functools.partial(_grow, words, self.held, program.output_slots)
        self.host = host.Host()
        self.never_stop = ctypes.c_int64(0)  # not a global, which exit would free under a run in flight
        self.output_shapes = np.zeros(sum(program.ranks), np.int64)
        self.recyclers = [memory.Recycler() for _ in program.ranks]
        words[abi.THREADS], words[abi.PARALLEL] = program.threads, program.support.parallel
        words[abi.ENTRY], words[abi.WEIGHTS] = program.library["entry"], memory.address(program.weights)
        words[abi.FLUSH_DENORMALS] = program.flush_denormals
        words[abi.CALL_PYTHON], words[abi.CHECK_SIGNALS] = program.support.call_python, program.support.check_signals
        words[abi.GROW], words[abi.HOST] = id(self.grow), id(self.host)
        words[abi.STOP] = ctypes.addressof(self.never_stop)
        words[abi.SEED] = (
            int.from_bytes(os.urandom(7))
            if program.seed is None
            else (program.seed + (next(program.context_numbers) << 40)) % 2**62
        )


class Call:
    """What is known about running a program on inputs of certain shapes."""

    def __init__(self, program: "Program", shapes: Sequence[Shape]) -> None:
        self.program = program
        self.input_shapes = np.array([extent for shape in shapes for extent in shape], np.int64)
        self.outputs: list[tuple[Shape, np.dtype[Any]]] | None = None  # learned from the first run
        self.is_large = False


class Program:
    def __init__(
        self,
        artifact: Artifact,
        support: linker.Support,
        input_count: int,
        threads: int,
        flush_denormals: bool = False,
        seed: int | None = None,
    ) -> None:
        self.description, self.weights = artifact.description, artifact.weights
        self.support, self.threads, self.flush_denormals = support, threads, flush_denormals
        self.seed, self.context_numbers = seed, itertools.count()
        self.library = linker.link_program(artifact.code)
        self.dtypes = [dtype_named(name) for name, _ in self.description["outputs"]]
        self.ranks = [rank for _, rank in self.description["outputs"]]
        first = abi.FIRST_ARRAY + input_count
        self.output_slots = range(first, first + len(self.ranks))
        self._idle: list[_Context] = []

    def run(
        self,
        call: Call,
        inputs: list[np.ndarray],
        stop: ctypes.c_int64 | None = None,
        timings: list[dict[str, Any]] | None = None,
        into: list[np.ndarray] | None = None,
    ) -> list[np.ndarray]:
        """`inputs` are dense, and of the declared types and of `call`'s shapes. `timings` gets a row for each stage.

        `into` holds dense arrays that match `call.outputs`. It is ignored until those are known.
        """
        try:
            context = self._idle.pop()
        except IndexError:
            context = _Context(self)
        known = call.outputs
        if known is None:
            outputs = [_NOTHING] * len(self.ranks)
        elif into is not None:
            outputs = into
        elif call.is_large:
            outputs = [self._empty(recycler, *form) for recycler, form in zip(context.recyclers, known, strict=True)]
        else:
            outputs = list(itertools.starmap(np.empty, known))
        if stop is not None:
            context.words[abi.STOP] = ctypes.addressof(stop)
        if timings is not None:
            timer = self._timer(context, timings)
            context.words[abi.TIMER] = id(timer)
        try:
            if status := self.support.call(
                context.address, [call.input_shapes, context.output_shapes, *inputs, *outputs]
            ):
                raise self._error(status, context)
            return self._collect(call, context) if known is None else outputs
        finally:
            if stop is not None or timings is not None:
                context.words[abi.STOP], context.words[abi.TIMER] = ctypes.addressof(context.never_stop), 0
            self._idle.append(context)

    def _timer(self, context: _Context, timings: list[dict[str, Any]]) -> Callable[..., None]:
        """A stand-in for the pool's function, so that the code that is profiled is the code that runs."""
        parallel = _PARALLEL(self.support.parallel)

        def timed(*arguments: int) -> None:
            start = time.perf_counter_ns()
            parallel(*arguments)
            duration, stage = time.perf_counter_ns() - start, self.description["stages"][context.words[abi.STAGE]]
            work = {"operations": context.words[abi.OPERATIONS], "bytes": context.words[abi.TRAFFIC]}
            timings.append({**stage, **work, "start_ns": start, "duration_ns": duration})

        return timed

    @staticmethod
    def _empty(recycler: memory.Recycler, shape: Shape, dtype: np.dtype[Any]) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        try:
            return recycler.empty(shape, dtype) if size >= memory.RECYCLED_BYTES else np.empty(shape, dtype)
        except MemoryError:
            raise _out_of_memory(size) from None

    def _collect(self, call: Call, context: _Context) -> list[np.ndarray]:
        """The outputs that the program asked for as it ran."""
        extents, outputs = iter(context.output_shapes.tolist()), []
        for slot, dtype, rank in zip(self.output_slots, self.dtypes, self.ranks, strict=True):
            shape, block = tuple(itertools.islice(extents, rank)), context.held.pop(slot, None)
            outputs.append(np.empty(shape, dtype) if 0 in shape or block is None else block.view(dtype).reshape(shape))
        if self.description["shapes_follow_inputs"]:
            call.is_large = any(output.nbytes >= memory.RECYCLED_BYTES for output in outputs)
            call.outputs = [(output.shape, output.dtype) for output in outputs]
        return outputs

    def _error(self, status: int, context: _Context) -> BaseException:
        values = context.words[abi.VALUES : abi.SLOTS]
        if status == abi.OUT_OF_MEMORY:
            return _out_of_memory(values[0])
        if status == abi.STOPPED:
            return Fail("the run was ended by RunOptions.terminate")
        message, is_assumption = self.description["messages"][status - abi.FIRST_MESSAGE]
        text = message.format(*values, *["..."] * message.count("{}"))
        return WrongVariant(text) if is_assumption else InvalidArgument(text)
