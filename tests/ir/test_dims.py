"""The algebra of dimensions against plain integers, on seeded random expressions."""

import operator
import random

import pytest

from onnxjit.ir import Symbol, dims

# Each is (on dimensions, on integers).
OPERATIONS = [
    *[(operator.add, operator.add), (operator.sub, operator.sub), (operator.mul, operator.mul)] * 2,
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.less, operator.lt),
    (dims.equal, operator.eq),
]
DIVISIONS = [
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (dims.ceil_div, lambda a, b: -(-a // b)),
]


class Sampler(random.Random):
    """Expressions, each with its true value at the same few points."""

    def __init__(self, seed):
        super().__init__(seed)
        size, other, signed = Symbol("size", 0, dims.MAX_EXTENT), Symbol("other", 1), Symbol("signed", -9, 5)
        extents = [4, size, size * other, dims.ceil_div(size, 3), other + 2]
        indices = [Symbol(f"i{number}", extent=extent) for number, extent in enumerate(extents)]
        self.points = []
        for _ in range(40):
            point = {size: self.choice([1, 2, 3, 7, 24]), other: self.choice([1, 2, 5]), signed: self.randint(-9, 5)}
            for index in indices:
                last = dims.substitute(index.extent, point) - 1
                point[index] = self.choice([0, last, self.randint(0, last)])
            self.points.append(point)
        self.symbols = list(self.points[0])

    def expression(self, depth):
        if not depth or self.random() < 0.15:
            if self.random() < 0.3:
                number = self.choice([-7, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12])
                return number, [number] * len(self.points)
            symbol, factor = self.choice(self.symbols), self.choice([1, 1, 1, 2, 4, -1])
            return symbol * factor, [point[symbol] * factor for point in self.points]
        (a, left), (b, right) = self.expression(depth - 1), self.expression(self.randrange(depth))
        symbolic, plain = self.choice(OPERATIONS + DIVISIONS * 2 if min(right) > 0 else OPERATIONS)
        return symbolic(a, b), list(map(plain, left, right))

    def expressions(self):
        return (self.expression(self.randint(1, 4)) for _ in range(150))

    def values(self, dim):
        return [value_at(dim, point) for point in self.points]


def value_at(dim, point):
    """As generated code computes it, with no simplification."""
    if isinstance(dim, Symbol):
        return point[dim]
    if isinstance(dim, dims.Call):
        left, right = value_at(dim.left, point), value_at(dim.right, point)
        return {"div": left // max(right, 1), "min": min(left, right), "max": max(left, right)}[dim.function]
    terms = dims.terms_of(dim).items()
    return sum(factor * dims.product(value_at(atom, point) for atom in monomial) for monomial, factor in terms)


seeds = pytest.mark.grid(10, 100, tens=range(10), units=range(10))


@seeds
def test_simplification_keeps_values(tens, units):
    sampler = Sampler(10 * tens + units)
    for dim, values in sampler.expressions():
        assert sampler.values(dim) == values, dim
        assert dims.substitute(dim, sampler.points[0]) == values[0], dim


@seeds
def test_bounds_and_signs_are_sound(tens, units):
    sampler = Sampler(10 * tens + units)
    for dim, values in sampler.expressions():
        low, high = dims.bounds(dim)
        assert low <= min(values) and max(values) <= high, dim
        assert not dims.nonnegative(dim - min(values) - 1), dim
        assert not dims.nonnegative(max(values) - 1 - dim), dim
        other, others = sampler.expression(1)
        assert not dims.nonnegative(other - dim - min(map(operator.sub, others, values)) - 1), (dim, other)


@seeds
def test_substitution_and_strides(tens, units):
    sampler = Sampler(10 * tens + units)
    for dim, values in sampler.expressions():
        symbol = sampler.choice(sampler.symbols)
        parts = Symbol("outer", -9), Symbol("inner", extent=4)
        split = dims.substitute(dim, {symbol: parts[0] * 4 + parts[1]})
        stride = dims.stride(dim, symbol)
        for point, value in zip(sampler.points[:8], values, strict=False):
            assert value_at(split, point | dict(zip(parts, divmod(point[symbol], 4), strict=True))) == value, dim
            if stride is not None:
                assert value_at(dim, point | {symbol: point[symbol] + 1}) == value + value_at(stride, point), dim


def test_splitting_an_index_and_flattening_it_cancels():
    shape = (Symbol("batch"), 3, Symbol("height") + 2, 5)
    offset = Symbol("offset", extent=dims.product(shape))
    assert dims.flatten(dims.unflatten(offset, shape), shape) is offset
    index = tuple(Symbol("i", extent=extent) for extent in shape)
    assert dims.unflatten(dims.flatten(index, shape), shape) == index


def test_deep_nesting_needs_neither_a_deep_stack_nor_a_tree():
    size = Symbol("size", 0, dims.MAX_EXTENT)
    dim, value = size, 1000
    for _ in range(1500):
        dim, value = (dim * 5 + size) % 1009 + 1, (value * 5 + 1000) % 1009 + 1
        dim = dims.minimum(dim, 1000)
        value = min(value, 1000)
    assert dims.substitute(dim, {size: 1000}) == value
