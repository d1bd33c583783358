"""Compiling a model ahead of time, for a program with no Python. Importing this imports the compiler."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxjit import compiler
from onnxjit.api import feeds
from onnxjit.api.source import Source
from onnxjit.backends.cpu.export import folder as files
from onnxjit.backends.cpu.export.interface import Interface
from onnxjit.backends.cpu.export.platforms import Platform
from onnxjit.backends.cpu.targets import Target
from onnxjit.errors import Error, InvalidArgument, Unsupported
from onnxjit.ir.plan import Control, Plan
from onnxjit.ir.values import NeedsFeed
from onnxjit.runtime.variant import Sizes, Variant

_C_NAME = r"[A-Za-z][A-Za-z0-9_]{0,63}"


def _c_name(given: str | None, model: Path) -> str:
    if given is None:
        stem = re.sub(r"\W", "_", model.stem, flags=re.ASCII)[:56]
        return stem if re.fullmatch(_C_NAME, stem) else f"model_{stem}"
    if not re.fullmatch(_C_NAME, given):
        raise InvalidArgument(f"the name must be a letter and up to 63 letters, digits or underscores, got {given!r}")
    return given


def _check_plain(signature: Mapping[str, Any]) -> None:
    others = [
        f"the {side[:-1]} {value['name']!r} has type {value['type']}"
        for side in ("inputs", "outputs")
        for value in signature.get("declared", signature)[side]
        if not value["type"].startswith("tensor(") or value["type"] == "tensor(string)"
    ]
    if others:
        raise Unsupported(f"an exported model takes and gives only tensors of numbers, but {', '.join(others)}")


def _pinned(inputs: Sequence[feeds.Declaration], shapes: feeds.Shapes) -> tuple[tuple[str, str, Sizes], ...]:
    sizes = feeds.narrowed(inputs, shapes)
    if unranked := [x["name"] for x in inputs if x["name"] not in sizes]:
        raise InvalidArgument(f"the input {unranked[0]!r} declares no rank: give its sizes with --shape")
    return tuple((x["name"], x["dtype"], sizes[x["name"]]) for x in inputs)


def _host_calls(plan: Plan) -> Iterator[str]:
    for step in (step for step in plan.steps if isinstance(step, Control)):
        yield from [step.origin] if step.kind == "host" else (name for body in step.plans for name in _host_calls(body))


def _plan(planner: compiler.Compiler, variant: Variant, target: Target) -> Plan:
    try:
        plan = planner.plan(variant, target)
    except NeedsFeed as needs:
        decided = "a rank, an axis or a filter's size depends on"
        if needs.names:
            raise Unsupported(f"{decided} the values of {sorted(needs.names)}: make them initializers") from None
        raise InvalidArgument(f"{decided} the inputs' sizes: fix them with --shape") from None
    if nodes := list(dict.fromkeys(_host_calls(plan))):
        raise Unsupported(f"an exported model has no Python, but these nodes run in it: {', '.join(nodes)}")
    return plan


def export(
    model: Path,
    folder: Path,
    target: str | None = None,
    triple: str | None = None,
    shapes: feeds.Shapes | None = None,
    name: str | None = None,
    general: bool = True,
) -> list[Path]:
    """Write an object file, its weights, a header and an example, as `onnxjit compile` does. Returns their paths."""
    platform, name = Platform.named(target, triple), _c_name(name, model)
    source = Source(model, None, {}, {})
    parsed = compiler.load(source.model.read(), {})
    signature = compiler.header(parsed, source.folder, ()).description["signature"]
    _check_plain(signature)
    variant = Variant(_pinned(signature["inputs"], shapes or {}), exact=False)
    planner = compiler.Compiler(parsed, source.folder)
    plan = _plan(planner, variant, platform.target)

    def plans() -> Iterator[Plan]:
        yield plan
        # Some models can be compiled only under assumptions, or get other ranks without them.
        with contextlib.suppress(Error):
            other = _plan(planner, variant._replace(optimistic=False), platform.target)
            if [len(y.shape) for y in other.outputs] == [len(y.shape) for y in plan.outputs]:
                yield other

    inputs, outputs = (
        [(declared["name"], buffer) for declared, buffer in zip(signature[side], buffers, strict=True)]
        for side, buffers in (("inputs", plan.inputs), ("outputs", plan.outputs))
    )
    return files.write(folder, plans() if general else [plan], Interface(name, inputs, outputs), platform)
