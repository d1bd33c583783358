"""Filters and tables for resizing, sampling and transforming signals."""

import functools
from collections.abc import Iterable

import numpy as np

from onnxjit import ir
from onnxjit.ir import Dim, Tensor, budget
from onnxjit.ir.build import folded

RADIUS = {"linear": 1, "cubic": 2}  # how far each filter reaches, in pixels


def table_positions(count: Dim) -> Tensor:
    """Like `ir.iota`, but a constant where it can be, so that a table computed from it folds."""
    if isinstance(count, int) and count <= budget.FOR_ONE_FOLD and budget.can_keep(count):
        return folded(np.arange(count))
    return ir.iota(count)


def filter_weight(mode: str, distance: Tensor, a: float = -0.75) -> Tensor:
    """What a pixel at `distance` contributes: a triangle, or Keys's cubic with the slope `a` at 1."""
    d = abs(distance)
    if mode == "linear":
        return ir.maximum(1 - d, 0)
    far = ir.minimum(d, 2) - 2
    return (d - 1) * ir.where(d <= 1, ((a + 2) * d - 1) * d - 1, a * far * far)


def total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(lambda a, b: a + b, terms)
