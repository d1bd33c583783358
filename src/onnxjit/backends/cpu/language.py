"""The kernel language: Python that runs once, at compile time, and writes LLVM IR.

A `for` over `Function.loop` runs its body once and emits a loop; a `for` over `range` unrolls. Indices are
`Dim`s, so whatever is static folds away before LLVM sees it. The IR is written as text, which is several
times quicker than building llvmlite's objects and makes equal kernels easy to spot.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.cpu.values import Pointer, Value, literal, type_name
from onnxjit.ir import Dim, DType, Shape, Symbol, dims
from onnxjit.ir.dtypes import BOOL, I64

Item = TypeVar("Item")


def share(total: Dim, parts: Dim, part: Dim) -> Dim:
    """Where `part` starts when `total` is split evenly."""
    return total * part // parts


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}
        self.definitions: dict[str, str] = {}  # text after the name -> name
        self.exported: set[str] = set()
        self._routines: dict[Hashable, str] = {}

    def define(self, function: Function, export: str | None = None) -> str:
        """Add `function`, unless an equal one is there, and return its name."""
        name = self.definitions.setdefault(function.text(), export or f"f{len(self.definitions)}")
        self.declarations.setdefault(name, f"declare {function.returns} @{name}({', '.join(function.parameters)})")
        if export:
            self.exported.add(name)
        return name

    def routine(self, write: Callable[..., None], *arguments: Hashable) -> str:
        """The name of the function that `write(function, *arguments)` emits, which is compiled once."""
        if (write, arguments) not in self._routines:
            write(function := Function(self), *arguments)
            self._routines[write, arguments] = self.define(function)
        return self._routines[write, arguments]

    def text(self, part: dict[str, str] | None = None) -> str:
        """All the definitions, or a part of them that refers to the rest."""
        definitions = self.definitions if part is None else part
        defined = set(definitions.values())
        lines = [line for name, line in self.declarations.items() if name not in defined]
        for text, name in definitions.items():
            returns, _, rest = text.partition(" ")
            lines.append(f"define {'internal ' * (name not in self.exported)}{returns} @{name}{rest}")
        return "\n".join(lines)


class Variable:
    """A value that loops and branches may change."""

    def __init__(self, function: Function, dtype: DType, width: int) -> None:
        self.function, self.dtype, self.width = function, dtype, width
        self.name = function.hoisted(f"alloca {type_name(dtype, width)}")

    @property
    def value(self) -> Value:
        return self.function.compute(
            f"load {type_name(self.dtype, self.width)}, ptr {self.name}", self.dtype, self.width
        )

    def set(self, value: Any) -> None:
        self.function.emit(f"store {self.function.value(value, self.dtype).spread(self.width)}, ptr {self.name}")


class Function:
    attributes = "noinline nounwind"

    def __init__(self, module: Module) -> None:
        self.module, self.target = module, module.target
        self.parameters: list[str] = []
        self.returns = "void"
        self.known: ChainMap[Dim, Value] = ChainMap()  # symbols, and expressions computed in enclosing blocks
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def text(self) -> str:
        end = "ret void" if self.returns == "void" else f"ret {self.returns} zeroinitializer"
        body = "\n".join([*self._prologue, *self._lines, end])
        return f"{self.returns} ({', '.join(self.parameters)}) {self.attributes} {{\n{body}\n}}"

    def width(self, dtype: DType) -> int:
        return self.target.width(dtype)

    # Instructions

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def hoisted(self, instruction: str) -> str:
        """Like `assign`, but at the start of the function."""
        name = f"%v{next(self._numbers)}"
        self._prologue.append(f"{name} = {instruction}")
        return name

    def compute(self, instruction: str, dtype: DType, width: int = 1) -> Value:
        return Value(self, self.assign(instruction), dtype, width)

    def call(self, callee: str | Pointer, *arguments: Any, returns: str = "void") -> str:
        """Arguments are values, pointers, dimensions, or text such as `ptr null`."""
        texts = [str(a if isinstance(a, str | Pointer) else self.value(a, I64)) for a in arguments]
        if isinstance(callee, str):
            types = ", ".join(text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in texts)
            self.module.declarations.setdefault(callee, f"declare {returns} @{callee}({types})")
        instruction = f"call {returns} {'@' + callee if isinstance(callee, str) else callee.name}({', '.join(texts)})"
        if returns != "void":
            return self.assign(instruction)
        self.emit(instruction)
        return ""

    def call_integer(self, callee: str | Pointer, *arguments: Any) -> Value:
        return Value(self, self.call(callee, *arguments, returns="i64"), I64)

    def leave(self, result: Any = None) -> None:
        """Return. A function returns nothing or an int64, which is 0 if it runs to its end."""
        if result is not None:
            self.returns = "i64"
        self.emit("ret void" if result is None else f"ret {self.value(result, I64)}")
        self._place(self._label())

    # Values

    def integer_parameter(self, low: float = 0) -> Symbol:
        self.parameters.append(f"i64 %p{len(self.parameters)}")
        return self.symbol(Value(self, self.parameters[-1].split()[1], I64), low=low)

    def pointer_parameter(self, dtype: DType) -> Pointer:
        self.parameters.append(f"ptr %p{len(self.parameters)}")
        return Pointer(self, self.parameters[-1].split()[1], dtype)

    def pointer(self, address: Value, dtype: DType) -> Pointer:
        return Pointer(self, self.assign(f"inttoptr {address} to ptr"), dtype)

    def array(self, dtype: DType, count: int) -> Pointer:
        """Memory on the stack."""
        return Pointer(self, self.hoisted(f"alloca [{count * dtype.itemsize} x i8], align 64"), dtype)

    def variable(self, initial: Any, dtype: DType = I64, width: int = 1) -> Variable:
        variable = Variable(self, dtype, width)
        variable.set(initial)
        return variable

    def symbol(self, value: Value, extent: Dim | None = None, low: float = 0) -> Symbol:
        """An int64 value as a dimension."""
        symbol = Symbol("s", low, extent=extent)
        self.known[symbol] = value
        return symbol

    def let(self, dim: Dim, extent: Dim | None = None) -> Dim:
        """A dimension that is at least 0, computed here once rather than expanded wherever it is used."""
        return dim if isinstance(dim, int | Symbol) else self.symbol(self.value(dim), extent)

    def value(self, number: Any, dtype: DType = I64) -> Value:
        if isinstance(number, Value):
            return number
        if isinstance(number, dims.Expr):
            return self._dimension(number).to(dtype)
        return Value(self, literal(number, dtype), dtype)

    def free_symbol(self, symbol: Symbol) -> Value:
        raise KeyError(f"{symbol} has no value here")

    def _dimension(self, dim: dims.Expr) -> Value:
        if dim in self.known:
            return self.known[dim]
        if isinstance(dim, Symbol):
            return self.free_symbol(dim)
        if isinstance(dim, dims.Call):
            result = self._call(dim)
        elif constant := dim.terms.get(()):
            result = self.value(dim - constant) + constant
        else:
            terms = []
            for monomial, factor in dims.ordered_terms(dim):
                term = self._dimension(monomial[0]) * factor if factor != 1 else self._dimension(monomial[0])
                for atom in monomial[1:]:
                    term = term * self._dimension(atom)
                terms.append(term)
            result = sum(terms[1:], terms[0])
        self.known[dim] = result
        return result

    def _call(self, call: dims.Call) -> Value:
        # Inner calls first, so that deep nesting does not become deep recursion.
        for inner in dims.calls(call.left, call.right, skip=self.known.__contains__):
            self._dimension(inner)
        left, right = self.value(call.left), self.value(call.right)
        if call.function != "div":
            return left.intrinsic(f"s{call.function}", right)
        if not dims.nonnegative(call.right - 1, 0):
            right = right.intrinsic("smax", 1)
        if dims.nonnegative(call.left, 0):
            return left / right
        sign = left >> 63
        return ((left ^ sign) / right) ^ sign

    # Control flow

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _place(self, label: str) -> None:
        self.emit(f"{label}:")

    @contextlib.contextmanager
    def _block(self, condition: Value | Dim, skip: str, then: str) -> Iterator[None]:
        """A block entered if `condition` holds, which goes on at `then`. It is followed by the label `skip`."""
        inside = self._label()
        self.emit(f"br {self.value(condition, BOOL).to(BOOL)}, label %{inside}, label %{skip}")
        self._place(inside)
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.emit(f"br label %{then}")
        self._place(skip)

    def when(self, condition: Value | Dim) -> contextlib.AbstractContextManager[None]:
        end = self._label()
        return self._block(condition, end, end)

    def branches(self, condition: Value | Dim) -> Iterator[bool]:
        """True inside the code for when `condition` holds, then False inside the code for when it does not."""
        if isinstance(condition, int):
            yield bool(condition)
            return
        otherwise, end = self._label(), self._label()
        with self._block(condition, otherwise, end):
            yield True
        with self._block(1, end, end):
            yield False

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Value | Dim]) -> Iterator[None]:
        """A while loop."""
        head = self._label()
        self.emit(f"br label %{head}")
        self._place(head)
        with self._block(condition(), self._label(), head):
            yield

    def loop(self, start: Dim, stop: Dim | None = None) -> Iterator[Dim]:
        """Like `range`, with `start` at least 0."""
        start, stop = (0, start) if stop is None else (start, stop)
        count = stop - start
        if isinstance(count, int) and count <= 1:
            yield from [start] * count
            return
        counter, limit = self.variable(start), self.value(stop)
        with self.repeat(lambda: counter.value < limit):
            current = counter.value
            yield self.symbol(current, extent=stop)
            counter.set(current.derived(f"add nuw nsw {current}, 1"))

    def lockstep(self, items: Iterable[Item]) -> Iterator[Item]:
        """Unroll over independent `items`, and interleave their instructions where none of them branches.

        The processor's window is too short to overlap long chains, such as activations, that come one after another.
        """
        outer, strands = self._lines, []
        for item in items:
            self._lines, self.known = [], self.known.new_child()
            yield item
            strands.append(self._lines)
            self.known = self.known.parents
        is_straight = not any(line.endswith(":") for strand in strands for line in strand)
        outer += (
            line for lines in (itertools.zip_longest(*strands) if is_straight else strands) for line in lines if line
        )
        self._lines = outer

    def nest(self, shape: Sequence[Dim]) -> Iterator[Shape]:
        """Nested loops over every index of `shape`."""
        if not shape:
            yield ()
            return
        for first in self.loop(shape[0]):
            for rest in self.nest(shape[1:]):
                yield (first, *rest)

    def unflatten(self, offset: Dim, shape: Sequence[Dim]) -> Shape:
        return tuple(self.let(i, n) for i, n in zip(dims.unflatten(offset, shape), shape, strict=True))

    def part(self, total: Dim, parts: Dim, part: Dim) -> tuple[Dim, Dim]:
        """The range of `part` when `total` is split evenly."""
        if parts == 1:
            return 0, total
        return self.let(share(total, parts, part)), self.let(share(total, parts, part + 1))

    def runs(self, start: Dim, stop: Dim, shape: Sequence[Dim]) -> Iterator[tuple[Shape, Dim, Dim]]:
        """The flat range [start, stop) of `shape` as runs along its last axis: (other indices, first, end)."""
        length = self.let(shape[-1])
        if all(extent == 1 for extent in shape[:-1]):
            yield (0,) * (len(shape) - 1), start, stop
            return
        for row in self.loop(self.let(start // length), self.let(dims.ceil_div(stop, length))):
            first, end = dims.maximum(start - row * length, 0), dims.minimum(stop - row * length, length)
            yield self.unflatten(row, shape[:-1]), self.let(first), self.let(end)

    def span(self, start: Dim, stop: Dim, shape: Sequence[Dim]) -> Iterator[Shape]:
        """Each index in the flat range [start, stop) of `shape`."""
        last = max((axis for axis, extent in enumerate(shape) if extent != 1), default=-1)
        if last < 0:
            yield (0,) * len(shape)
            return
        for outer, first, end in self.runs(start, stop, shape[: last + 1]):
            for position in self.loop(first, end):
                yield (*outer, position, *[0] * (len(shape) - last - 1))
