#!/usr/bin/env python3
"""Throughput when several threads call one model, and when two processes share the cores: `sharing.py [CASE ...]`."""

import importlib
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from cases import CASES

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SECONDS = 1.5
LOADS = [(1, 1), (1, 4), (2, 1)]  # processes, and the threads that call in each


def serve(engine: str, name: str, callers: int, barrier: Any) -> float:
    """Runs a second, with default settings."""
    session = importlib.import_module(engine).InferenceSession(CASES[name].model())

    def call(seconds: float) -> float:
        count, start = 0, time.perf_counter()
        while not count or time.perf_counter() - start < seconds:
            count += len([session.run(None, feed) for feed in CASES[name].feeds])
        return count / (time.perf_counter() - start)

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(call, [0.1] * callers))
        barrier.wait()
        return sum(pool.map(call, [SECONDS] * callers))


def throughput(engine: str, name: str, processes: int, callers: int) -> float:
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(processes) as pool:
        job = engine, name, callers, manager.Barrier(processes)
        return sum(future.result() for future in [pool.submit(serve, *job) for _ in range(processes)])


if __name__ == "__main__":
    for name in sys.argv[1:] or ["resnet50", "mobilenetv3", "minilm-mixed", "silero-vad"]:
        for processes, callers in LOADS:
            ours, theirs = (throughput(engine, name, processes, callers) for engine in ("onnxjit", "onnxruntime"))
            load = f"{name:14} {processes} processes of {callers} callers"
            print(f"{load}  onnxjit {ours:8.1f}/s  onnxruntime {theirs:8.1f}/s  {ours / theirs:.2f}x", flush=True)
