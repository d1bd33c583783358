"""Writing the text of a Triton kernel. A value is a scalar or a two-dimensional tile, and is assigned once."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxjit.backends.cuda.target import Code, Target
from onnxjit.backends.gpu.arguments import Arguments
from onnxjit.backends.gpu.interface import Launch
from onnxjit.ir import Dim, DType, Shape, Symbol, dims, dtypes
from onnxjit.ir.dtypes import BF16, BOOL, F16, I32, I64, U8
from onnxjit.ir.scalar import Buffer

NARROW = (F16, BF16)


def held_as(dtype: DType) -> DType:
    return dtypes.bits_type(dtype) if dtypes.is_storage(dtype) and dtype not in NARROW else dtype


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{held_as(dtype).name}"


def in_memory(dtype: DType) -> DType:
    return U8 if dtype == BOOL else held_as(dtype)


def index_type(*parts: Dim) -> DType:
    return I32 if all(abs(bound) < 2**31 for part in parts for bound in dims.bounds(part)) else I64


def _operator(symbol: str, dtype: DType | None = None) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.apply(f"{{}} {symbol} {{}}", other, dtype=dtype)


@dataclass(frozen=True, eq=False)
class Value:
    """Numbers that meet a value take its type."""

    source: Source
    name: str
    dtype: DType
    shape: tuple[int, ...] = ()
    lanes: frozenset[Symbol] = frozenset()  # of the spans that it varies with
    depth: int = 0  # of the block that it is assigned in

    __add__, __sub__, __mul__ = _operator("+"), _operator("-"), _operator("*")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __floordiv__, __mod__ = _operator("//"), _operator("%")  # both truncate, as in C
    __lt__, __le__, equals = _operator("<", BOOL), _operator("<=", BOOL), _operator("==", BOOL)
    __gt__, __ge__, differs = _operator(">", BOOL), _operator(">=", BOOL), _operator("!=", BOOL)

    def __invert__(self) -> Value:
        return self ^ ~self.dtype.type(0)

    def __truediv__(self, other: Any) -> Value:
        """Triton's own `/` is two units in the last place off for float32."""
        return self.apply("tl.div_rn({}, {})" if self.dtype == dtypes.F32 else "{} / {}", other)

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.source.literal(other, self.dtype)

    def apply(self, template: str, *others: Any, dtype: DType | None = None) -> Value:
        return self.source.pure(template, [self, *map(self.like, others)], dtype or self.dtype)

    def select(self, then: Any, otherwise: Any) -> Value:
        model = then if isinstance(then, Value) else otherwise
        return self.apply("tl.where({}, {}, {})", model.like(then), model.like(otherwise), dtype=model.dtype)

    def to(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else self.apply(f"{{}}.to({type_name(dtype)})", dtype=dtype)

    def view(self, dtype: DType) -> Value:
        if held_as(dtype) == held_as(self.dtype):
            return replace(self, dtype=dtype)
        return self.apply(f"{{}}.to({type_name(dtype)}, bitcast=True)", dtype=dtype)

    def spread(self, shape: Sequence[int]) -> Value:
        shape = np.broadcast_shapes(self.shape, tuple(shape))
        return self if shape == self.shape else replace(self.apply(f"tl.broadcast_to({{}}, {shape})"), shape=shape)


@dataclass(frozen=True)
class Variable:
    """A value that a loop changes."""

    first: Value

    def get(self) -> Value:
        return self.first.source.assign("{}", [self.first], self.first.dtype)

    def set(self, value: Value) -> None:
        self.first.source.statement("{} = {}", self.first, value.spread(self.first.shape))


@dataclass(frozen=True)
class Span:
    """The consecutive positions that one axis of a tile covers. The last ones may lie beyond the `extent`."""

    index: Dim
    lane: Symbol
    size: int
    extent: Dim

    @property
    def room(self) -> Dim:
        """At least 0 where the position exists."""
        return self.extent - 1 - self.index


@dataclass
class _Block:
    lines: list[str] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)


