"""Guards that keep size arithmetic inside int64.

Every other guard, and so every unchecked index, is reasoned about on whole numbers. Generated code wraps around
instead: without these, an empty tensor could be reshaped to [2**32, 2**32] and then read.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from onnxjit.ir import Dim, Graph, dims, evaluate
from onnxjit.ir.graph import Guard
from onnxjit.ir.limits import MAX_ELEMENTS as LIMIT


def _magnitude(dim: Dim) -> float:
    return max(map(abs, dims.bounds(dim)))


def _products(dim: Dim) -> Iterator[Sequence[Dim]]:
    """The factors of each term that could make a part of `dim` wrap around."""
    for part in (dim, *(side for call in dims.calls(dim) for side in (call.left, call.right))):
        if _magnitude(part) >= 2**63:
            for monomial, factor in dims.terms_of(part).items():
                yield (factor, *monomial)


def _fits(scale: int, factors: Iterable[Dim]) -> Dim:
    """Whether the product stays within LIMIT, found by dividing. An empty axis excuses no other."""
    room: Dim = LIMIT // scale
    *sizes, last = [dims.maximum(factor, -factor) for factor in factors] or [1]
    for size in sizes:
        room = room // size
    return dims.at_most(dims.maximum(last, 1), room)


def guard_overflow(graph: Graph) -> Graph:
    origins: dict[Dim, str] = {}
    products: dict[Sequence[Dim], str] = {}
    for node in graph.nodes():
        products.setdefault(node.shape, node.origin)
        if node.primitive != "dims":  # its elements are data, which may wrap around
            origins.update((dim, node.origin) for dim in node.expressions() if dim not in origins)
    origins.update((guard.condition, "the model") for guard in graph.guards if guard.condition not in origins)
    for dim, origin in origins.items():
        products.update((factors, origin) for factors in _products(dim) if factors not in products)
    # Products of the same unknowns need only the guard of the largest.
    largest: dict[tuple[Dim, ...], tuple[int, str]] = {}
    for factors, origin in products.items():
        if math.prod(max(min(_magnitude(factor), 2 * LIMIT), 1) for factor in factors) > LIMIT:
            scale = math.prod(abs(factor) or 1 for factor in factors if isinstance(factor, int))
            unknowns = tuple(sorted((factor for factor in factors if not isinstance(factor, int)), key=dims.complexity))
            largest[unknowns] = max(largest.get(unknowns, (0, "")), (scale, origin))
    guards = [
        Guard(_fits(scale, unknowns), f"{evaluate.escape(origin)}: a tensor's size is too large")
        for unknowns, (scale, origin) in largest.items()
    ]
    return replace(graph, guards=[*graph.guards, *guards])
