"""If and Loop steps, as branches and loops of the entry point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, Symbol, dims, evaluate
from onnxjit.ir.dtypes import BOOL, I64, U8
from onnxjit.ir.plan import Control, Plan, Stage
from onnxjit.ir.scalar import Buffer
from onnxjit.runtime import abi

if TYPE_CHECKING:
    from onnxjit.backends.cpu.entry import Entry


class _Result:
    """The address and shape of a tensor, as variables that each branch or iteration sets."""

    def __init__(self, f: Entry, address: Value | int, shape: Sequence[Dim]) -> None:
        self.f, self.address, self.shape = f, f.variable(address), [f.variable(extent) for extent in shape]

    def set(self, pointer: Pointer, shape: Sequence[Dim]) -> None:
        self.address.set(pointer.address())
        for variable, extent in zip(self.shape, shape, strict=True):
            variable.set(extent)

    @property
    def pointer(self) -> Pointer:
        return self.f.pointer(self.address.value, U8)


def _publish(f: Entry, step: Control, results: Sequence[_Result]) -> None:
    for index, buffer in step.results.items():
        f.addresses[buffer] = results[index].pointer
    for symbol, (index, axis) in step.extents.items():
        f.known[symbol] = results[index].shape[axis].value


def _copy(f: Entry, target: Pointer, source: Buffer) -> None:
    f.call("llvm.memcpy.p0.p0.i64", target, f.address(source), source.bytes, "i1 false")


def branch(f: Entry, step: Control) -> None:
    condition, *captured = map(f.address, step.operands)
    results = [_Result(f, 0, [0] * len(output.shape)) for output in step.plans[0].outputs]
    for holds in f.branches(condition.view(BOOL)[0]):
        plan = step.plans[0 if holds else 1]
        f.addresses.update(zip(plan.inputs, captured, strict=True))
        f.run(plan, [f.new_slots() for _ in plan.outputs])
        for output, result in zip(plan.outputs, results, strict=True):
            result.set(f.address(output), output.shape)
    _publish(f, step, results)


class _State(_Result):
    """A carried value. It has two slots: an iteration reads the one and writes the other, unless it only appends."""

    def __init__(self, f: Entry, initial: Buffer, shape: Sequence[Dim]) -> None:
        self.slot = f.new_slots(2)
        _copy(f, place := f.reserve(self.slot + 1, initial.bytes), initial)
        super().__init__(f, place.address(), shape)

    def read_as(self, buffer: Buffer) -> None:
        self.f.addresses[buffer] = self.pointer
        for extent, variable in zip(buffer.shape, self.shape, strict=True):
            if isinstance(extent, Symbol) and extent not in self.f.known:
                self.f.known[extent] = variable.value


class _Stack(_Result):
    """A scan output, which grows by a row in each iteration."""

    def __init__(self, f: Entry, row: Buffer) -> None:
        self.row, self.slot = row, f.new_slots()
        unknown = {symbol: 0 for symbol in dims.symbols(*row.shape) if symbol not in f.known}
        empty = [dims.substitute(extent, unknown) for extent in (0, *row.shape)]
        super().__init__(f, f.reserve(self.slot, 0).address(), empty)

    def push(self, number: Dim, origin: str) -> None:
        f, row = self.f, self.row
        message = evaluate.escape(origin) + ": a scan output's shape changed between iterations"
        for variable, extent in zip(self.shape[1:], row.shape, strict=True):
            f.fail_if(variable.value.differs(extent) & (f.value(number) > 0), message)
        stack = f.reserve(self.slot, (number + 1) * row.bytes, number * row.bytes)
        _copy(f, stack + number * row.bytes, row)
        self.set(stack, (number + 1, *row.shape))


def _extended(body: Plan, carried: int) -> dict[Buffer, Buffer]:
    """The new states that only add to the end of the old ones, each with its old one. They grow in place."""
    old = dict(zip(body.outputs[1 : 1 + carried], body.inputs[1:], strict=False))
    kernels = [step.kernels[-1] for step in body.steps if isinstance(step, Stage)]
    overwritten = {kernel.writes() for kernel in kernels if kernel.kind == "scatter"}
    copies = {kernel.writes(): kernel.copies for kernel in kernels if kernel.copies}
    return {new: start for new, start in old.items() if copies.get(new) is start and new not in overwritten}


def _leave_if_stopped(f: Entry) -> None:
    with f.when(f.pointer(f.context[abi.STOP], I64).atomic_load()):
        f.leave(abi.STOPPED)
    with f.when(check := f.context[abi.CHECK_SIGNALS]):
        with f.when(f.call_integer(f.pointer(check, U8), f.context)):
            f.leave(abi.STOPPED)


def loop(f: Entry, step: Control) -> None:
    (body,), carried = step.plans, step.attrs["carried"]
    limit, going, *operands = step.operands
    states = [_State(f, *start) for start in zip(operands[:carried], step.attrs["initial_shapes"], strict=True)]
    stacks = [_Stack(f, row) for row in body.outputs[1 + carried :]]
    iteration, is_going = f.array(I64, 1), f.variable(f.address(going).view(BOOL)[0], BOOL)
    iteration[0], trips = 0, f.address(limit).view(I64)[0]
    with f.repeat(lambda: is_going.value & (iteration[0] < trips)):
        _leave_if_stopped(f)
        number = f.symbol(iteration[0])
        f.addresses[body.inputs[0]] = iteration.view(U8)
        f.addresses.update(zip(body.inputs[1 + carried :], map(f.address, operands[carried:]), strict=True))
        for state, buffer in zip(states, body.inputs[1:], strict=False):
            state.read_as(buffer)
        extended = _extended(body, carried)
        slots = [
            s.slot + (1 if new in extended else number % 2) for s, new in zip(states, body.outputs[1:], strict=False)
        ]
        f.run(body, [f.new_slots(), *slots, *(f.new_slots() for _ in stacks)], extended)
        is_going.set(f.address(body.outputs[0]).view(BOOL)[0])
        for state, buffer in zip(states, body.outputs[1:], strict=False):
            state.set(f.address(buffer), buffer.shape)
        for stack in stacks:
            stack.push(number, step.origin)
        iteration[0] = number + 1
    _publish(f, step, [*states, *stacks])
