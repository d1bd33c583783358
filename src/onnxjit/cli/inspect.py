"""`onnxjit inspect`."""

import collections
import enum
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from onnxjit.cli import arguments, tables, terminal

Steps = Sequence[Mapping[str, Any]]
_UNKNOWN = {"sizes": "depend on --shape", "data": "depend on the data"}


class Listing(enum.StrEnum):
    graph = "graph"
    plan = "plan"
    llvm = "llvm"
    assembly = "assembly"


def _table(columns: Mapping[str, str], rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        terminal.say()
        tables.show(columns, rows)


def _show_model(report: Mapping[str, Any]) -> None:
    opsets = ", ".join(f"{domain} {version}" for domain, version in report["opsets"].items())
    producer = f", from {report['producer']}" if report["producer"] else ""
    terminal.say(f"{terminal.counted(sum(report['operators'].values()), 'node')}{producer}. Opsets: {opsets}.")
    for side in ("input", "output"):
        rows = [value | {"shape": terminal.shape_text(value["shape"])} for value in report[f"{side}s"]]
        _table({side: "{name}", "type": "{type}", "shape": "{shape}"}, rows)
    rows = [{"name": name, "count": len(nodes), "first": nodes[0]} for name, nodes in report["unsupported"].items()]
    _table({"unsupported operator": "{name}", "nodes": "{count:,}", "the first": "{first}"}, rows)


def _show_steps(steps: Steps) -> None:
    rows = [{"name": "  " * step["depth"] + step["name"], "nodes": ", ".join(step["nodes"])} for step in steps]
    _table({"step": "{name}", "nodes": "{nodes}"}, rows)


def _show_fusions(steps: Steps) -> None:
    """Kernels of one kind, made from the same operators, share a row."""
    kernels = (step for step in steps if step["step"] == "kernel")
    patterns = collections.Counter(
        (step["kind"], ", ".join(label.partition(" node ")[0] for label in step["nodes"])) for step in kernels
    )
    rows = [{"count": count, "kind": kind, "fused": fused} for (kind, fused), count in patterns.most_common()]
    _table({"count": "{count:,}", "kernel": "{kind}", "operators in it": "{fused}"}, rows)
    others = [{**step, "node": step["nodes"][0]} for step in steps if step["step"] != "kernel"]
    _table({"control flow": "{name}", "node": "{node}"}, [step for step in others if step["step"] != "host"])
    _table({"host step, in Python": "{name}", "node": "{node}"}, [step for step in others if step["step"] == "host"])


def _show_totals(program: Mapping[str, Any]) -> None:
    counts = collections.Counter(step["step"] for step in program["steps"])
    kernels, hosts = terminal.counted(counts["kernel"], "kernel"), terminal.counted(counts["host"], "host step")
    sizes = (f"{kind} {_UNKNOWN.get(size) or terminal.bytes_text(size)}" for kind, size in program["memory"].items())
    terminal.say(f"{kernels} for {program['target']}, and {hosts}.")
    terminal.say(f"Memory: {', '.join(sizes)}.")


def inspect(
    model: arguments.Model,
    shape: arguments.Shapes = None,
    show_all: Annotated[bool, typer.Option("--all", help="List every step, with its shapes and nodes.")] = False,
    show: Annotated[Listing | None, typer.Option(help="Print the program in this form, and nothing else.")] = None,
    as_json: arguments.Json = False,
) -> None:
    """Show a model's inputs, outputs and unsupported operators, what fuses into what, host steps and memory."""
    with terminal.progress(f"Compiling {model}"):
        from onnxjit.cli.survey import Survey

        survey = Survey(model, arguments.shapes(shape))
        report: dict[str, Any] = {show.value: survey.listing(show)} if show else survey.report()
    if as_json:
        terminal.say_json(report)
    elif show:
        typer.echo(report[show.value])
    else:
        _show_model(report)
        if program := report["program"]:
            (_show_steps if show_all else _show_fusions)(program["steps"])
        terminal.say()
        if program:
            _show_totals(program)
        else:
            terminal.say(f"No program: {report['refusal'] or report['waits_for']}.")
    if report.get("refusal"):
        raise typer.Exit(terminal.FOUND_A_FAULT)
