"""`onnxjit run`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from onnxjit.api import environment
from onnxjit.cli import arguments, feeds, files, tables, terminal
from onnxjit.errors import InvalidArgument

FIRST_VALUES = 4  # of each output, in its summary


def _summary(name: str, array: np.ndarray, dtype: str) -> dict[str, Any]:
    summary = {"name": name, "type": dtype, "shape": array.shape, "first": array.flat[:FIRST_VALUES].tolist()}
    if array.size and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            summary |= {"min": array.min().item(), "mean": array.mean(dtype=float).item(), "max": array.max().item()}
    return summary


def _cell(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else repr(value)


def _row(summary: dict[str, Any]) -> dict[str, str]:
    values = [*map(_cell, summary["first"]), *["..."] * bool(np.prod(summary["shape"]) > FIRST_VALUES)]
    figures = {key: _cell(summary[key]) if key in summary else "" for key in ("min", "mean", "max")}
    return summary | figures | {"shape": terminal.shape_text(summary["shape"]), "first": ", ".join(values)}


def run(
    model: arguments.Model,
    inputs: arguments.Inputs = None,
    shape: arguments.Shapes = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Write the results here.")
    ] = None,
    fetch: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An output or any other tensor. It may be repeated.", show_default="outputs"),
    ] = None,
    seed: arguments.Seed = 0,
    device: arguments.Device = arguments.DeviceType.cpu,
    threads: arguments.Threads = 0,
    as_json: arguments.Json = False,
) -> None:
    """Run a model once, and summarise or save its results."""
    if output and output.suffix != ".npz":
        raise InvalidArgument(f"the results are written as an .npz archive, so their file cannot be {str(output)!r}")
    environment.set_seed(seed)
    session = arguments.open_model(model, threads, device)
    feed = feeds.feed_for(session, inputs, arguments.shapes(shape), seed)
    names = list(dict.fromkeys(fetch or [declared.name for declared in session.get_outputs()]))
    with terminal.progress("Running"):
        results = session.run(names, feed)
    arrays: dict[str, np.ndarray] = {}
    summaries = []
    for name, value in zip(names, results, strict=True):
        for label, array in files.arrays_of(name, value).items():
            if label in arrays:
                raise InvalidArgument(f"two results would be called {label!r}; choose one with --fetch")
            arrays[label] = array
            dtype = "string" if array.dtype.kind == "U" else getattr(value, "dtype", array.dtype).name
            summaries.append(_summary(label, array, dtype))
    if output:
        files.write_npz(output, arrays)
    if as_json:
        members = ({"member": files.member_name(name)} if output else {} for name in arrays)
        terminal.say_json({"outputs": [summary | member for summary, member in zip(summaries, members, strict=True)]})
        return
    figures = {key: f"{{{key}:s}}" for key in ("min", "mean", "max")}
    columns = {"output": "{name}", "type": "{type}", "shape": "{shape}", **figures, "values": "{first}"}
    tables.show(columns, map(_row, summaries))
