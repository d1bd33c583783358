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

Shapes = Mapping[str, Sequence[int]]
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


def _pinned(inputs: Sequence[feeds.Declaration], shapes: Shapes) -> tuple[tuple[str, str, Sizes], ...]:
    """The inputs with `shapes`, which also fix the sizes that other inputs call by the same names."""
    names = [declared["name"] for declared in inputs]
    if unknown := [name for name in shapes if name not in names]:
        raise InvalidArgument(f"--shape names {unknown}, but the inputs are {names}")
    named: dict[int | str | None, int] = {}
    for name, sizes in ((declared["name"], declared["sizes"]) for declared in inputs):
        if name not in shapes:
            if sizes is None:
                raise InvalidArgument(f"the input {name!r} declares no rank: give its sizes with --shape")
            continue
        shape = list(shapes[name])
        if not all(0 <= extent <= feeds.MAX_EXTENT for extent in shape):
            raise InvalidArgument(f"--shape gives {name!r} {shape}, but an axis holds at most {feeds.MAX_EXTENT}")
        pairs = list(zip(shape if sizes is None else sizes, shape, strict=False))
        if len(shape if sizes is None else sizes) != len(shape) or any(
            isinstance(size, int) and size != n for size, n in pairs
        ):
            raise InvalidArgument(f"the input {name!r} has shape {sizes}, but --shape gives it {shape}")
        named.update((size, n) for size, n in pairs if isinstance(size, str))
    return tuple(
        (
            x["name"],
            x["dtype"],
            tuple(shapes[x["name"]] if x["name"] in shapes else (named.get(n, n) for n in x["sizes"])),
        )
        for x in inputs
    )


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
    shapes: Shapes | None = None,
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
