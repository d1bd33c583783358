"""Dimensions: integers, or polynomials over symbols, floor divisions, minima and maxima.

The same algebra describes tensor shapes, buffer offsets and loop indices. A remainder is kept as
`a - b * (a // b)`, so that splitting an index and flattening it again cancels by plain arithmetic.
`==` compares structure; what can only be known at run time is a 0-or-1 dimension such as `equal(a, b)`.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from onnxjit.errors import Unsupported
from onnxjit.ir.limits import MAX_DEGREE, MAX_TERMS

MAX_EXTENT = 2**31 - 1  # of one dynamic axis of an input
_FAR = 2**80  # bounds beyond this are dropped, or they would outgrow the floats that they meet
_SHOWN_CALLS = 8
_serials = itertools.count()


class Expr:
    """A sum of integer multiples of products of atoms."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for monomial in self.terms for atom in monomial))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        low: float = 0
        high: float = 0
        for monomial, factor in self.terms.items():
            least: float = factor
            most: float = factor
            for atom in monomial:
                a, b = atom.bounds
                # A zero wins over an infinity.
                corners = [x and y and x * y for x, y in ((least, a), (least, b), (most, a), (most, b))]
                least, most = min(corners), max(corners)
            low, high = low + least, high + most
        return -math.inf if low < -_FAR else min(low, _FAR), math.inf if high > _FAR else max(high, -_FAR)

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Expr and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError(f"the dimension {self} has no truth value until the model runs")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        if type(other) is int and not other:
            return self
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _polynomial(terms)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        if not isinstance(other, Expr):
            return self if other == 1 else _polynomial({monomial: a * other for monomial, a in self.terms.items()})
        degree = max(map(len, self.terms)) + max(map(len, other.terms))
        if len(self.terms) * len(other.terms) > MAX_TERMS or degree > MAX_DEGREE:
            raise Unsupported(f"a size's formula is past the limit of {MAX_TERMS:,} terms or degree {MAX_DEGREE}")
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=_serial)) if right else left
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        parts = [
            "*".join([str(factor)] * (factor != 1 or not monomial) + [repr(atom) for atom in monomial])
            for monomial, factor in ordered_terms(self)
        ]
        return " + ".join(parts).replace("+ -", "- ")


class Atom(Expr):
    """A factor of a monomial. Atoms are equal only to themselves."""

    def __init__(self) -> None:
        self.serial = next(_serials)
        super().__init__({(self,): 1})

    def __hash__(self) -> int:
        return self.serial

    def __eq__(self, other: object) -> bool:
        return self is other


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
Monomial: TypeAlias = tuple[Atom, ...]


class Symbol(Atom):
    """An unknown in [low, high]. An index also knows the `extent` that it stays below."""

    def __init__(self, name: str, low: float = 0, high: float = math.inf, extent: Dim | None = None) -> None:
        super().__init__()
        self.name, self.extent = name, extent
        self.symbols = frozenset([self])
        self.bounds = (low, high if extent is None else max(bounds(extent)[1] - 1, 0))

    def __repr__(self) -> str:
        return self.name


class Call(Atom):
    """`div`, `min` or `max` of two dimensions. A divisor below 1 counts as 1, so nothing ever traps."""

    def __init__(self, function: str, left: Dim, right: Dim) -> None:
        super().__init__()
        self.function, self.left, self.right = function, left, right
        self.symbols = symbols(left, right)
        (a, b), (c, d) = bounds(left), bounds(right)
        if function == "div":
            c, d = max(c, 1), max(d, 1)
            self.bounds = (_bound_quotient(a, d if a >= 0 else c), _bound_quotient(b, c if b >= 0 else d))
        else:
            pick = min if function == "min" else max
            self.bounds = (pick(a, c), pick(b, d))

    def __repr__(self) -> str:
        """Shared parts are written out each time, so the text of a long expression would grow exponentially."""
        return f"{self.function}({f'{self.left}, {self.right}' if len(calls(self)) <= _SHOWN_CALLS else '...'})"


_calls: weakref.WeakValueDictionary[tuple[str, object], Call] = weakref.WeakValueDictionary()


def _call(function: str, left: Dim, right: Dim) -> Dim:
    key = (function, (left, right) if function == "div" else frozenset([left, right]))
    call = _calls.get(key)
    if call is None:
        call = _calls[key] = Call(function, left, right)
    low, high = call.bounds
    return int(low) if low == high else call


