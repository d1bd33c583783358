"""Scalar expressions as operations on tiles."""

from __future__ import annotations

import functools
import operator
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxjit.backends.cuda import operations
from onnxjit.backends.cuda.source import NARROW, Source, Span, Value
from onnxjit.backends.gpu.casts import spelled_cast
from onnxjit.backends.gpu.interface import SEED, STATUS
from onnxjit.ir import Dim, DType, dims, dtypes
from onnxjit.ir.dtypes import BOOL, F32, I32, I64, U8
from onnxjit.ir.scalar import Apply, Either, Given, Index, Literal, Load, Lookup, Scalar, Seed, Store


def read(source: Source, scalar: Scalar, spans: Sequence[Span], fill: Any = None, where: Sequence[Dim] = ()) -> Value:
    """A tile of `scalar`. It holds `fill` wherever one of the positions in `where` is negative."""
    value = Renderer(source).filled(scalar, where, fill) if fill is not None else Renderer(source).value(scalar)
    return value.spread([span.size for span in spans])


def write(source: Source, store: Scalar, spans: Sequence[Span], *given: Value) -> None:
    """Carry out an epilogue for the positions of `spans` that exist."""
    Renderer(source, given).within(*(span.room for span in spans)).value(store)


@dataclass(frozen=True)
class Renderer:
    source: Source
    given: Sequence[Value] = ()
    conditions: tuple[Value, ...] = ()  # of the enclosing Either and Lookup nodes
    known: ChainMap[Scalar, Value] = field(default_factory=ChainMap)

    def given_that(self, *conditions: Value) -> Renderer:
        return replace(self, conditions=(*self.conditions, *conditions), known=self.known.new_child())

    def within(self, *positions: Dim) -> Renderer:
        return self.given_that(*(self.source.holds(at) for at in positions if not dims.nonnegative(at)))

    def mask(self, *values: Value) -> Value | None:
        """Where `values` mean something. A span that neither they nor a condition depend on is left out."""
        lanes = frozenset().union(*(value.lanes for value in (*values, *self.conditions)))
        rooms = (span.room for lane, span in self.source.spans.items() if lane in lanes)
        parts = {part.name: part for part in self.within(*rooms).conditions}.values()
        return functools.reduce(operator.and_, sorted(parts, key=lambda x: (x.depth, x.shape))) if parts else None

    def value(self, scalar: Scalar) -> Value:
        if scalar not in self.known:
            self.known[scalar] = self._compute(scalar)
        return self.known[scalar]

    def filled(self, scalar: Scalar, positions: Sequence[Dim], fill: Any) -> Value:
        """A plain load takes the fill itself, which lets Triton copy it straight to shared memory."""
        bits = np.asarray(fill).astype(scalar.dtype).tobytes()
        match scalar:
            case Either(otherwise=Literal(value=other)) if np.asarray(other).astype(scalar.dtype).tobytes() == bits:
                return self.filled(scalar.then, [*positions, scalar.position], fill)
            case Load():
                return self.within(*positions)._load(scalar, fill)
        inner = self.within(*positions)
        value, added = inner.value(scalar), inner.conditions[len(self.conditions) :]
        return functools.reduce(operator.and_, added).select(value, fill) if added else value

    def _compute(self, scalar: Scalar) -> Value:
        source = self.source
        match scalar:
            case Literal():
                return source.literal(scalar.value, scalar.dtype)
            case Index():
                return source.index(scalar.position).to(scalar.dtype)
            case Seed():
                return source.load(SEED, source.index(0))
            case Given():
                return self.given[scalar.number]
            case Load():
                return self._load(scalar, 0)
            case Store():
                offset, value = source.index(scalar.position), self.value(scalar.value)
                source.store(scalar.buffer, offset, value, self.mask(offset))
                return value
            case Either(otherwise=Literal(value=fill)):
                return self.filled(scalar.then, [scalar.position], fill)
            case Either():
                then = self.within(scalar.position).value(scalar.then)
                otherwise = self.within(-1 - scalar.position).value(scalar.otherwise)
                return source.holds(scalar.position).select(then, otherwise)
            case Lookup():
                return self.looked_up(scalar).value(scalar.body)
        assert isinstance(scalar, Apply)
        return self._apply(scalar)

    def _load(self, load: Load, fill: Any) -> Value:
        offset = self.source.index(load.position)
        return self.source.load(load.buffer, offset, self.mask(offset), fill)

    def _apply(self, scalar: Apply) -> Value:
        if scalar.primitive == "cast":
            return self._cast(scalar.operands[0], scalar.dtype)
        operands = [self.value(operand) for operand in scalar.operands]
        if scalar.primitive == "bitcast":
            byte = operands[0].to(U8) if operands[0].dtype == BOOL else operands[0]
            return byte.view(U8).differs(0) if scalar.dtype == BOOL else byte.view(scalar.dtype)
        return operations.OPERATIONS[scalar.primitive](*operands)

    def _cast(self, x: Scalar, dtype: DType) -> Value:
        if (x.dtype in NARROW and dtype == F32) or (x.dtype == F32 and dtype in NARROW):
            return self.value(x).to(dtype)
        if x.dtype in NARROW:
            return self._cast(Apply(F32, "cast", (x,)), dtype)
        if dtypes.is_storage(x.dtype) or dtypes.is_storage(dtype):
            return self.value(spelled_cast(x, dtype))
        return operations.convert(self.value(x), dtype)

    def looked_up(self, lookup: Lookup) -> Renderer:
        """The renderer of the lookup's body, which leaves out the elements whose index is bad."""
        assert lookup.symbol.extent is not None
        source, index = self.source, self.value(lookup.index)
        extent = source.index(lookup.symbol.extent).to(I64)
        found = (index < 0).select(index + extent, index)
        is_good, mask = (found >= 0) & (found < extent), self.mask(index)
        is_bad = ~is_good if mask is None else ~is_good & mask
        with source.block("if {}:", operations.largest(is_bad.to(I32)) > 0):
            # The copy keeps what follows inside the branch.
            worst = operations.largest(source.assign("{}", [is_bad], BOOL).select(index, -(2**63)))
            self._report(Value(source, source.arguments.message(lookup), I64), worst, extent)
        source.bind(lookup.symbol, found)
        return self.given_that(is_good)

    def _report(self, message: Value, *details: Value) -> None:
        source = self.source
        if source.target.has_atomics:
            operands = [source.address(STATUS, source.index(0)), message.like(0), message]
            is_first = source.assign("tl.atomic_cas({}, {}, {})", operands, I64).equals(0)
        else:  # two programs that fail at once may then mix their reports
            is_first = source.load(STATUS, source.index(0)).equals(0)
            source.store(STATUS, source.index(0), message, is_first)
        for word, value in enumerate(details, 1):
            source.store(STATUS, source.index(word), value, is_first)
