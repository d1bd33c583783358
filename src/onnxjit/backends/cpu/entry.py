"""The entry point: a Plan's steps as one native function. `runtime.abi` describes its context."""

import collections
import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxjit.backends import work
from onnxjit.backends.cpu import callbacks, control, host
from onnxjit.backends.cpu.kernels.table import KERNELS
from onnxjit.backends.cpu.language import Function, Module
from onnxjit.backends.cpu.render import SEED
from onnxjit.backends.cpu.task import CACHE_LINE, CONTEXT, NEXT_OPENING, THREADS, Message, Opening, Task
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.backends.fingerprint import Fingerprint
from onnxjit.ir import Dim, Shape, Symbol, dims
from onnxjit.ir.dtypes import F64, I64, U8
from onnxjit.ir.graph import Guard
from onnxjit.ir.plan import Allocate, AllocateOutput, Bind, Control, Plan, Stage
from onnxjit.ir.scalar import Buffer
from onnxjit.runtime import abi

MAX_ARGUMENTS = 4096
MAX_BYTES = 2.0**46  # of one buffer, so that sums of sizes cannot overflow


def _reserve(f: Function) -> None:
    """The address of at least `size` bytes in a slot, with the first `keep` as they were, or 0 on failure."""
    context, number, size, keep = f.pointer_parameter(I64), *(f.integer_parameter() for _ in range(3))
    slot = context + (abi.SLOTS + 2 * number)
    with f.when((slot[1] < size) | slot[0].equals(0)):
        slot[0] = 0
        with f.when(callbacks.raises(context, abi.GROW, number, size, keep)):
            slot[0] = 0
        with f.when(slot[0].equals(0)):
            context[abi.STATUS], context[abi.VALUES] = abi.OUT_OF_MEMORY, size
    f.leave(slot[0])


def _launch(f: Function, scratch_slot: int) -> None:
    """Run a stage's tasks, and return the run's status."""
    context, function, arguments = f.pointer_parameter(I64), f.pointer_parameter(U8), f.pointer_parameter(I64)
    tasks, stride, stage = (f.integer_parameter() for _ in range(3))
    context[abi.STAGE] = stage
    threads = context[abi.THREADS].at_most(tasks)
    scratch = f.call_integer(f.module.routine(_reserve), context, scratch_slot, threads * stride, 0)
    with f.when(scratch):
        job = function, arguments, tasks, threads, f.pointer(scratch, U8), stride
        for is_timed in f.branches(context[abi.TIMER]):
            if is_timed:
                with f.when(callbacks.raises(context, abi.TIMER, *job)):
                    f.leave(abi.STOPPED)
            else:
                f.call(f.pointer(context[abi.PARALLEL], U8), *job)
    f.leave(context[abi.STATUS])


class _Job(NamedTuple):
    """What it takes to launch a task's function."""

    name: str
    arguments: Sequence[Hashable]
    tasks: Dim
    scratch_bytes: Dim
    opening: Opening | None

    def on(self, buffers: Mapping[Buffer, Buffer]) -> "_Job":
        arguments = [buffers[argument] if isinstance(argument, Buffer) else argument for argument in self.arguments]
        opening = self.opening and dataclasses.replace(self.opening, buffer=buffers[self.opening.buffer])
        return self._replace(arguments=arguments, opening=opening)


