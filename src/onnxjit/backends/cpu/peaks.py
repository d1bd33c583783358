"""Measuring what this machine can do: its multiply-add rate and its memory bandwidth."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from onnxjit.backends.cpu.language import Function, Module
from onnxjit.backends.cpu.machine import machine_code
from onnxjit.backends.cpu.targets import Target
from onnxjit.ir.dtypes import F32
from onnxjit.runtime import linker, memory

CHAINS = 12  # of multiply-adds that do not wait for each other
STEPS = 5_000_000
STREAMS = 4  # that one thread reads at once, which keeps more lines in flight
READ_BYTES = 512 << 20  # far more than a cache holds
REPEATS = 5


class Peaks(NamedTuple):
    gflops: float
    gbytes: float


def _multiply_add(f: Function) -> None:
    data, steps, width = f.pointer_parameter(F32), f.integer_parameter(), f.width(F32)
    factor = data.load(width)
    sums = [f.variable((data + chain * width).load(width), F32, width) for chain in range(CHAINS)]
    for _ in f.loop(steps):
        for total in sums:
            total.set(total.value.fma(factor, factor))
    for chain, total in enumerate(sums):
        (data + chain * width).store(total.value)


def _read(f: Function) -> None:
    data, count, width = f.pointer_parameter(F32), f.integer_parameter(), f.width(F32)
    sums, vectors = [f.variable(0, F32, width) for _ in range(STREAMS)], count // (STREAMS * width)
    for vector in f.loop(vectors):
        for stream, total in enumerate(sums):
            total.set(total.value + (data + (stream * vectors + vector) * width).load(width))
    data.store(sum((total.value for total in sums[1:]), sums[0].value))


def measure(target: Target, threads: int) -> Peaks:
    module = Module(target)
    for name, write in (("multiply_add", _multiply_add), ("read", _read)):
        write(function := Function(module))
        module.define(function, export=name)
    library, data = linker.link([machine_code(module)], "multiply_add", "read"), memory.aligned(READ_BYTES)
    data[:] = 0
    share = READ_BYTES // threads // 64 * 64
    starts = [memory.address(data) + thread * share for thread in range(threads)]

    def nanoseconds(name: str, count: int) -> int:
        function, times = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library[name]), []
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(REPEATS):
                start = time.perf_counter_ns()
                list(pool.map(function, starts, [count] * threads))
                times.append(time.perf_counter_ns() - start)
        return min(times)

    operations = 2 * CHAINS * target.width(F32) * STEPS * threads
    return Peaks(operations / nanoseconds("multiply_add", STEPS), share * threads / nanoseconds("read", share // 4))
