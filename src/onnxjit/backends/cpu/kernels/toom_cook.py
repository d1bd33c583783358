"""Winograd's minimal filtering along one axis: F(m, r) gives m results of r taps from m + r - 1 products.

Data and filter are polynomials, evaluated at 0, at pairs of points ±p and at infinity. A pair shares its
even and odd halves.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxjit.backends.cpu.values import Value

# By the number of products. These lose fewer bits than small integers do.
POINTS = {1: (), 4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0), 10: (0.4375, 0.8125, 1.375, 2.25)}


def _combination(weights: Sequence[float], values: Sequence[Value]) -> Value:
    (weight, total), *others = sorted(zip(weights, values, strict=True), key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in others:
        total = value.fma(weight, total)
    return total


def _vanishing(points: Sequence[float]) -> list[float]:
    """The coefficients, in x², of the product of (x² - p²)."""
    return list(np.atleast_1d(np.poly([p * p for p in points]))[::-1])


class Filtering(NamedTuple):
    size: int  # inputs in a tile, and products
    taps: int

    @property
    def results(self) -> int:
        return self.size - self.taps + 1

    @property
    def filters(self) -> int:
        """How many values `transform_filter` gives."""
        return self.size

    def transform_input(self, d: Sequence[Value]) -> list[Value]:
        points, pairs = POINTS[self.size], []
        for p in points:
            weights = _vanishing([other for other in points if other != p])
            even, odd = _combination(weights, d[2::2]), _combination(weights, d[1:-1:2])
            pairs += [odd.fma(p, even), odd.fma(-p, even)]
        return [_combination(_vanishing(points), d[::2]), *pairs, _combination(_vanishing(points), d[1::2])]

    def transform_filter(self, g: Sequence[Value]) -> Iterator[Value]:
        """Each is computed only when asked for, which spares registers.

        Lagrange's denominators are left to the output transform, which runs less often.
        """
        yield g[0]
        for p in POINTS[self.size]:
            even, odd = (_combination([p ** (2 * k) for k in range(len(half))], half) for half in (g[::2], g[1::2]))
            yield odd.fma(p, even)
            yield odd.fma(-p, even)
        yield from g[-1:] if self.size > 1 else ()

    def transform_output(self, m: Sequence[Value]) -> list[Value]:
        points = POINTS[self.size]
        scales = [1 / (2 * p * p * math.prod(p * p - q * q for q in points if q != p)) for p in points]
        pairs = list(zip(m[1:-1:2], m[2:-1:2], strict=True))
        halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = []
        for power in range(self.results):
            terms = [(scale * p**power, half) for scale, p, half in zip(scales, points, halves[power % 2], strict=True)]
            terms += [(1 / _vanishing(points)[0], m[0])] * (power == 0) + [(1, m[-1])] * (power == self.results - 1)
            results.append(_combination(*zip(*terms, strict=True)))
        return results


class Halving(NamedTuple):
    """Three taps at a stride of 2. The outer two filter the even inputs, and the middle one meets the odd."""

    even: Filtering

    @property
    def taps(self) -> int:
        return 3

    @property
    def results(self) -> int:
        return self.even.results

    @property
    def size(self) -> int:
        return self.even.size + self.results

    @property
    def filters(self) -> int:
        """The last of them serves all the products that are left."""
        return self.even.size + 1

    def transform_input(self, d: Sequence[Value]) -> list[Value]:
        return [*self.even.transform_input(d[::2]), *d[1::2]]

    def transform_filter(self, g: Sequence[Value]) -> Iterator[Value]:
        yield from self.even.transform_filter(g[::2])
        yield g[1]

    def transform_output(self, m: Sequence[Value]) -> list[Value]:
        outer, middle = self.even.transform_output(m[: self.even.size]), m[self.even.size :]
        return [a + b for a, b in zip(outer, middle, strict=True)]


Axis = Filtering | Halving
