"""The kernel language's values: numbers, vectors and pointers that emit LLVM IR as they are used."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxjit.ir import Dim, DType
from onnxjit.ir.dtypes import BOOL, F32, F64, I32, I64, U8

if TYPE_CHECKING:
    from onnxjit.backends.cpu.language import Function

_NAMED_TYPES = {BOOL: "i1", F32: "float", F64: "double"}


def type_name(dtype: DType, width: int = 1) -> str:
    """Storage types, such as float16, are held as their bits."""
    name = _NAMED_TYPES.get(dtype) or f"i{8 * dtype.itemsize}"
    return name if width == 1 else f"<{width} x {name}>"


def literal(number: Any, dtype: DType) -> str:
    if dtype == BOOL:
        return "true" if number else "false"
    if dtype in (F32, F64):
        return "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    if dtype.kind in "iu":
        half = 1 << (8 * dtype.itemsize - 1)
        return str((int(number) + half) % (2 * half) - half)
    return str(np.array(number, dtype).view(f"i{dtype.itemsize}"))


def _arithmetic(on_floats: str, on_integers: str, swap: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = self.alike(other)[:: -1 if swap else 1]
        return a.derived(f"{on_floats if a.is_float else on_integers} {a}, {b.name}")

    return method


def _comparison(relation: str) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = self.alike(other)
        if a.is_float:
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            test = "icmp " + ("" if relation in ("eq", "ne") else "s" if a.is_signed else "u") + relation
        return a.derived(f"{test} {a}, {b.name}", BOOL)

    return method


@dataclass(slots=True, eq=False)
class Value:
    """A number, or a vector of `width` of them. A number that meets a vector is spread over its lanes."""

    function: Function
    name: str
    dtype: DType
    width: int = 1

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.width)

    @property
    def is_float(self) -> bool:
        return self.dtype in (F32, F64)

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    @property
    def suffix(self) -> str:
        """This type in the name of an intrinsic."""
        element = f"f{8 * self.dtype.itemsize}" if self.is_float else type_name(self.dtype)
        return element if self.width == 1 else f"v{self.width}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth until the kernel runs; use Function.when or select")

    def derived(self, instruction: str, dtype: DType | None = None, width: int | None = None) -> Value:
        return self.function.compute(instruction, self.dtype if dtype is None else dtype, width or self.width)

    def alike(self, *others: Any) -> list[Value]:
        """This and `others` as values of one width; numbers and dimensions take this one's type."""
        values = [self, *(self.function.value(other, self.dtype) for other in others)]
        width = max(value.width for value in values)
        return [value.spread(width) for value in values]

    def spread(self, width: int) -> Value:
        if self.width == width:
            return self
        if not self.name.startswith("%"):
            return Value(self.function, f"splat ({self})", self.dtype, width)
        first = self.derived(f"insertelement {type_name(self.dtype, width)} poison, {self}, i32 0", width=width)
        return first.shuffle([0] * width)

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes. Those of `other`, or else zeros, follow this vector's own."""
        if len(lanes) == 1:
            return self.derived(f"extractelement {self}, i32 {lanes[0]}", width=1)
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        second = f"{self.type} zeroinitializer" if other is None else other
        return self.derived(f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{picks}>", width=len(lanes))

    @staticmethod
    def of_lanes(sources: Sequence[Value], places: Sequence[tuple[int, int]]) -> Value:
        """A vector from the (lane, number of a source) of each of its lanes. A source that is not there gives 0."""
        width = len(places)
        result = sources[0].function.value(0, sources[0].dtype).spread(width)
        for number, source in enumerate(sources):
            moved = source.shuffle([lane if at == number else 0 for lane, at in places])
            result = result.shuffle([lane + width * (at == number) for lane, (_, at) in enumerate(places)], moved)
        return result

    def lane(self, number: int) -> Value:
        return self if self.width == 1 else self.shuffle([number])

    def with_lane(self, number: int, value: Value) -> Value:
        return value if self.width == 1 else self.derived(f"insertelement {self}, {value}, i32 {number}")

    def intrinsic(self, name: str, *others: Any) -> Value:
        first, *rest = self.alike(*others)
        result = self.function.call(f"llvm.{name}.{first.suffix}", first, *rest, returns=first.type)
        return Value(self.function, result, first.dtype, first.width)

    def fma(self, factor: Any, addend: Any) -> Value:
        """self * factor + addend, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, addend) if self.is_float else self * factor + addend

    def select(self, then: Any, otherwise: Any) -> Value:
        typed = then if isinstance(then, Value) else otherwise
        _, a, b = typed.spread(max(self.width, typed.width)).alike(then, otherwise)
        return a.derived(f"select {self}, {a}, {b}, !unpredictable !{{}}")  # or LLVM may make it a branch

    def at_least(self, bound: Any) -> Value:
        """One instruction, which keeps this value if either is NaN."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Any) -> Value:
        return (self > bound).select(bound, self)

    def combined(self, combine: Callable[[Value, Value], Value]) -> Value:
        """All the lanes, combined pairwise."""
        if self.width == 1:
            return self
        half = self.width // 2
        return combine(self.shuffle(range(half)), self.shuffle(range(half, self.width))).combined(combine)

    def any(self) -> Value:
        if self.width == 1:
            return self
        return Value(
            self.function, self.function.call(f"llvm.vector.reduce.or.{self.suffix}", self, returns="i1"), BOOL
        )

    def view(self, dtype: DType) -> Value:
        """The same bits as another type. A vector keeps its size, so its width may change."""
        width = self.width * self.dtype.itemsize // dtype.itemsize
        if type_name(dtype, width) == self.type:
            return Value(self.function, self.name, dtype, width)
        return self.derived(f"bitcast {self} to {type_name(dtype, width)}", dtype, width)

    def to(self, dtype: DType) -> Value:
        """The processor's own conversion between arithmetic types. A float must fit the integer it becomes."""
        if type_name(dtype) == type_name(self.dtype):
            return Value(self.function, self.name, dtype, self.width)
        if dtype == BOOL:
            return self.differs(0)
        grows = self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize
        if dtype.kind == "f":
            name = ("fpext" if grows else "fptrunc") if self.is_float else "sitofp" if self.is_signed else "uitofp"
        elif self.is_float:
            name = "fptosi" if dtype.kind == "i" else "fptoui"
        else:
            name = ("sext" if self.is_signed else "zext") if grows else "trunc"
        return self.derived(f"{name} {self} to {type_name(dtype, self.width)}", dtype)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "udiv"), _arithmetic("fdiv", "udiv", swap=True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__, __gt__, __ge__ = _comparison("lt"), _comparison("le"), _comparison("gt"), _comparison("ge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def __rshift__(self, other: Any) -> Value:
        a, b = self.alike(other)
        return a.derived(f"{'ashr' if a.is_signed else 'lshr'} {a}, {b.name}")

    def __neg__(self) -> Value:
        return self.derived(f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __invert__(self) -> Value:
        return self ^ -1


@dataclass(slots=True, eq=False)
class Pointer:
    """An address of elements of `dtype`. What an `invariant` pointer reads never changes during a task."""

    function: Function
    name: str
    dtype: DType
    invariant: bool = False

    def __str__(self) -> str:
        return f"ptr {self.name}"

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype == BOOL else self.dtype

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.function, self.name, dtype, self.invariant)

    def __add__(self, offset: Dim | Value) -> Pointer:
        """A vector of offsets gives a vector of addresses, which only `gather` and `scatter` use."""
        if isinstance(offset, int) and not offset:
            return self
        step = f"getelementptr {type_name(self._stored)}, {self}, {self.function.value(offset, I64)}"
        return Pointer(self.function, self.function.assign(step), self.dtype, self.invariant)

    def __getitem__(self, offset: Dim | Value) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Dim | Value, value: Any) -> None:
        (self + offset).store(value)

    def address(self) -> Value:
        return self.function.compute(f"ptrtoint {self} to i64", I64)

    def _mask(self, width: int, count: int | None, mask: Value | None) -> Value | None:
        """Where masks are cheap, one serves a count that LLVM would split into several accesses."""
        f = self.function
        if mask is None and count and count < width and count.bit_count() > 1 and f.target.masks_lanes:
            lanes = ", ".join(f"i1 {int(lane < count)}" for lane in range(width))
            return Value(f, f"<{lanes}>", BOOL, width)
        return mask

    def load(self, width: int = 1, count: int | None = None, mask: Value | None = None) -> Value:
        """`width` consecutive elements. Only the first `count`, or those in `mask`, are read; the rest are 0."""
        f, stored = self.function, self._stored
        if (mask := self._mask(width, count, mask)) is not None:
            zero = f.value(0, stored).spread(width)
            name = f.call(f"llvm.masked.load.{zero.suffix}.p0", self, mask, zero, returns=zero.type)
            return Value(f, name, stored, width).to(self.dtype)
        count, note = count or width, ", !invariant.load !{}" * self.invariant
        value = f.compute(f"load {type_name(stored, count)}, {self}, align {stored.itemsize}{note}", stored, count)
        if count == 1 < width:
            value = f.value(0, stored).spread(width).with_lane(0, value)
        elif count < width:
            value = value.shuffle([min(lane, count) for lane in range(width)])
        return value.to(self.dtype)

    def pick(self, offsets: Sequence[int], width: int) -> Value:
        """The elements at `offsets`, and then zeros. Nothing beyond the largest is read."""
        span = max(offsets) + 1
        size = min(width, 1 << span.bit_length() - 1)  # LLVM would take a load of any other size apart
        starts = [min(start, span - size) for start in range(0, span, size)]  # the last overlaps the one before it
        places = [(at - starts[at // size], at // size) for at in offsets]
        return Value.of_lanes([(self + at).load(size) for at in starts], places + [(0, -1)] * (width - len(places)))

    def store(self, number: Any, count: int | None = None, mask: Value | None = None) -> None:
        value = self.function.value(number, self.dtype).to(self._stored)
        if (mask := self._mask(value.width, count, mask)) is not None:
            self.function.call(f"llvm.masked.store.{value.suffix}.p0", value, self, mask)
            return
        if count is not None and count < value.width:
            value = value.shuffle(range(count))
        self.function.emit(f"store {value}, {self}, align {self._stored.itemsize}")

    def stream(self, value: Value) -> None:
        """Store a vector past the caches, at a multiple of its size."""
        value, size = value.to(self._stored), value.width * self._stored.itemsize
        self.function.emit(f"store {value}, {self}, align {size}, !nontemporal !{{i32 1}}")

    def gather(self, offsets: Value, mask: Value) -> Value:
        f, width = self.function, offsets.width
        zero, addresses = f.value(0, self._stored).spread(width), f"<{width} x ptr> {(self + offsets).name}"
        name = f.call(f"llvm.masked.gather.{zero.suffix}.v{width}p0", addresses, mask, zero, returns=zero.type)
        return Value(f, name, self._stored, width).to(self.dtype)

    def scatter(self, offsets: Value, value: Value, mask: Value) -> None:
        value, addresses = value.to(self._stored), f"<{offsets.width} x ptr> {(self + offsets).name}"
        self.function.call(f"llvm.masked.scatter.{value.suffix}.v{offsets.width}p0", value, addresses, mask)

    def prefetch(self, to_write: bool = False) -> None:
        """Ask for this cache line in L2. Any address will do."""
        self.function.call("llvm.prefetch.p0", self, *(self.function.value(n, I32) for n in (to_write, 2, 1)))

    # Atomic operations on 64-bit words, all sequentially consistent.

    def atomic_load(self) -> Value:
        return self.function.compute(f"load atomic i64, {self} seq_cst, align 8", I64)

    def atomic(self, operation: str, operand: Any) -> Value:
        """`add` or `xchg`; returns the old value."""
        return self.function.compute(f"atomicrmw {operation} {self}, {self.function.value(operand, I64)} seq_cst", I64)

    def replace_if(self, expected: Any, new: Any) -> Value:
        """Compare and swap; returns whether it did."""
        f = self.function
        pair = f.assign(f"cmpxchg {self}, {f.value(expected, I64)}, {f.value(new, I64)} seq_cst seq_cst")
        return f.compute(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)
