"""Scalar expressions as vector code."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnxjit.backends.cpu import casts, maths
from onnxjit.backends.cpu.operations import OPERATIONS
from onnxjit.backends.cpu.task import SINGLE, Lanes, Task, lane_symbol
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, Symbol, dims, evaluate, primitives
from onnxjit.ir.dtypes import BOOL, I32, I64, U8
from onnxjit.ir.scalar import (
    Access,
    Apply,
    Buffer,
    Either,
    Given,
    Index,
    Literal,
    Load,
    Lookup,
    Scalar,
    Seed,
    Store,
    walk,
)

SEED = Symbol("seed")


def render(task: Task, scalar: Scalar, lanes: Lanes = SINGLE, *given: Value) -> Value:
    """`scalar` for each of `lanes`, whose `index` it was built with. Lanes that do not exist touch no memory."""
    return render_all(task, [scalar], lanes, *given)[0]


def render_all(task: Task, scalars: Sequence[Scalar], lanes: Lanes, *given: Value) -> list[Value]:
    renderer = _Renderer(task, lanes, given, frozenset([lane_symbol(lanes.width)]))
    return [renderer.value(scalar).spread(lanes.width) for scalar in scalars]


def prefetch(task: Task, scalar: Scalar, changing: frozenset[Symbol]) -> None:
    """Ask for the memory that `scalar` will touch at positions that depend on the `changing` symbols."""
    found = {part.symbol for part in walk(scalar) if isinstance(part, Lookup)}
    for part in walk(scalar):
        if (
            isinstance(part, Load | Store)
            and dims.symbols(part.position) & changing
            and not dims.symbols(part.position) & found
        ):
            (task.buffer(part.buffer) + part.position).prefetch(to_write=isinstance(part, Store))


def without_division(scalar: Scalar) -> Scalar:
    """A division by a constant whose reciprocal is a normal number, as a product. The last bit may differ."""
    match scalar:
        case Apply(primitive="div", operands=(x, Literal(value=divisor))) if 0.25 < divisor <= 2**20:
            return Apply(scalar.dtype, "mul", (x, Literal(scalar.dtype, 1 / float(divisor))))
    return scalar


def existing(task: Task, lanes: Lanes) -> Value:
    """Which lanes exist."""
    return task.value(lanes.index - lanes.first, I32) < task.value(lanes.count, I32)


def cost(*accesses: Access) -> int:
    """About how many cycles one vector takes."""
    scalars = walk(*(access.value for access in accesses))
    costs = (
        8 if getattr(s, "primitive", "") in primitives.FLOAT_FUNCTIONS else 1
        for s in scalars
        if not isinstance(s, Literal)
    )
    return 1 + sum(costs) // 2


def side_by_side(access: Access) -> int:
    """On how many vectors to work at once. A long chain, such as an activation, would wait for its own latency."""
    return 4 if 7 <= cost(access) <= 40 else 1


@dataclass
class _Renderer:
    """Whatever is the same in every lane stays a single number."""

    task: Task
    lanes: Lanes
    given: Sequence[Value]
    varying: frozenset[Symbol]
    mask: Value | None = None  # of the lanes that an enclosing Either chose; at least one is
    known: ChainMap[Scalar, Value] = field(default_factory=ChainMap)

    def value(self, scalar: Scalar) -> Value:
        if scalar not in self.known:
            self.known[scalar] = self._compute(scalar)
        return self.known[scalar]

    def _compute(self, scalar: Scalar) -> Value:
        task = self.task
        match scalar:
            case Literal():
                return task.value(scalar.value, scalar.dtype)
            case Index():
                return task.value(scalar.position)
            case Seed():
                return task.value(SEED)
            case Given():
                return self.given[scalar.number]
            case Load(buffer=Buffer(table=np.ndarray() as table), position=int(at)):
                return task.value(table.flat[at % table.size], I32)
            case Load():
                return self._load(task.buffer(scalar.buffer), scalar.position)
            case Store():
                self._store(task.buffer(scalar.buffer), scalar.position, value := self.value(scalar.value))
                return value
            case Either():
                return self._either(scalar)
            case Lookup():
                return self._lookup(scalar)
        assert isinstance(scalar, Apply)
        return self._apply(scalar)

    def _apply(self, scalar: Apply) -> Value:
        if scalar.primitive == "mul":  # a gate divides once, where a sigmoid and a product would also multiply
            for value, gate in (scalar.operands, scalar.operands[::-1]):
                if isinstance(gate, Apply) and gate.primitive == "logistic":
                    return self.value(value) / maths.logistic_divisor(self.value(gate.operands[0]), is_quick=True)
        if scalar.primitive == "erf":  # as in GELU: erf hides the last bit in which a product differs
            return OPERATIONS["erf"](self.value(without_division(scalar.operands[0])))
        operands = [self.value(operand) for operand in scalar.operands]
        if scalar.primitive == "cast":
            return casts.convert(operands[0], scalar.dtype)
        if scalar.primitive == "bitcast":
            byte = operands[0].to(U8) if operands[0].dtype == BOOL else operands[0]
            return byte.view(U8).to(BOOL) if scalar.dtype == BOOL else byte.view(scalar.dtype)
        return OPERATIONS[scalar.primitive](*operands)

    def _step(self, position: Dim) -> Dim | None:
        """The distance between the lanes' positions, if it is even."""
        lane = lane_symbol(self.lanes.width)
        return None if dims.symbols(position) & self.varying - {lane} else dims.stride(position, lane)

    def _active(self) -> Value:
        return existing(self.task, self.lanes) if self.mask is None else self.mask

    def _static_count(self) -> int | None:
        return self.lanes.count if self.mask is None and isinstance(self.lanes.count, int) else None

    def _start(self, pointer: Pointer, position: Dim) -> Pointer:
        return pointer + dims.substitute(position, {lane_symbol(self.lanes.width): 0})

    def _load(self, pointer: Pointer, position: Dim) -> Value:
        step, width, count = self._step(position), self.lanes.width, self._static_count()
        if step == 0:
            return pointer[position]
        if step == 1:
            return self._start(pointer, position).load(width, count, None if count else self._active())
        if not count:
            return pointer.gather(self.task.value(position), self._active())
        if (near := self._neighbours(position, count)) is not None:
            low = min(near)
            return (self._start(pointer, position) + low).pick([distance - low for distance in near], width)
        result = self.task.value(0, pointer.dtype).spread(width)
        for lane, place in enumerate(self._places(pointer, position, step, count)):
            result = result.with_lane(lane, place.load())
        return result

    def _neighbours(self, position: Dim, count: int) -> list[int] | None:
        """Each lane's distance from the first, if these are fixed and so small that one load reaches all."""
        symbol = lane_symbol(self.lanes.width)
        if dims.symbols(position) & self.varying != {symbol}:
            return None
        places = [dims.substitute(position, {symbol: lane}) for lane in range(count)]
        near = [distance for place in places if isinstance(distance := place - places[0], int)]
        return near if len(near) == count and 0 < max(near) - min(near) < 3 * count else None

    def _places(self, pointer: Pointer, position: Dim, step: Dim | None, count: int) -> list[Pointer]:
        if step is not None:
            start = self._start(pointer, position)
            return [start + lane * step for lane in range(count)]
        symbol = lane_symbol(self.lanes.width)
        if dims.symbols(position) & self.varying == {symbol}:
            return [pointer + dims.substitute(position, {symbol: lane}) for lane in range(count)]
        offsets = self.task.value(position)
        return [pointer + offsets.lane(lane) for lane in range(count)]

    def _store(self, pointer: Pointer, position: Dim, value: Value) -> None:
        step, count, value = self._step(position), self._static_count(), value.spread(self.lanes.width)
        if self.task.streams and step == 1 and count == self.lanes.width:
            self._start(pointer, position).stream(value)
        elif step == 1 or self.lanes.width == 1:
            self._start(pointer, position).store(value, count, None if count else self._active())
        elif count:
            for lane, place in enumerate(self._places(pointer, position, step, count)):
                place.store(value.lane(lane))
        else:
            pointer.scatter(self.task.value(position).spread(value.width), value, self._active())

    def _inside(self, **changes: object) -> _Renderer:
        return replace(self, known=self.known.new_child(), **changes)  # type: ignore[arg-type]

    def _either(self, scalar: Either) -> Value:
        task, width = self.task, self.lanes.width
        result = task.variable(0, scalar.dtype, width)
        # Dividing keeps the sign, and drops the lane where the boundary falls between vectors.
        position = next((p for p in (scalar.position, scalar.position // width) if self._step(p) == 0), None)
        if position is not None:
            for holds in task.branches(task.value(position) >= 0):
                result.set(self._inside().value(scalar.then if holds else scalar.otherwise))
            return result.value
        chosen, active = task.value(scalar.position) >= 0, self._active()
        for side, mask in ((scalar.then, chosen & active), (scalar.otherwise, ~chosen & active)):
            with task.when(1 if isinstance(side, Literal) else mask.any()):
                result.set(mask.select(self._inside(mask=mask).value(side), result.value))
        return result.value

    def _lookup(self, scalar: Lookup) -> Value:
        task, index, extent = self.task, self.value(scalar.index), self.task.value(scalar.symbol.extent)
        found = (index < 0).select(index + extent, index)
        is_bad = (found < 0) | (found >= extent)
        if index.width > 1:
            is_bad = is_bad & self._active()
        result = task.variable(0, scalar.dtype, self.lanes.width)
        for fails in task.branches(is_bad.any()):
            if fails:
                worst = is_bad.select(index, 0).combined(lambda a, b: a.differs(0).select(a, b))
                task.fail(evaluate.index_message(scalar.origin), worst.to(I64), extent)
            else:
                task.known[scalar.symbol] = found
                varying = self.varying | {scalar.symbol} if index.width > 1 else self.varying
                result.set(self._inside(varying=varying).value(scalar.body))
        return result.value
