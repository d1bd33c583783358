"""One engine in a process of its own. It runs as a script, so that a peer never pays for importing onnxjit.

It reads pickled requests from its parent and answers each: first a job, then a number of seconds to time for.
"""

import importlib
import os
import pickle
import resource
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feed = dict[str, np.ndarray]


def _open(engine: str, path: str, feeds: list[Feed], threads: int) -> Callable[[Feed], list[np.ndarray]]:
    runtime = importlib.import_module("onnxruntime" if engine == "reference" else engine)
    if engine == "openvino":
        core = runtime.Core()
        model = core.read_model(path)
        if len(feeds) == 1:  # fixed shapes are OpenVINO's best case
            model.reshape({name: list(value.shape) for name, value in feeds[0].items()})
        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        request = core.compile_model(model, "CPU", config).create_infer_request()
        return lambda feed: list(request.infer(feed, share_inputs=True).values())
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4  # the parent reports errors
    if engine == "reference":
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def _peak_megabytes() -> float:
    if sys.platform == "linux":  # its getrusage counts the parent's peak too
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches this process too, and needs no traceback
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what an engine prints must not mix with the answers

    def answer(value: Any) -> None:
        pickle.dump(value, answers)
        answers.flush()

    engine, path, feeds, threads = pickle.load(sys.stdin.buffer)
    try:
        start = time.perf_counter()
        run = _open(engine, path, feeds, threads)
        outputs = [run(feed) for feed in feeds]
        answer({"outputs": outputs, "start_s": time.perf_counter() - start, "mb": _peak_megabytes()})
    except Exception as error:
        answer({"failure": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"})
        return
    while (seconds := pickle.load(sys.stdin.buffer)) is not None:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or not times:
            for feed in feeds:
                run(feed)
            times.append((time.perf_counter() - start) / len(feeds) * 1e3)
        answer(times)


if __name__ == "__main__":
    _serve()
