"""`onnxjit check`."""

import enum
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnxjit.api.session import InferenceSession
from onnxjit.cli import arguments, comparison, feeds, tables, terminal

if TYPE_CHECKING:
    from onnxjit.frontend.structure import Body

Row = dict[str, Any]

RTOL = 1e-4
_NARROW_RTOL = {"float16": 1e-2, "bfloat16": 5e-2}  # engines differ in where they round to these
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


class Reference(enum.StrEnum):
    onnxruntime = "onnxruntime"
    reference = "reference"


def _producers(body: "Body") -> dict[str, str]:
    """The node that makes each tensor which the outputs need, in the order of computing."""
    needed, nodes = set(body.outputs), []
    for node in reversed(body.nodes):
        if needed.intersection(node.outputs) and node.op_type != "Constant":
            needed.update(node.reads)
            nodes.append(node)
    return {name: node.label for node in reversed(nodes) for name in node.outputs if name in needed}


def _random_tensors(body: "Body") -> set[str]:
    """No two engines draw the same numbers."""
    found: set[str] = set()
    for node in body.nodes:
        inside = (inner.op_type for subgraph in node.bodies for inner in subgraph.all_nodes())
        if _RANDOM.intersection([node.op_type, *inside]) or found.intersection(node.reads):
            found.update(node.outputs)
    return found


def _type_name(value: Any) -> str:
    return str(getattr(value, "dtype", type(value).__name__))


def _default_rtol(values: Iterable[Any]) -> float:
    return max((_NARROW_RTOL.get(_type_name(value), RTOL) for value in values), default=RTOL)


def _compare(
    session: InferenceSession, feed: Mapping[str, Any], against: str | None, rtol: float | None, atol: float
) -> dict[str, Any]:
    from onnxjit.cli import references
    from onnxjit.frontend import reader, structure

    source, against = session._engine.source, against or references.best()
    body = structure.graph_body(reader.parse(source.model.read()).graph)
    producers, random = _producers(body), _random_tensors(body)
    with terminal.progress("Running"):
        outputs = dict(zip(body.outputs, session.run(None, feed), strict=True))
    with terminal.progress(f"Running {against}"):
        expected = references.values(against, source, list(producers | outputs), feed)
    with terminal.progress("Compiling with every tensor as an output"):
        layers = dict(zip(producers, session.run(list(producers), feed), strict=False))
    tolerance = _default_rtol([*feed.values(), *expected.values()]) if rtol is None else rtol

    def row(name: str, value: Any) -> Row:
        found = comparison.difference(value, value if name in random else expected[name], tolerance, atol)
        nans = {"nan": comparison.has_nan(value), "nan_in_reference": comparison.has_nan(expected[name])}
        about = {"tensor": name, "node": producers.get(name), "type": _type_name(value), "random": name in random}
        return about | found._asdict() | nans

    output_rows, rows = ([row(*item) for item in values.items()] for values in (outputs, layers))
    return {
        "ok": not any(x["diverges"] for x in (*rows, *output_rows)) and not any(x["nan"] for x in output_rows),
        "against": against,
        "rtol": tolerance,
        "atol": atol,
        "first_divergence": next((x for x in rows if x["diverges"]), None),
        "first_nan": next((x for x in rows if x["nan"]), None),
        "inputs_with_nan": [name for name, value in feed.items() if comparison.has_nan(value)],
        "outputs": output_rows,
        "tensors": rows,
    }


def _table(heading: str, rows: Iterable[Row]) -> None:
    def cells(row: Row) -> Row:
        is_measured = not (row["random"] or row["mismatch"])
        words = ["random" if row["random"] else "DIVERGES" if row["diverges"] else "agrees", *["NaN"] * row["nan"]]
        figures = {key: f"{row[key]:.1e}" if is_measured else "" for key in ("relative", "largest")}
        return {"tensor": row["tensor"], "verdict": ", ".join(words), **figures}

    columns = {heading: "{tensor}", "relative error": "{relative:s}", "largest error": "{largest:s}", "": "{verdict}"}
    tables.show(columns, map(cells, rows))
    terminal.say()


def _conclude(report: Mapping[str, Any]) -> None:
    against, limits = report["against"], f"(rtol {report['rtol']:g}, atol {report['atol']:g})"
    random = sum(row["random"] for row in report["tensors"])
    if row := report["first_divergence"]:
        how = row["mismatch"] or f"its relative error is {row['relative']:.1e} {limits}"
        terminal.say(f"The first to diverge from {against} is the {row['node']}, in {row['tensor']!r}: {how}.")
        if row["type"] in comparison.QUANTISED and round(min(row["largest"], 2)) == 1:
            terminal.say("No element is more than one step away, so a rounding may only have fallen the other way.")
    elif any(row["diverges"] for row in report["outputs"]):
        terminal.say(f"Each node agrees with {against} {limits}, but an output diverges once nodes are fused.")
    else:
        compared = terminal.counted(len(report["tensors"]) - random, "tensor")
        terminal.say(f"No divergence from {against} in {compared} {limits}.")
    if random:
        terminal.say(f"Not compared: {terminal.counted(random, 'tensor')} made from random numbers.")
    if report["inputs_with_nan"]:
        terminal.say(f"The inputs {report['inputs_with_nan']} hold NaN.")
    if row := report["first_nan"]:
        peer = f"{against} {'does too' if row['nan_in_reference'] else 'does not'}"
        reach = "" if any(x["nan"] for x in report["outputs"]) else " No output has NaN."
        terminal.say(f"The first to give NaN is the {row['node']}, in {row['tensor']!r}; {peer}.{reach}")


def check(
    model: arguments.Model,
    inputs: arguments.Inputs = None,
    shape: arguments.Shapes = None,
    against: Annotated[
        Reference | None,
        typer.Option(help="onnxruntime, or ONNX's reference evaluator.", show_default="onnxruntime, if installed"),
    ] = None,
    rtol: Annotated[
        float | None, typer.Option(min=0, help="The relative tolerance.", show_default="1e-4, more for 16-bit floats")
    ] = None,
    atol: Annotated[float, typer.Option(min=0, help="The absolute tolerance.")] = 1e-6,
    show_all: Annotated[bool, typer.Option("--all", help="List every tensor's error.")] = False,
    seed: arguments.Seed = 0,
    device: arguments.Device = arguments.DeviceType.cpu,
    threads: arguments.Threads = 0,
    as_json: arguments.Json = False,
) -> None:
    """Compare every tensor with another engine's, and name the first node that diverges or gives NaN."""
    session = arguments.open_model(model, threads, device)
    report = _compare(session, feeds.feed_for(session, inputs, arguments.shapes(shape), seed), against, rtol, atol)
    if as_json:
        terminal.say_json(report)
    else:
        if show_all:
            _table("tensor", report["tensors"])
        _table("output", report["outputs"])
        _conclude(report)
    if not report["ok"]:
        raise typer.Exit(terminal.FOUND_A_FAULT)
