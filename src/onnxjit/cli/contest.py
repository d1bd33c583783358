"""Timing engines side by side.

Each has its own process and they take turns in short rounds, so that neither spinning threads nor a drifting
machine favour one. A speed-up is the median of the round-by-round ratios.
"""

import contextlib
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxjit.cli import contestant
from onnxjit.cli.contestant import Feed

OURS = "onnxjit"
REFERENCE = "reference"  # onnxruntime with its graph optimisations off
ROUND_SECONDS = 0.15
SETTLE_SECONDS = 0.12  # long enough for the previous engine's workers to stop spinning


class Contestant:
    """`report` has its first outputs, its seconds from import to those and its peak megabytes, or a "failure"."""

    def __init__(self, engine: str, path: Path, feeds: Sequence[Feed], threads: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", contestant.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
        )
        try:
            self.report: dict[str, Any] = self._ask((engine, str(path), feeds, threads))
        except EOFError:
            self.report = {"failure": "its process died"}

    def _ask(self, request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def time_one_round(self) -> list[float]:
        time.sleep(SETTLE_SECONDS)
        return self._ask(ROUND_SECONDS)

    def stop(self) -> dict[str, Any]:
        self._process.communicate(pickle.dumps(None))
        return self.report


def worst_error(outputs: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]) -> float:
    """The largest |output - expected| / |expected|, as vector norms, over the numeric outputs of every feed."""
    errors = [0.0]
    for pairs in (zip(*both, strict=True) for both in zip(outputs, expected, strict=True)):
        for got, want in (pair for pair in pairs if isinstance(pair[1], np.ndarray) and pair[1].dtype != object):
            if got.shape != want.shape or got.dtype != want.dtype:
                return float("inf")
            got, want = got.astype(np.float64), want.astype(np.float64)
            differs = (got != want) & ~(np.isnan(got) & np.isnan(want))
            size = float(np.linalg.norm(want[np.isfinite(want)]))
            errors.append(float(np.linalg.norm(got[differs] - want[differs]) / max(size, 1e-30)))
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def contest(
    path: Path, feeds: Sequence[Feed], engines: Sequence[str], threads: int, rounds: int, expected: Any = None
) -> dict[str, dict[str, Any]]:
    """Each engine's figures. Errors are against `expected`, or else the outputs of the last engine that ran."""
    # Start-up is measured with each engine alone: beside another, it would pay for untouched pages.
    results = {engine: Contestant(engine, path, feeds, threads).stop() for engine in engines}
    running = {}
    with contextlib.ExitStack() as stack:
        for engine in (engine for engine in engines if "failure" not in results[engine]):
            running[engine] = Contestant(engine, path, feeds, threads)
            stack.callback(running[engine].stop)
        turns = [{engine: one.time_one_round() for engine, one in running.items()} for _ in range(rounds)]
    medians = {engine: [statistics.median(turn[engine]) for turn in turns] for engine in running}
    for engine, one in reversed(running.items()):
        result, times = results[engine], [ms for turn in turns for ms in turn[engine]]
        outputs = result.pop("outputs")
        expected = outputs if expected is None else expected
        result["error"] = worst_error(outputs + one.report["outputs"], expected * 2)
        result |= {"ms": statistics.median(medians[engine]), "warm_start_s": one.report["start_s"]}
        result |= {"warm_mb": one.report["mb"], "runs": len(times)}
        result |= {f"p{rank}_ms": float(np.percentile(times, rank)) for rank in (50, 90, 99)}
        if OURS in running:
            result["speedup"] = statistics.median(np.divide(medians[engine], medians[OURS]).tolist())
    return results
