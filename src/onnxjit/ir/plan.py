"""The Plan: the steps that a back end carries out, with the buffers that they use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnxjit.ir.dims import Symbol
from onnxjit.ir.graph import Guard
from onnxjit.ir.scalar import Access, Buffer, Load, Store, walk


@dataclass(eq=False)
class Kernel:
    """An anchor with a prologue for each operand, and an epilogue that ends in a Store."""

    kind: str  # the anchor's primitive, or "loop"
    operands: Sequence[Access]
    output: Access
    attrs: dict[str, Any] = field(default_factory=dict)
    origins: Sequence[str] = ()
    copies: Buffer | None = None  # the plan's input, if this only copies all of it to the start of its output

    def reads(self) -> list[Buffer]:
        scalars = walk(self.output.value, *(operand.value for operand in self.operands))
        return [scalar.buffer for scalar in scalars if isinstance(scalar, Load)]

    def writes(self) -> Buffer:
        return next(scalar.buffer for scalar in walk(self.output.value) if isinstance(scalar, Store))


@dataclass(eq=False)
class Stage:
    """Kernels that run band by band. What each hands to the next lives only in per-thread scratch."""

    kernels: Sequence[Kernel]


@dataclass(eq=False)
class Bind:
    """Read a symbol's value from an int64 buffer."""

    symbol: Symbol
    source: Buffer


@dataclass(eq=False)
class Allocate:
    """One segment of the arena. The buffers of a cell are never live together, so they share its memory."""

    cells: list[list[Buffer]]


@dataclass(eq=False)
class AllocateOutput:
    buffer: Buffer


@dataclass(eq=False)
class Control:
    """An `if`, a `loop` (see `ir.control`) or a `host` call, which has no plans. It owns the memory of its results."""

    kind: str
    operands: Sequence[Buffer]
    plans: Sequence[Plan]
    results: dict[int, Buffer]
    extents: dict[Symbol, tuple[int, int]]  # the result and the axis that give each symbol its value
    attrs: dict[str, Any]
    origin: str


Step: TypeAlias = Stage | Guard | Bind | Allocate | AllocateOutput | Control


@dataclass(eq=False)
class Plan:
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    steps: Sequence[Step]

    def stages(self) -> Iterator[Stage]:
        """Every stage, those of branches and loops included."""
        for step in self.steps:
            if isinstance(step, Stage):
                yield step
            elif isinstance(step, Control):
                for plan in step.plans:
                    yield from plan.stages()


def reads(step: Step) -> list[Buffer]:
    if isinstance(step, Stage):
        inner = {kernel.writes() for kernel in step.kernels[:-1]}
        return [buffer for kernel in step.kernels for buffer in kernel.reads() if buffer not in inner]
    if isinstance(step, Control):
        return list(step.operands)
    return [step.source] if isinstance(step, Bind) else []
