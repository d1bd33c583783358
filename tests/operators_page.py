"""Writes docs/operators.md from the registry, ONNX's schemas and the node tests' exemptions."""

import inspect
from pathlib import Path

import onnx
from node_cases import EXEMPTIONS, cases, covered_by

from onnxjit.frontend.operators import Operators
from onnxjit.frontend.structure import Node

PATH = Path(__file__).parent.parent / "docs" / "operators.md"
PAGE = """\
# Operators

`python tests/operators_page.py` generates this page.

onnxjit compiles {supported} operators, at opsets 7 to {opset} of the default domain. They take every numeric type that
their schemas allow, down to float8 and int4, and [strings, sequences, maps and optionals](values.md). Complex numbers
are not supported. A model that needs anything unsupported is refused when it is opened, with a list of all that it
lacks.

## Node tests

onnxjit passes {passed} of the {total} node tests that the `onnx` package generates ({share:.1%}).
`pytest --full tests/test_node_cases.py` runs them all, and checks that each of the others fails as listed here.

| Tests | Count | Outcome | Reason |
|---|---|---|---|
{exemptions}

## Supported

| Operator | Domain | Result |
|---|---|---|
{operators}

## Not supported

| Domain | Operators |
|---|---|
{missing}
"""


def summary(domain, name):
    """What the newest form of an operator gives, or None if nothing serves it."""
    opsets = {domain: onnx.defs.get_schema(name, domain=domain).since_version}
    served = Operators(onnx.ModelProto()).find(Node(onnx.NodeProto(op_type=name, domain=domain)), opsets)
    if served is None:
        return None
    if served.native is None:
        return "Compiled from the function body in its ONNX schema."
    return " ".join(inspect.getdoc(served.native).split("\n\n")[0].split())


def table(rows):
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in row) + " |" for row in rows)


def text():
    summaries = {key: summary(*key) for key in sorted({(s.domain, s.name) for s in onnx.defs.get_all_schemas()})}
    supported, missing = [], {}
    for (domain, name), result in summaries.items():
        if result:
            supported.append((name, domain, result))
        else:
            missing.setdefault(domain or "ai.onnx", []).append(name)
    exemptions = [
        (f"`{entry.names}`", len(covered_by(entry)), "refused" if entry.is_refused else "other values", entry.reason)
        for entry in EXEMPTIONS
    ]
    passed = len(covered_by(None))
    return PAGE.format(
        supported=len(supported),
        opset=onnx.defs.onnx_opset_version(),
        passed=passed,
        total=len(cases()),
        share=passed / len(cases()),
        exemptions=table(exemptions),
        operators=table(supported),
        missing=table((domain, ", ".join(names)) for domain, names in missing.items()),
    )


if __name__ == "__main__":
    PATH.write_text(text())
