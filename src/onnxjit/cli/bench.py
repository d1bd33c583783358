"""`onnxjit bench`."""

import enum
from typing import Annotated

import typer

from onnxjit.cli import arguments, contest, feeds, tables, terminal
from onnxjit.errors import Fail
from onnxjit.runtime.threads import available


class Peer(enum.StrEnum):
    onnxruntime = "onnxruntime"
    openvino = "openvino"


_COLUMNS = {
    "p50 ms": "{p50_ms:.4g}",
    "p90 ms": "{p90_ms:.4g}",
    "p99 ms": "{p99_ms:.4g}",
    "start s": "{warm_start_s:.2f}",
    "peak MB": "{warm_mb:.0f}",
    "difference": "{error:.0e}",
    "onnxjit is": "{speedup:.2f}x",
}


def bench(
    model: arguments.Model,
    inputs: arguments.Inputs = None,
    shape: arguments.Shapes = None,
    against: Annotated[list[Peer] | None, typer.Option(help="An installed engine to compare with.")] = None,
    threads: arguments.Threads = 0,
    seconds: arguments.Seconds = 2.0,
    as_json: arguments.Json = False,
) -> None:
    """Measure latency, the time from import to the first result on a warm cache, and peak memory."""
    feed = feeds.feed_for(arguments.open_model(model, threads), inputs, arguments.shapes(shape))
    engines = [contest.OURS, *dict.fromkeys(map(str, against or ()))]
    rounds = max(round(seconds / contest.ROUND_SECONDS), 1)
    with terminal.progress(f"Measuring {', '.join(engines)}", animated=False):
        results = contest.contest(model, [feed], engines, threads or available(), rounds)
    if failures := [f"{engine}: {result['failure']}" for engine, result in results.items() if "failure" in result]:
        raise Fail("; ".join(failures))
    if as_json:
        terminal.say_json(results)
        return
    columns = dict(list(_COLUMNS.items())[: None if against else -2])
    tables.show({"engine": "{engine}", **columns}, [{"engine": name, **result} for name, result in results.items()])
