"""Tensors, graphs, and the trace that builds one from the other."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from onnxjit import ir
from onnxjit.ir import dims, limits
from onnxjit.ir.dims import Dim, Shape, Symbol
from onnxjit.ir.dtypes import DType

_serials = itertools.count()
Node = TypeVar("Node")


def _binary(primitive: str, swap: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        return ir.apply(primitive, other, self) if swap else ir.apply(primitive, self, other)

    return method


class Tensor:
    """An immutable value: one primitive applied to other tensors. `==` is identity; use `ir.equal`."""

    __array_ufunc__ = None  # so that NumPy defers to the reflected operators

    def __init__(
        self, primitive: str, inputs: tuple[Tensor, ...], shape: Shape, dtype: DType, attrs: dict[str, Any], origin: str
    ) -> None:
        limits.check_shape(shape)
        self.primitive, self.inputs, self.attrs = primitive, inputs, attrs
        self.shape, self.dtype = shape, dtype
        self.origin = origin  # the model's node that this came from, for messages and profiles
        self.serial = next(_serials)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    def symbols(self) -> frozenset[Symbol]:
        """The symbols that must have values before this can be computed."""
        return dims.symbols(*self.expressions())

    def expressions(self) -> Iterator[dims.Expr]:
        """The dimensions in the shape and the attributes that are not plain numbers."""
        return _dims_in([self.shape, *self.attrs.values()])

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", swap=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swap=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)

    def __neg__(self) -> Tensor:
        return ir.apply("neg", self)

    def __abs__(self) -> Tensor:
        return ir.apply("abs", self)

    def __invert__(self) -> Tensor:
        return ir.apply("not", self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return ir.matmul(self, other)

    def __getitem__(self, key: Any) -> Tensor:
        return ir.subscript(self, key)

    def __bool__(self) -> bool:
        raise TypeError("a traced tensor has no truth value; use where() to choose between values")

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def _dims_in(value: Any) -> Iterator[dims.Expr]:
    if isinstance(value, dims.Expr):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _dims_in(item)


@dataclass(frozen=True)
class Guard:
    """A 0-or-1 condition checked when the model runs. `message` has a `{}` for each of `values`.

    A failed assumption selects the general variant of the model; any other failure is the user's error.
    """

    condition: Dim
    message: str
    values: Shape = ()
    is_assumption: bool = False


@dataclass(eq=False)
class Graph:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    guards: Sequence[Guard] = ()
    binds: dict[Symbol, Tensor] = field(default_factory=dict)  # symbols that take an int64 scalar's value

    def dependencies(self, tensor: Tensor) -> Sequence[Tensor]:
        if not self.binds:
            return tensor.inputs
        bound = sorted(tensor.symbols() & self.binds.keys(), key=lambda symbol: symbol.serial)
        return [*(self.binds[symbol] for symbol in bound), *tensor.inputs]

    def bound_by(self) -> dict[Tensor, list[Symbol]]:
        """The symbols that each node gives a value to."""
        symbols: dict[Tensor, list[Symbol]] = {}
        for symbol, source in self.binds.items():
            symbols.setdefault(source, []).append(symbol)
        return symbols

    def results(self) -> list[Tensor]:
        """What the graph must compute: its bound scalars, then its outputs."""
        return [*self.binds.values(), *self.outputs]

    def nodes(self) -> list[Tensor]:
        """Every tensor that the results need, each after its dependencies."""
        return ancestors(self.results(), self.dependencies)

    def users(self) -> dict[Tensor, list[Tensor | None]]:
        """Who reads each node; None stands for the graph's caller."""
        users: dict[Tensor, list[Tensor | None]] = {node: [] for node in self.nodes()}
        for node in users:
            for operand in dict.fromkeys(node.inputs):
                users[operand].append(node)
        for result in self.results():
            users[result].append(None)
        return users


def ancestors(
    roots: Iterable[Node], dependencies: Callable[[Node], Sequence[Node]] = operator.attrgetter("inputs")
) -> list[Node]:
    """`roots` and all that they depend on, in an order that computes them."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        tensor, expanded = stack.pop()
        if expanded:
            order.append(tensor)
        elif tensor not in seen:
            seen.add(tensor)
            stack.append((tensor, True))
            stack.extend((operand, False) for operand in reversed(dependencies(tensor)))
    return order


@dataclass(eq=False)
class Trace:
    """The state of a graph under construction: `with Trace() as trace: ...; trace.graph(inputs, outputs)`."""

    optimistic: bool = True  # whether likely facts about dimensions may be assumed, under a guard
    origin: str = ""
    hints: dict[Symbol, int] | None = None  # the sizes in the feed that is waiting for this graph
    parent: Trace | None = None  # of a branch or a loop body
    iteration: Tensor | None = None  # of a loop body
    draws: Iterator[int] = field(default_factory=itertools.count)  # numbers each use of `entropy`
    guards: dict[Dim, Guard] = field(default_factory=dict)
    alike: list[tuple[Dim, Dim]] = field(default_factory=list)  # sizes that a broadcast assumed to be equal
    binds: dict[Symbol, Tensor] = field(default_factory=dict)
    known: dict[Any, Any] = field(default_factory=dict)  # so that equal expressions are one object

    def __enter__(self) -> Trace:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def nested(self) -> Trace:
        return Trace(self.optimistic, self.origin, self.hints, self, draws=self.draws)

    def lineage(self) -> list[Trace]:
        return [self, *(self.parent.lineage() if self.parent else ())]

    @contextlib.contextmanager
    def at(self, origin: str) -> Iterator[None]:
        outer, self.origin = self.origin, origin
        try:
            yield
        finally:
            self.origin = outer

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
        return Graph(inputs, outputs, list(self.guards.values()), dict(self.binds))


_current: ContextVar[Trace] = ContextVar("trace")


def next_serial() -> int:
    """Tensors made from now on have a larger serial number."""
    return next(_serials)


def current_trace() -> Trace:
    return _current.get()