def _bound_quotient(a: float, b: float) -> float:
    return a if math.isinf(a) else -(a < 0) if math.isinf(b) else a // b


def _serial(atom: Atom) -> int:
    return atom.serial


def _polynomial(terms: dict[Monomial, int]) -> Dim:
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if len(terms) > 1:
        return Expr(terms)
    monomial, factor = next(iter(terms.items()), ((), 0))
    if not monomial:
        return factor
    return monomial[0] if factor == 1 and len(monomial) == 1 else Expr(terms)


def terms_of(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def ordered_terms(dim: Dim) -> list[tuple[Monomial, int]]:
    """Terms of older atoms first, so that what an inner loop does not change is summed first."""
    return sorted(terms_of(dim).items(), key=lambda term: [atom.serial for atom in reversed(term[0])] or [math.inf])


def bounds(dim: Dim) -> tuple[float, float]:
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


def symbols(*dims: Dim) -> frozenset[Symbol]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def calls(*dims: Dim, skip: Callable[[Call], bool] = lambda _: False) -> list[Call]:
    """Every division, minimum and maximum inside `dims`, once each, and the inner ones first."""
    found: set[Call] = set()
    pending = list(dims)
    while pending:
        for monomial in terms_of(pending.pop()):
            for atom in monomial:
                if isinstance(atom, Call) and atom not in found and not skip(atom):
                    found.add(atom)
                    pending += [atom.left, atom.right]
    return sorted(found, key=_serial)


def complexity(dim: Dim) -> tuple[int, int, list[int]]:
    """A key that sorts numbers first, then short expressions, then those of older symbols."""
    serials = [atom.serial for monomial, _ in ordered_terms(dim) for atom in monomial]
    return len(calls(dim)) + len(serials), len(terms_of(dim)), serials


def _factor_out(dim: Dim, atom: Atom) -> tuple[Dim, Dim]:
    """(a, b) such that dim = a * atom + b."""
    having, lacking = {}, {}
    for monomial, factor in terms_of(dim).items():
        if atom in monomial:
            at = monomial.index(atom)
            having[monomial[:at] + monomial[at + 1 :]] = factor
        else:
            lacking[monomial] = factor
    return _polynomial(having), _polynomial(lacking)


def stride(dim: Dim, symbol: Symbol) -> Dim | None:
    """How much `dim` grows with each step of `symbol`, or None if it is not linear in it."""
    if symbol not in symbols(dim):
        return 0
    factor, rest = _factor_out(dim, symbol)
    return None if symbol in symbols(factor, rest) else factor


def nonnegative(dim: Dim, effort: int = 4) -> bool:
    """True if `dim` is provably at least 0, found by replacing its newest atom with its worst case."""
    low, high = bounds(dim)
    if low >= 0 or high < 0 or not effort:
        return low >= 0
    atom = max((atom for monomial in terms_of(dim) for atom in monomial), key=_serial)
    factor, rest = _factor_out(dim, atom)
    rising = bounds(factor)[0] >= 0
    if not rising and bounds(factor)[1] > 0:
        return False
    if isinstance(atom, Symbol):
        if atom.extent is None:
            return False
        return nonnegative(rest if rising else rest + factor * (atom.extent - 1), effort)
    assert isinstance(atom, Call)
    if atom.function == "div":
        if not isinstance(atom.right, int):
            return not rising and nonnegative(atom.left, 0) and nonnegative(rest + factor * atom.left, effort - 1)
        worst = atom.left - (atom.right - 1) * rising
        return nonnegative(rest * atom.right + factor * worst + atom.right - 1, effort - 1)
    cases = (nonnegative(rest + factor * side, effort - 1) for side in (atom.left, atom.right))
    return all(cases) if rising == (atom.function == "min") else any(cases)


def _long_divide(dividend: Dim, divisor: Expr) -> tuple[Dim, Dim]:
    def rank(monomial: Monomial) -> tuple[int, list[int]]:
        return len(monomial), [atom.serial for atom in reversed(monomial)]

    lead = max(divisor.terms, key=rank)
    quotient: Dim = 0
    remainder: Dim = 0
    while dividend != 0:
        monomial = max(terms_of(dividend), key=rank)
        factor = terms_of(dividend)[monomial]
        others = list(monomial)
        for atom in lead:
            if atom in others:
                others.remove(atom)
        if len(others) + len(lead) == len(monomial) and factor % divisor.terms[lead] == 0:
            step = _polynomial({tuple(others): factor // divisor.terms[lead]})
            quotient, dividend = quotient + step, dividend - step * divisor
        else:
            term = _polynomial({monomial: factor})
            remainder, dividend = remainder + term, dividend - term
    return quotient, remainder


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Expr):
        quotient, rest = _long_divide(dividend, divisor)
        if rest == 0 or (nonnegative(rest) and nonnegative(divisor - 1 - rest)):
            return quotient
        return _call("div", dividend, divisor)
    if divisor <= 1:
        return dividend
    if isinstance(dividend, int):
        return dividend // divisor
    whole = {monomial: f // divisor for monomial, f in dividend.terms.items() if f % divisor == 0 or not monomial}
    quotient = _polynomial(whole)
    rest = dividend - quotient * divisor
    terms = terms_of(rest)
    # (g*a + r) // (g*b) is a // b when 0 <= r < g. This is what shows a vector's lanes to share a quotient.
    for common in sorted({math.gcd(factor, divisor) for factor in terms.values()} - {1, divisor}, reverse=True):
        coarse = _polynomial({m: f // common for m, f in terms.items() if f % common == 0 or not m})
        low, high = bounds(rest - coarse * common)
        if low >= 0 and high < common:
            return quotient + _floor_divide(coarse, divisor // common)
    inner = rest - terms.get((), 0)
    if isinstance(inner, Call) and inner.function == "div" and isinstance(inner.right, int):
        return quotient + _floor_divide(inner.left + terms.get((), 0) * inner.right, inner.right * divisor)
    return quotient + _call("div", rest, divisor)


def ceil_div(dividend: Dim, divisor: Dim) -> Dim:
    return _floor_divide(dividend + divisor - 1, divisor)


def round_up(dim: Dim, multiple: Dim) -> Dim:
    return ceil_div(dim, multiple) * multiple


def minimum(a: Dim, b: Dim) -> Dim:
    return a if nonnegative(b - a) else b if nonnegative(a - b) else _call("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return b if nonnegative(b - a) else a if nonnegative(a - b) else _call("max", a, b)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def less(a: Dim, b: Dim) -> Dim:
    """1 if a < b, else 0."""
    return clamp(b - a, 0, 1)


def at_most(a: Dim, b: Dim) -> Dim:
    """1 if a <= b, else 0."""
    return less(a, b + 1)


def equal(a: Dim, b: Dim) -> Dim:
    """1 if a == b, else 0."""
    return 1 - less(a, b) - less(b, a)


def choose(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`then` where the 0-or-1 `condition` is 1."""
    return otherwise + condition * (then - otherwise)


def product(dims: Iterable[Dim]) -> Dim:
    factors = iter(dims)
    result = next(factors, 1)
    for dim in factors:
        result = result * dim
    return result


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    if not isinstance(dim, Expr) or values.keys().isdisjoint(dim.symbols):
        return dim
    atoms: dict[Atom, Dim] = {symbol: values[symbol] for symbol in dim.symbols if symbol in values}

    def expanded(polynomial: Dim) -> Dim:
        total: dict[Monomial, int] = {}
        for monomial, factor in terms_of(polynomial).items():
            for term, scale in terms_of(product(atoms.get(atom, atom) for atom in monomial)).items():
                total[term] = total.get(term, 0) + scale * factor
        return _polynomial(total)

    for call in calls(dim, skip=lambda call: values.keys().isdisjoint(call.symbols)):
        function = {"div": _floor_divide, "min": minimum, "max": maximum}[call.function]
        atoms[call] = function(expanded(call.left), expanded(call.right))
    return expanded(dim)


def flatten(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The row-major offset of `index`."""
    offset: Dim = 0
    for position, extent in zip(index, shape, strict=True):
        offset = offset * extent + position
    return offset


def unflatten(offset: Dim, shape: Sequence[Dim]) -> Shape:
    """The index whose row-major offset is `offset`, which must lie inside `shape`."""
    index: list[Dim] = [0] * len(shape)
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    for axis in reversed(axes[1:]):
        outer = _floor_divide(offset, shape[axis])
        index[axis], offset = offset - outer * shape[axis], outer
    if axes:
        index[axes[0]] = offset
    return tuple(index)


def is_static(*dims: Dim) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def estimate(dim: Dim, unknown: int = 64) -> int:
    """A plausible size, for choices that affect speed alone."""
    value = substitute(dim, dict.fromkeys(symbols(dim), unknown))
    assert isinstance(value, int)
    return value
