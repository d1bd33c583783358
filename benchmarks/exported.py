#!/usr/bin/env python3
"""Time a model that is exported for this machine beside the JIT, and check that they agree.

    exported.py CASE ... [--threads N] [--rounds N]

The export is its example program, built with `cc -O2`. The two take turns in short rounds on the case's
first feed, and the ratio is the median of the round-by-round ratios. Each reports the mean of its runs.
"""

import argparse
import functools
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import CASES, Case

from onnxjit.api.export import export
from onnxjit.cli.arguments import open_model
from onnxjit.cli.contest import SETTLE_SECONDS, worst_error
from onnxjit.runtime.threads import available

ROUND_SECONDS = 0.5


def compare(case: Case, folder: Path, threads: int, rounds: int) -> str:
    path, feed = Path(case.model()), case.feeds[0]
    code, weights, _, source = export(path, folder, name="model")
    subprocess.run(["cc", "-O2", source, code, "-lm", "-lpthread", "-o", folder / "example"], check=True)
    session = open_model(path, threads)
    names, run = [declared.name for declared in session.get_inputs()], functools.partial(session.run, None)
    expected, options = run(feed), ["--threads", str(threads)]
    inputs = [folder / f"in{number}" for number in range(len(names))]
    outputs = [folder / f"out{number}" for number in range(len(expected))]
    for name, file in zip(names, inputs, strict=True):
        feed[name].tofile(file)
        options += ["--shape", f"{name}={','.join(map(str, feed[name].shape))}"]

    def time_jit(count: int) -> float:
        run(feed)
        start = time.perf_counter()
        for _ in range(count):
            run(feed)
        return (time.perf_counter() - start) / count * 1e3

    def time_export(count: int) -> float:
        time.sleep(SETTLE_SECONDS)
        command = [folder / "example", *options, "--repeat", str(count), weights, *inputs, *outputs]
        return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[0])

    count = max(3, round(ROUND_SECONDS * 1e3 / time_jit(3)))
    times = [(time_jit(count), time_export(count)) for _ in range(rounds)]
    jit, exported = map(statistics.median, zip(*times, strict=True))
    results = [np.fromfile(file, y.dtype).reshape(y.shape) for file, y in zip(outputs, expected, strict=True)]
    return (
        f"JIT {jit:9.3f} ms  export {exported:9.3f} ms  ratio {statistics.median(b / a for a, b in times):.3f}  "
        f"difference {worst_error([results], [expected]):.0e}  code {code.stat().st_size / 1e3:.0f} kB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", metavar="CASE", choices=list(CASES))
    parser.add_argument("--threads", type=int, default=available())
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    for name in args.names:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name:16}{compare(CASES[name], Path(folder), args.threads, args.rounds)}", flush=True)


if __name__ == "__main__":
    main()
