"""From a Plan to what `runtime.gpu` runs: a description in JSON values, the kernels' code, and the weights."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxjit.backends import work
from onnxjit.backends.gpu.formulas import Formulas
from onnxjit.backends.gpu.interface import SEED, STATUS, Argument, Generator, Launch, Message, Repeat, Scratch
from onnxjit.errors import Unsupported
from onnxjit.ir import Dim, Symbol, dims
from onnxjit.ir.graph import Guard
from onnxjit.ir.plan import Allocate, AllocateOutput, Bind, Control, Kernel, Plan, Stage, Step
from onnxjit.ir.scalar import Buffer
from onnxjit.runtime.artifact import Artifact
from onnxjit.runtime.gpu.driver import ALIGNMENT

_SCRATCH_SLOT = 0
Json = dict[str, Any]


def compile_plan(plan: Plan, generator: Generator) -> Artifact:
    lowering = _Lowering(generator)
    described = lowering.plan(plan, dims.symbols(*(extent for buffer in plan.inputs for extent in buffer.shape)))
    code, kernels = generator.build(list(lowering.codes))
    description = {
        "plan": described,
        "kernels": kernels,
        "formulas": lowering.formulas.table,
        "buffers": lowering.described_buffers,
        "status": lowering.buffers.get(STATUS),
        "seed": lowering.buffers.get(SEED),
        "messages": list(lowering.messages),
        "outputs": [(output.dtype.name, len(output.shape)) for output in plan.outputs],
        "stages": lowering.stages,
    }
    return Artifact.with_constants(description, code, list(lowering.constants.values()), lowering.constant_bytes)


def _operations(stage: Stage) -> Dim:
    (kernel,) = stage.kernels
    if kernel.kind not in ("matmul", "conv"):
        return work.operations(stage)
    right = kernel.operands[1].shape
    return 2 * dims.product((*kernel.output.shape, *(right[:-1] if kernel.kind == "conv" else right[-2:-1])))


def _flattened(launches: Iterable[Launch | Repeat]) -> Iterator[Launch]:
    for launch in launches:
        yield from launch.launches if isinstance(launch, Repeat) else [launch]


class _Lowering:
    def __init__(self, generator: Generator) -> None:
        self.generator, self.formulas = generator, Formulas()
        self.buffers: dict[Buffer, int] = {}
        self.described_buffers: list[Json] = []
        self.constants: dict[int, tuple[int, np.ndarray]] = {}  # by the array's identity: its offset, and it
        self.constant_bytes = 0
        self.codes: dict[Hashable, int] = {}
        self.messages: dict[str, int] = {}
        self.stages: list[Json] = []
        self.numbers = itertools.count(_SCRATCH_SLOT + 1)  # of slots, segments and host calls

    def _buffer(self, buffer: Buffer) -> int:
        if buffer not in self.buffers:
            self.buffers[buffer] = len(self.buffers)
            described: Json = {"shape": self.formulas.numbers(buffer.shape), "itemsize": buffer.dtype.itemsize}
            if buffer.value is not None:
                if id(buffer.value) not in self.constants:
                    self.constants[id(buffer.value)] = (self.constant_bytes, buffer.value)
                    self.constant_bytes += -(-buffer.value.nbytes // ALIGNMENT) * ALIGNMENT
                described["offset"] = self.constants[id(buffer.value)][0]
            self.described_buffers.append(described)
        return self.buffers[buffer]

    def _allocated(self, buffer: Buffer) -> int:
        self.formulas.numbers(buffer.shape)  # so that its symbols count as the segment's
        return self._buffer(buffer)

    def plan(self, plan: Plan, known: Iterable[Symbol]) -> Json:
        """`known` are the symbols that have values when it starts."""
        steps, known = list[Json](), set(known)
        for waits, group in itertools.groupby(plan.steps, lambda step: isinstance(step, Bind | Control)):
            if waits:
                steps += [self._wait(step, known) for step in group]
                continue
            self.formulas.used.clear()
            inner = [self._step(step, plan, known) for step in group]
            symbols = sorted(self.formulas.numbers(list(self.formulas.used & known)))
            steps.append({"kind": "segment", "number": next(self.numbers), "symbols": symbols, "steps": inner})
        return {
            "inputs": [*map(self._buffer, plan.inputs)],
            "outputs": [*map(self._buffer, plan.outputs)],
            "steps": steps,
        }

    def _step(self, step: Step, plan: Plan, known: set[Symbol]) -> Json:
        match step:
            case Stage():
                return self._stage(step)
            case Guard():
                values = self.formulas.numbers([x if dims.symbols(x) <= known else -1 for x in step.values])
                failure = {"message": step.message, "values": values, "is_assumption": step.is_assumption}
                return {"kind": "guard", "condition": self.formulas.number(step.condition), **failure}
            case Allocate():
                cells = [[*map(self._allocated, cell)] for cell in step.cells]
                return {"kind": "allocate", "slot": next(self.numbers), "cells": cells}
            case AllocateOutput():
                number = list(plan.outputs).index(step.buffer)
                return {"kind": "output", "number": number, "buffer": self._allocated(step.buffer)}
        raise Unsupported(f"{getattr(step, 'origin', 'the model')}: a GPU cannot run this step; use the CPU provider")

    def _wait(self, step: Step, known: set[Symbol]) -> Json:
        """A step for which the host needs a value from the device. It adds to `known`."""
        if isinstance(step, Bind):
            known.add(step.symbol)
            low, high = (int(min(max(bound, -(2**63)), 2**63 - 1)) for bound in step.symbol.bounds)
            symbol, source = self.formulas.number(step.symbol), self._buffer(step.source)
            return {"kind": "bind", "symbol": symbol, "source": source, "low": low, "high": high}
        assert isinstance(step, Control)
        if step.kind not in ("if", "loop", "host"):
            raise Unsupported(f"{step.origin}: a GPU cannot run this step; use the CPU provider")
        described, changing = self._carried(step, known) if step.kind == "loop" else ({}, {})
        described |= self._host_call(step) if step.kind == "host" else {}
        described |= {
            "kind": step.kind,
            "origin": step.origin,
            "operands": [*map(self._buffer, step.operands)],
            "plans": [self.plan(plan, known | changing.keys()) for plan in step.plans],
            "results": [(index, self._buffer(buffer)) for index, buffer in step.results.items()],
            "changing": [(self.formulas.number(symbol), *source) for symbol, source in changing.items()],
            "extents": [(self.formulas.number(symbol), *source) for symbol, source in step.extents.items()],
        }
        known.update(step.extents)
        return described

    def _host_call(self, call: Control) -> Json:
        attrs, number = call.attrs, self.formulas.number
        operands = zip(call.operands, attrs["shapes"], strict=True)
        results = [(dtype.name, [None if n is None else number(n) for n in sizes]) for sizes, dtype in attrs["results"]]
        return {
            "number": next(self.numbers),
            "function": attrs["function"],
            "arguments": attrs["arguments"],
            "operand_forms": [(x.dtype.name, self.formulas.numbers(shape)) for x, shape in operands],
            "result_forms": results,
        }

    def _carried(self, loop: Control, known: set[Symbol]) -> tuple[Json, dict[Symbol, tuple[int, int]]]:
        """A loop's shapes before it runs, and the carried value and the axis that give each changing size."""
        (body,), carried, numbers = loop.plans, loop.attrs["carried"], self.formulas.numbers
        sizes = ((n, (index, axis)) for index in range(carried) for axis, n in enumerate(body.inputs[1 + index].shape))
        changing = {size: source for size, source in sizes if isinstance(size, Symbol) and size not in known}
        rows = [row.shape for row in body.outputs[1 + carried :]]
        unknown = dict.fromkeys(dims.symbols(*itertools.chain(*rows)) - known, 0)
        empty = [numbers([dims.substitute(extent, unknown) for extent in (0, *row)]) for row in rows]
        return {"initial_shapes": [*map(numbers, loop.attrs["initial_shapes"])], "empty_shapes": empty}, changing

    def _launches_of(self, kernel: Kernel) -> Sequence[Launch | Repeat]:
        try:
            return self.generator.launches(kernel)
        except Unsupported as error:
            raise Unsupported(f"{', '.join(kernel.origins)}: {error}") from None

    def _stage(self, stage: Stage) -> Json:
        (kernel,) = stage.kernels
        launches = self._launches_of(kernel)
        self.stages.append(work.describe(stage))
        scratch = (x for launch in _flattened(launches) for x in launch.arguments if isinstance(x, Scratch))
        counts = {
            "size": dims.product(kernel.output.shape),
            "operations": _operations(stage),
            "traffic": work.traffic(stage),
        }
        return {
            "kind": "stage",
            "number": len(self.stages) - 1,
            "launches": [*map(self._launch, launches)],
            "scratch": [*map(self._allocated, dict.fromkeys(scratch))],
            "slot": _SCRATCH_SLOT,
            **{name: self.formulas.number(count) for name, count in counts.items()},
        }

    def _launch(self, launch: Launch | Repeat) -> Json:
        number = self.formulas.number
        if isinstance(launch, Repeat):
            assert launch.index.extent is not None
            inner = [*map(self._launch, launch.launches)]
            return {"index": number(launch.index), "count": number(launch.index.extent), "launches": inner}
        return {
            "kernel": self.codes.setdefault(launch.code, len(self.codes)),
            "grid": self.formulas.numbers(launch.grid),
            "arguments": [*map(self._argument, launch.arguments)],
            "condition": number(launch.condition),
        }

    def _argument(self, argument: Argument) -> int | list[int]:
        if isinstance(argument, Buffer):
            return [self._buffer(argument)]
        if isinstance(argument, Message):
            argument = self.messages.setdefault(argument.text, len(self.messages) + 1)
        return self.formulas.number(argument)
