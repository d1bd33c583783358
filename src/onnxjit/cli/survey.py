"""What `onnxjit inspect` finds out about a model, without running it. Importing this imports the compiler."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxjit import compiler
from onnxjit.api import signature as signatures
from onnxjit.api.source import Source
from onnxjit.backends import work
from onnxjit.backends.cpu import compile as native
from onnxjit.backends.cpu import targets
from onnxjit.backends.cpu.language import Module
from onnxjit.backends.cpu.machine import assembly
from onnxjit.cli import feeds
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.frontend import operators, reader, structure
from onnxjit.ir import Dim, Graph, Symbol, dims, printer
from onnxjit.ir.plan import Allocate, Control, Plan, Stage, Step, reads
from onnxjit.ir.values import NeedsFeed
from onnxjit.runtime.variant import Variant


def _steps(plan: Plan, depth: int = 0) -> Iterator[tuple[int, Step]]:
    for step in plan.steps:
        yield depth, step
        for inner in step.plans if isinstance(step, Control) else ():
            yield from _steps(inner, depth + 1)


def _described(step: Stage | Control, places: Mapping[str, int]) -> dict[str, Any]:
    if isinstance(step, Stage):
        kernel = work.describe(step)
        nodes = sorted(filter(None, kernel["nodes"]), key=lambda label: places.get(label, len(places)))
        return {"step": "kernel", **kernel, "nodes": nodes}
    name = step.attrs["function"] if step.kind == "host" else step.kind
    return {"step": step.kind, "name": name, "kind": step.kind, "nodes": [step.origin]}


class Survey:
    def __init__(self, path: Path, given: feeds.Shapes) -> None:
        self._source, self._target = Source(path, None, {}, {}), targets.chosen()
        self._model = compiler.load(self._source.model.read(), {})
        self._signature = reader.signature(self._model)
        self._shapes = feeds.settled(self._signature["inputs"], given)

    def _variant(self) -> Variant:
        """The program that a session would compile first."""
        inputs = []
        for name, dtype, sizes in ((x["name"], x["dtype"], x["sizes"]) for x in self._signature["inputs"]):
            if sizes is None and name not in self._shapes:
                raise NeedsFeed
            inputs.append((name, dtype, (None,) * len(self._shapes[name]) if sizes is None else tuple(sizes)))
        shapes = tuple(self._shapes.items()) if len(self._shapes) == len(inputs) else None
        return Variant(tuple(inputs), exact=False, shapes=shapes)

    def _plan(self) -> tuple[Graph, Plan]:
        planner = compiler.Compiler(self._model, self._source.folder)
        planner.translator.check_supported()
        variant = self._variant()
        graph = planner.trace(variant)
        signatures.add_inferred(self._signature["outputs"], compiler.describe_outputs(graph, variant))
        return graph, compiler.plan(graph, self._target, variant.exact)

    def listing(self, form: str) -> str:
        """The program as a "graph", a "plan", "llvm" or "assembly"."""
        try:
            graph, plan = self._plan()
        except NeedsFeed as needs:
            raise InvalidArgument(_waiting(needs)) from None
        if form in ("graph", "plan"):
            return printer.graph_text(graph) if form == "graph" else printer.plan_text(plan)
        module = native.write_plan(plan, Module(self._target)).module
        return module.text() if form == "llvm" else assembly(module)

    def report(self) -> dict[str, Any]:
        """JSON values. Without a "program", there is either a "refusal" or what it "waits_for"."""
        served = operators.Operators(self._model).served(structure.graph_body(self._model.graph))
        unsupported = collections.defaultdict(list)
        for node in (node for node, how in served if how is None):
            unsupported[operators.operator_name(node)].append(node.label)
        outcome: dict[str, Any] = dict.fromkeys(["refusal", "waits_for", "program"])
        try:
            outcome["program"] = self._program(self._plan()[1], [node.label for node, _ in served])
        except Unsupported as error:
            outcome["refusal"] = str(error)
        except NeedsFeed as needs:
            outcome["waits_for"] = _waiting(needs)
        return {
            "producer": self._signature["metadata"]["producer_name"],
            "opsets": {str(name or "ai.onnx"): number for name, number in structure.opsets_of(self._model).items()},
            "inputs": self._values("inputs"),
            "outputs": self._values("outputs"),
            "operators": dict(collections.Counter(operators.operator_name(node) for node, _ in served).most_common()),
            "unsupported": unsupported,
            **outcome,
        }

    def _values(self, side: str) -> list[dict[str, Any]]:
        ranked = {part["name"] for part in self._signature[side] if part["shape"] is not None}
        return [
            {"name": name, "type": kind, "shape": shape if name in ranked and kind.startswith("tensor") else None}
            for name, kind, shape in signatures.shown(self._signature, side)
        ]

    def _program(self, plan: Plan, labels: Sequence[str]) -> dict[str, Any]:
        places = {label: place for place, label in enumerate(labels)}
        shown = ((depth, step) for depth, step in _steps(plan) if isinstance(step, Stage | Control))
        steps = [_described(step, places) | {"depth": depth} for depth, step in shown]
        return {"target": self._target.name, "steps": steps, "memory": self._memory(plan)}

    def _memory(self, plan: Plan) -> dict[str, int | str]:
        """Each kind's bytes, or else what decides them: "sizes" that were not given, or "data"."""
        steps, fed = [step for _, step in _steps(plan)], dims.symbols(*(n for x in plan.inputs for n in x.shape))
        sizes: dict[Symbol, Dim] = {}
        for declared, buffer in zip(self._signature["inputs"], plan.inputs, strict=True):
            pairs = zip(buffer.shape, self._shapes.get(declared["name"], ()), strict=False)
            sizes.update((extent, size) for extent, size in pairs if isinstance(extent, Symbol))

        def total(cells: list[list[Dim]]) -> int | str:
            cells = [[dims.substitute(need, sizes) for need in cell] for cell in cells]
            if unknown := dims.symbols(*(need for cell in cells for need in cell)):
                return "sizes" if unknown <= fed else "data"
            return sum(max(map(dims.estimate, cell)) for cell in cells)

        constants = {id(x.value): x.value.nbytes for step in steps for x in reads(step) if x.value is not None}
        shared = (cell for step in steps if isinstance(step, Allocate) for cell in step.cells)
        results = ([x] for step in steps if isinstance(step, Control) for x in step.results.values())
        return {
            "weights": sum(constants.values()),
            "intermediates": total([[x.bytes for x in cell] for cell in (*shared, *results)]),
            "outputs": total([[x.bytes] for x in plan.outputs]),
        }


def _waiting(needs: NeedsFeed) -> str:
    decided = "the model is compiled at its first feed, as a rank, an axis or a filter's size depends on"
    return f"{decided} the values of {sorted(needs.names)}" if needs.names else f"{decided} its shapes: give --shape"
