"""Scalar expressions: the prologues and epilogues of kernels, which each back end renders in its own way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from onnxjit.ir import dims, dtypes
from onnxjit.ir.dims import Dim, Shape, Symbol
from onnxjit.ir.dtypes import DType
from onnxjit.ir.graph import Graph


@dataclass(eq=False)
class Buffer:
    """Dense row-major memory. A constant has its `value`."""

    dtype: DType
    shape: Shape
    value: np.ndarray | None = field(default=None, repr=False)

    @property
    def bytes(self) -> Dim:
        return dims.product(self.shape) * self.dtype.itemsize

    @property
    def table(self) -> np.ndarray | None:
        """The value, if it is a few int32s such as shifts. Code may be written for these, and for no other values."""
        return self.value if self.value is not None and self.dtype == dtypes.I32 and 0 < self.value.size <= 16 else None


@dataclass(frozen=True, eq=False)
class Scalar:
    dtype: DType

    @property
    def children(self) -> Sequence[Scalar]:
        return [value for value in vars(self).values() if isinstance(value, Scalar)]


@dataclass(frozen=True, eq=False)
class Literal(Scalar):
    value: Any


@dataclass(frozen=True, eq=False)
class Index(Scalar):
    position: Dim


@dataclass(frozen=True, eq=False)
class Seed(Scalar):
    """The run's random seed."""


@dataclass(frozen=True, eq=False)
class Given(Scalar):
    """A value that the kernel supplies. In an epilogue, number 0 is the anchor's result."""

    number: int = 0


@dataclass(frozen=True, eq=False)
class Load(Scalar):
    buffer: Buffer
    position: Dim


@dataclass(frozen=True, eq=False)
class Store(Scalar):
    buffer: Buffer
    position: Dim
    value: Scalar


@dataclass(frozen=True, eq=False)
class Apply(Scalar):
    primitive: str
    operands: tuple[Scalar, ...]

    @property
    def children(self) -> Sequence[Scalar]:
        return self.operands


@dataclass(frozen=True, eq=False)
class Either(Scalar):
    """`then` if `position` is at least 0, else `otherwise`. The side that is not chosen touches no memory."""

    position: Dim
    then: Scalar
    otherwise: Scalar


@dataclass(frozen=True, eq=False)
class Lookup(Scalar):
    """`body`, with `symbol` set to `index` once that is checked against the symbol's extent and made positive."""

    symbol: Symbol
    index: Scalar
    body: Scalar
    origin: str


def either(position: Dim, then: Scalar, otherwise: Scalar) -> Scalar:
    if dims.nonnegative(position):
        return then
    return otherwise if dims.nonnegative(-1 - position) else Either(then.dtype, position, then, otherwise)


def walk(*roots: Scalar) -> Iterator[Scalar]:
    seen, stack = set(roots), list(roots)
    while stack:
        yield (scalar := stack.pop())
        stack.extend(child for child in dict.fromkeys(scalar.children) if child not in seen)
        seen.update(scalar.children)


def substitute(root: Scalar, values: Mapping[Symbol, Dim], parts: Mapping[Scalar, Scalar] | None = None) -> Scalar:
    """`root` with `values` for symbols, and with some of its `parts` replaced."""
    done = dict(parts or {})

    def visit(scalar: Scalar) -> Scalar:
        if scalar not in done:
            new = type(scalar)(*[update(name, getattr(scalar, name)) for name in scalar.__match_args__])
            done[scalar] = either(new.position, new.then, new.otherwise) if isinstance(new, Either) else new
        return done[scalar]

    def update(name: str, value: Any) -> Any:
        if name == "operands":
            return tuple(map(visit, value))
        if name == "position":
            return dims.substitute(value, values)
        return visit(value) if isinstance(value, Scalar) else value

    return visit(root)


def inline(cell: Graph, arguments: Sequence[Scalar]) -> list[Scalar]:
    """The outputs of an elementwise graph on scalars."""
    scalars = dict(zip(cell.inputs, arguments, strict=True))
    for node in cell.nodes():
        if node.primitive == "constant":
            scalars[node] = Literal(node.dtype, node.attrs["value"].flat[0])
        elif node not in scalars:
            scalars[node] = Apply(node.dtype, node.primitive, tuple(scalars[operand] for operand in node.inputs))
    return [scalars[output] for output in cell.outputs]


def index_symbols(shape: Sequence[Dim]) -> tuple[Symbol, ...]:
    return tuple(Symbol(f"i{axis}", extent=extent) for axis, extent in enumerate(shape))


@dataclass(frozen=True, eq=False)
class Access:
    """A scalar expression for each index of a tensor."""

    axes: tuple[Symbol, ...]
    value: Scalar

    @staticmethod
    def over(shape: Sequence[Dim], element: Callable[[Shape], Scalar]) -> Access:
        axes = index_symbols(shape)
        return Access(axes, element(tuple(0 if axis.extent == 1 else axis for axis in axes)))

    @property
    def shape(self) -> Shape:
        return tuple(axis.extent for axis in self.axes if axis.extent is not None)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @cached_property
    def positions(self) -> list[Dim]:
        """All the index arithmetic inside."""
        return [scalar.position for scalar in walk(self.value) if hasattr(scalar, "position")]

    def at(self, *index: Dim) -> Scalar:
        return substitute(self.value, dict(zip(self.axes, index, strict=True)))


def index(position: Dim) -> Scalar:
    return Literal(dtypes.I64, position) if isinstance(position, int) else Index(dtypes.I64, position)
