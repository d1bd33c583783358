"""`onnxjit profile`."""

import collections
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxjit.api.profile import Profile
from onnxjit.cli import arguments, feeds, tables, terminal

MAX_NODES = 4  # named in one row of the table
_COLUMNS = {
    "µs": "{microseconds:.1f}",
    "share": "{share:.1%}",
    "GFLOP/s": "{gflops:.0f}",
    "GB/s": "{gbytes:.1f}",
    "kernel": "{name}",
    "nodes": "{shown}",
}


def _rows(runs: Sequence[Sequence[Mapping[str, Any]]]) -> list[dict[str, Any]]:
    """Each kernel's median over the runs, the slowest first. One in a loop counts all its iterations."""
    totals: dict[Any, list[collections.Counter[str]]] = collections.defaultdict(
        lambda: [collections.Counter() for _ in runs]
    )
    for number, stages in enumerate(runs):
        for stage in stages:
            figures = {key: stage.get(key, 0) for key in ("duration_ns", "operations", "bytes")}
            totals[stage["name"], tuple(stage["nodes"])][number].update(figures)
    rows: list[dict[str, Any]] = []
    for (name, nodes), counters in totals.items():
        typical = {key: statistics.median(c[key] for c in counters) for key in ("duration_ns", "operations", "bytes")}
        time_ns = max(typical["duration_ns"], 1)
        rates = {"gflops": typical["operations"] / time_ns, "gbytes": typical["bytes"] / time_ns}
        rows.append({"name": name, "nodes": nodes, "microseconds": time_ns / 1000, **rates})
    whole = sum(row["microseconds"] for row in rows)
    return sorted(({**row, "share": row["microseconds"] / whole} for row in rows), key=lambda row: -row["share"])


def profile(
    model: arguments.Model,
    inputs: arguments.Inputs = None,
    shape: arguments.Shapes = None,
    threads: arguments.Threads = 0,
    seconds: arguments.Seconds = 1.0,
    top: Annotated[int, typer.Option(min=0, help="How many kernels the table shows; 0 means all.")] = 25,
    trace: Annotated[Path | None, typer.Option(help="Write one run here, in Chrome's trace format.")] = None,
    as_json: arguments.Json = False,
) -> None:
    """Show where a run's time goes, kernel by kernel, beside this machine's measured peaks."""
    from onnxjit.backends.cpu import peaks, targets

    session = arguments.open_model(model, threads)
    feed, engine = feeds.feed_for(session, inputs, arguments.shapes(shape)), session._engine
    with terminal.progress("Measuring", animated=False):
        session.run(None, feed)
        runs: list[list[dict[str, Any]]] = []
        recorded, end = Profile(""), time.perf_counter() + seconds
        while not runs or time.perf_counter() < end:
            runs.append([])
            start = time.perf_counter_ns()
            session._runner.run(feed, None, runs[-1])
        if trace:
            recorded.record("model_run", start, runs[-1])
            recorded.path = str(trace)
            recorded.write()
        rows, limits = _rows(runs), peaks.measure(targets.chosen(), engine.threads)
    if as_json:
        terminal.say_json({"peaks": limits._asdict(), "threads": engine.threads, "kernels": rows})
        return
    for row in rows:
        row["shown"] = ", ".join(row["nodes"][:MAX_NODES]) + ", ..." * (len(row["nodes"]) > MAX_NODES)
    tables.show(_COLUMNS, rows[: top or None])
    total_ms = sum(row["microseconds"] for row in rows) / 1000
    typer.echo(
        f"\n{len(rows)} kernels take {total_ms:.3f} ms on {engine.threads} threads."
        f" This machine peaks at {limits.gflops:.0f} GFLOP/s, and reads memory at {limits.gbytes:.0f} GB/s."
    )