class Entry(Function):
    """Writing it also gathers what the runtime must know: the constants, messages, stages and number of slots."""

    # It is long and runs once a run: optimising it would take half the compile time for nothing.
    attributes = f"{Function.attributes} optnone"

    def __init__(self, module: Module, plan: Plan) -> None:
        super().__init__(module)
        self.context = self.pointer_parameter(I64)
        self.messages: dict[tuple[str, bool], int] = {}
        self.constants: dict[int, tuple[int, np.ndarray]] = {}  # by the array's identity: its offset, and it
        self.constant_bytes = 0
        self.stages: list[Stage] = []  # by the number that the context holds while each runs
        self._jobs: dict[Hashable, tuple[_Job, Sequence[Buffer]]] = {}  # by fingerprint
        self.addresses: dict[Buffer, Pointer] = {}
        # Addresses that are loaded at each use: LLVM's time is quadratic in the number that it must keep alive.
        self._listed: dict[Buffer, tuple[Pointer, int]] = {}
        self.scratch_slot = abi.FIRST_ARRAY + len(plan.inputs) + len(plan.outputs)
        self.slot_count = self.scratch_slot + 1
        self.arguments = self.array(I64, MAX_ARGUMENTS)
        self.weights = self.pointer(self.context[abi.WEIGHTS], U8)
        self.known.update(
            {THREADS: self.context[abi.THREADS], SEED: self.context[abi.SEED], CONTEXT: self.context.address()}
        )
        self.context[abi.STATUS], self.context[abi.SEED] = 0, self.known[SEED] + 1
        self._read_inputs(plan.inputs)
        self.run(plan, [abi.FIRST_ARRAY + len(plan.inputs) + number for number in range(len(plan.outputs))])
        shapes = self._slot(abi.OUTPUT_SHAPES).view(I64)
        for at, extent in enumerate(extent for output in plan.outputs for extent in output.shape):
            shapes[at] = extent
        self.leave(0)

    def _slot(self, number: int) -> Pointer:
        return self.pointer(self.context[abi.SLOTS + 2 * number], U8)

    def new_slots(self, count: int = 1) -> int:
        self.slot_count += count
        return self.slot_count - count

    def _read_inputs(self, inputs: Sequence[Buffer]) -> None:
        shapes = self._slot(abi.INPUT_SHAPES).view(I64)
        for at, extent in enumerate(extent for buffer in inputs for extent in buffer.shape):
            if isinstance(extent, Symbol) and extent not in self.known:
                self.known[extent] = shapes[at]
            elif isinstance(extent, Symbol):
                self.fail_if(shapes[at].differs(extent), "dimensions with one name differ", is_assumption=True)
        for number, buffer in enumerate(inputs):
            self._listed[buffer] = self.context, abi.SLOTS + 2 * (abi.FIRST_ARRAY + number)

    def _message(self, text: str, is_assumption: bool = False) -> int:
        return self.messages.setdefault((text, is_assumption), abi.FIRST_MESSAGE + len(self.messages))

    def fail_if(self, condition: Value | Dim, text: str, values: Shape = (), is_assumption: bool = False) -> None:
        with self.when(condition):
            for at, value in enumerate(values[: abi.MAX_VALUES]):
                is_known = all(symbol in self.known for symbol in dims.symbols(value))
                self.context[abi.VALUES + at] = value if is_known else -1
            self.leave(self._message(text, is_assumption))

    def address(self, buffer: Buffer) -> Pointer:
        if buffer in self.addresses:
            return self.addresses[buffer]
        if buffer.value is None:
            table, at = self._listed[buffer]
            return self.pointer(table[at], U8)
        if id(buffer.value) not in self.constants:
            self.constants[id(buffer.value)] = (self.constant_bytes, buffer.value)
            self.constant_bytes += -(-buffer.value.nbytes // CACHE_LINE) * CACHE_LINE
        return self.weights + self.constants[id(buffer.value)][0]

    def reserve(self, slot: Dim, size: Dim | Value, keep: Dim | Value = 0) -> Pointer:
        address = self.call_integer(self.module.routine(_reserve), self.context, slot, size, keep)
        with self.when(address.equals(0)):
            self.leave(abi.OUT_OF_MEMORY)
        return self.pointer(address, U8)

    def _check_sizes(self, buffers: Sequence[Buffer]) -> None:
        """Sizes are multiplied as floats first, which cannot wrap around."""
        for shape in dict.fromkeys(buffer.shape for buffer in buffers):
            size = self.value(8, F64)
            for extent in shape:
                size = size * self.value(extent, F64)
            if not dims.is_static(*shape) or dims.estimate(dims.product(shape)) * 8 > MAX_BYTES:
                self.fail_if(
                    ~(size <= MAX_BYTES),
                    "a tensor of shape [" + ", ".join(["{}"] * len(shape)) + "] is too large",
                    shape,
                )

    def run(self, plan: Plan, output_slots: Sequence[Dim], extended: Mapping[Buffer, Buffer] = {}) -> None:
        """`extended` holds the outputs whose slots already start with an input, and those inputs."""
        jobs = {step: self._job(step) for step in plan.steps if isinstance(step, Stage)}
        openings = collections.deque(job.opening for job in jobs.values() if job.opening)
        for step in plan.steps:
            match step:
                case Stage(kernels=[kernel]) if kernel.copies and extended.get(kernel.writes()) is kernel.copies:
                    pass
                case Stage():
                    if jobs[step].opening:
                        openings.rotate(-1)  # the last stage's next is the first of the next run
                    self._stage(step, jobs[step], openings[0] if openings else None)
                case Guard():
                    self.fail_if(self.value(step.condition).equals(0), step.message, step.values, step.is_assumption)
                case Bind():
                    low, high = step.symbol.bounds
                    self.known[step.symbol] = self.address(step.source).view(I64)[0].at_least(low).at_most(high)
                case Allocate():
                    self._allocate(step.cells)
                case AllocateOutput():
                    self._check_sizes([step.buffer])
                    slot = output_slots[list(plan.outputs).index(step.buffer)]
                    start = extended.get(step.buffer)
                    self.addresses[step.buffer] = self.reserve(slot, step.buffer.bytes, start.bytes if start else 0)
                    if start:
                        self.addresses[start] = self.addresses[step.buffer]  # growing may have moved it
                case Control():
                    {"if": control.branch, "loop": control.loop, "host": host.call}[step.kind](self, step)

    def _allocate(self, cells: Sequence[Sequence[Buffer]]) -> None:
        self._check_sizes([buffer for cell in cells for buffer in cell])
        table, end = self.array(I64, len(cells)), self.value(0)
        for at, cell in enumerate(cells):
            table[at], size = end, self.value(0)
            for need in dict.fromkeys(buffer.bytes for buffer in cell):
                size = size.at_least(need)
            end = end + (size + (CACHE_LINE - 1) & -CACHE_LINE)
            self._listed.update(dict.fromkeys(cell, (table, at)))
        arena = self.reserve(self.new_slots(), end).address()
        for number in self.loop(len(cells)):
            table[number] = table[number] + arena

    def _job(self, stage: Stage) -> _Job:
        """Writing a kernel takes long, so each is written for the first of the stages that can share it."""
        fingerprint = Fingerprint(stage)
        if fingerprint.key not in self._jobs:
            KERNELS[stage.kernels[-1].kind](task := Task(self.module), *stage.kernels)
            assert len(task.arguments) <= MAX_ARGUMENTS
            job = _Job(self.module.define(task), [*task.arguments], task.count, task.scratch_bytes, task.opening)
            self._jobs[fingerprint.key] = job, fingerprint.buffers
        job, buffers = self._jobs[fingerprint.key]
        return job.on(dict(zip(buffers, fingerprint.buffers, strict=True)))

    def _stage(self, stage: Stage, job: _Job, following: Opening | None) -> None:
        self.stages.append(stage)
        if NEXT_OPENING[0] in job.arguments:
            values = (self._argument(following.buffer), following.stride, following.size) if following else (0,) * 3
            self.known.update(zip(NEXT_OPENING, map(self.value, values), strict=True))
        operations, traffic = work.operations(stage), work.traffic(stage)
        for size in (*job.arguments, job.tasks, job.scratch_bytes, operations, traffic):
            if isinstance(size, dims.Expr):
                self.value(size)  # outside the branch, where later stages find it computed
        with self.when(self.value(dims.product(stage.kernels[-1].output.shape)) > 0):
            for at, argument in enumerate(job.arguments):
                self.arguments[at] = self._argument(argument)
            launch, function = self.module.routine(_launch, self.scratch_slot), f"ptr @{job.name}"
            self.context[abi.OPERATIONS], self.context[abi.TRAFFIC] = operations, traffic
            words = function, self.arguments, job.tasks, job.scratch_bytes
            status = self.call_integer(launch, self.context, *words, len(self.stages) - 1)
            with self.when(status):
                self.leave(status)

    def _argument(self, argument: Hashable) -> Any:
        if isinstance(argument, Buffer):
            return self.address(argument).address()
        return self._message(argument.text) if isinstance(argument, Message) else argument