class Source:
    """Equal expressions are shared, and each is computed outside the loops that it does not depend on."""

    def __init__(self, target: Target, name: str) -> None:
        self.target, self.name = target, name
        self.arguments, self.spans = Arguments(), dict[Symbol, Span]()
        self._blocks, self._serials = [_Block()], itertools.count()
        self._symbols: dict[Symbol, Value] = {}
        self._calls: dict[dims.Call, Value] = {}
        self._programs: Dim = 1

    def launch(self, warps: int = 4, stages: int = 1) -> Launch:
        names = self.arguments.names
        text = "\n    ".join([f"def {self.name}({', '.join(names.values())}):", *self._blocks[0].lines]) + "\n"
        parameters = tuple(_pointer_type(x.dtype) if isinstance(x, Buffer) else "i64" for x in names)
        return Launch(Code(self.name, text, parameters, warps, stages), (self._programs,), self.arguments.values())

    # Statements

    def statement(self, template: str, *operands: Value) -> None:
        self._blocks[-1].lines.append(template.format(*(operand.name for operand in operands)))

    def assign(
        self, template: str, operands: Sequence[Value], dtype: DType, depth: int | None = None, shared: bool = False
    ) -> Value:
        depth = len(self._blocks) - 1 if depth is None else depth
        text, block = template.format(*(operand.name for operand in operands)), self._blocks[depth]
        if not shared or text not in block.known:
            block.known[text] = f"t{next(self._serials)}"
            block.lines.append(f"{block.known[text]} = {text}")
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        return Value(self, block.known[text], dtype, shape, frozenset().union(*(x.lanes for x in operands)), depth)

    def pure(self, template: str, operands: Sequence[Value], dtype: DType) -> Value:
        return self.assign(template, operands, dtype, max((x.depth for x in operands), default=0), shared=True)

    def literal(self, number: Any, dtype: DType) -> Value:
        array = np.asarray(number).astype(dtype)
        is_odd = dtype.kind == "f" and (not np.isfinite(array) or (array == 0 and np.signbit(array)))
        if is_odd or dtypes.is_storage(dtype):
            return self.literal(array.view(dtypes.bits_type(dtype)), dtypes.bits_type(dtype)).view(dtype)
        return self.pure(f"tl.full((), {array.item()!r}, {type_name(dtype)})", [], dtype)

    def variable(self, first: Value, shape: Sequence[int]) -> Variable:
        return Variable(self.assign("{}", [first.spread(shape)], first.dtype))

    @contextlib.contextmanager
    def block(self, template: str, *operands: Value) -> Iterator[None]:
        self._blocks.append(_Block())
        yield
        inner = self._blocks.pop()
        self._calls.clear()
        self.statement(template, *operands)
        self._blocks[-1].lines += ["    " + line for line in inner.lines]

    def loop(self, extent: Dim, start: Dim = 0, stop: Dim | None = None) -> Iterator[Dim]:
        """A loop from `start` to `stop`, which are within [0, extent]."""
        if extent == 1 and stop is None:
            yield 0
            return
        dtype, counter = index_type(extent), f"t{next(self._serials)}"
        limits = [self.index(limit).to(dtype) for limit in (start, extent if stop is None else stop)]
        with self.block(f"for {counter} in range({{}}, {{}}):", *limits):
            yield self.symbol(self.assign(f"tl.cast({counter}, {type_name(dtype)})", [], dtype), extent)

    # Indices

    def bind(self, symbol: Symbol, value: Value) -> None:
        self._symbols[symbol] = value.to(index_type(symbol))
        self._calls.clear()

    def symbol(self, value: Value, extent: Dim) -> Symbol:
        """`value` as a dimension. It lies below `extent`."""
        self.bind(symbol := Symbol("at", extent=extent), value)
        return symbol

    def programs(self, *extents: Dim) -> Shape:
        """Make the grid one program for each index of `extents`, the last one fastest, and return that index."""
        self._programs = dims.product(extents)
        number, index = self.pure("tl.program_id(0)", [], I32), list[Dim]()
        for place, extent in reversed(list(enumerate(extents))):
            if extent == 1 or all(outer == 1 for outer in extents[:place]):
                index.insert(0, 0 if extent == 1 else self.symbol(number, extent))
            else:
                size = self.index(dims.maximum(extent, 1)).to(I32)
                index.insert(0, self.symbol(number % size, extent))
                number = number // size
        return tuple(index)

    def span(self, number: Dim, size: int, extent: Dim, axis: int) -> Span:
        """Block `number` of an axis of `extent`, laid along one axis of a tile. Its first position must exist."""
        lane = Symbol("lane", extent=size)
        value = self.pure(f"tl.arange(0, {size})[{'None, :' if axis else ':, None'}]", [], I32)
        self.bind(lane, replace(value, shape=(1, size) if axis else (size, 1), lanes=frozenset([lane])))
        self.spans[lane] = Span(number * size + lane, lane, size, extent)
        return self.spans[lane]

    def index(self, dim: Dim) -> Value:
        """`dim`, as an int32 if it always fits. Partial sums may wrap around, which the whole undoes."""
        terms = dims.ordered_terms(dim)
        dtype = index_type(dim, *(factor for _, factor in terms))
        groups: dict[tuple[int, int, tuple[int, ...]], Value] = {}
        for monomial, factor in terms:
            factors = sorted((self._atom(atom).to(dtype) for atom in monomial), key=_level)
            if factor != 1 or not factors:
                factors.insert(0, self.literal(np.uint64(factor % 2**64), dtype))
            term = functools.reduce(Value.__mul__, factors)
            groups[_level(term)] = groups[_level(term)] + term if _level(term) in groups else term
        return functools.reduce(Value.__add__, [groups[level] for level in sorted(groups)])

    def holds(self, position: Dim) -> Value:
        """Whether `position` is at least 0, in the two forms from which Triton can tell that neighbours agree."""
        lanes = sorted(dims.symbols(position) & self.spans.keys(), key=lambda lane: lane.serial)
        if any(dims.terms_of(position).get((lane,), 0) < 0 for lane in lanes):
            return self.index(-1 - position) < 0
        return self.index(position) >= 0

    def _atom(self, atom: dims.Atom) -> Value:
        if isinstance(atom, Symbol):
            if atom not in self._symbols:
                self.bind(atom, Value(self, self.arguments.name(atom), I64))
            return self._symbols[atom]
        assert isinstance(atom, dims.Call)
        if atom not in self._calls:
            self._calls[atom] = self._call(atom).to(index_type(atom))
        return self._calls[atom]

    def _call(self, call: dims.Call) -> Value:
        dtype = index_type(call.left, call.right)
        left, right = (self.index(side).to(dtype) for side in (call.left, call.right))
        if call.function != "div":
            return left.apply(f"tl.{call.function}imum({{}}, {{}})", right)
        if not dims.nonnegative(call.right - 1):
            right = right.apply("tl.maximum({}, {})", 1)
        if dims.nonnegative(call.left):
            return left // right
        return left // right - (left % right < 0).to(dtype)

    # Memory

    def address(self, buffer: Buffer, offset: Value) -> Value:
        return offset.apply(f"{self.arguments.name(buffer)} + {{}}", dtype=I64)

    def load(self, buffer: Buffer, offset: Value, mask: Value | None = None, fill: Any = 0) -> Value:
        """Equal loads in one block are shared, so a block must not read what it has written."""
        dtype, held = buffer.dtype, in_memory(buffer.dtype)
        if mask is None:
            value = self.assign("tl.load({})", [self.address(buffer, offset)], held, shared=True)
        else:
            place, other = self.address(buffer, offset.spread(mask.shape)), self.literal(fill, dtype)
            operands = [place, mask, other.to(U8) if dtype == BOOL else other]
            value = self.assign("tl.load({}, {}, {})", operands, held, shared=True)
        return value.differs(0) if dtype == BOOL else value.view(dtype)

    def store(self, buffer: Buffer, offset: Value, value: Value, mask: Value | None, atomic: str | None = None) -> None:
        operands = [value.to(U8) if value.dtype == BOOL else value, *([] if mask is None else [mask])]
        place = self.address(buffer, offset.spread(np.broadcast_shapes(*(x.shape for x in operands))))
        fields = ", ".join(["{}"] * (1 + len(operands)))
        call = f"tl.atomic_{atomic}({fields}, sem='relaxed')" if atomic else f"tl.store({fields})"
        self.statement(call, place, *operands)


def _level(value: Value) -> tuple[int, int, tuple[int, ...]]:
    """Sorts first what changes least often and has the fewest elements."""
    return value.depth, len(value.lanes), value.shape


def _pointer_type(dtype: DType) -> str:
    held = in_memory(dtype)
    return f"*{'bf' if held == BF16 else {'f': 'fp'}.get(held.kind, held.kind)}{8 * held.itemsize}:16"
