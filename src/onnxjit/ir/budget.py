"""How much may be computed at compile time, so that a small file cannot ask for endless time or memory.

Amounts are in elements. What does not fit is left to the run, where it can be stopped and allocations are checked.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from onnxjit.ir import dims
from onnxjit.ir.graph import Tensor

FOR_ONE_FOLD = 1 << 20  # beyond four times its operands
FOR_ONE_VALUE = 1 << 24  # that an operator asks for while it is traced
FOR_ALL_FOLDS = 1 << 25  # of one compilation
COPIES = 16  # each stored element adds this much to the last two
ALWAYS_FOLDED = 4096  # so that shapes stay known when the budget is spent
PER_NODE = 1024  # what Python's own work on a node is worth
_PRODUCTS_PER_ELEMENT = 64


class Exhausted(Exception):
    """An evaluation needs more than its account holds."""


@dataclass
class Account:
    left: float

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise Exhausted


_folds: ContextVar[Account | None] = ContextVar("folds", default=None)


@contextlib.contextmanager
def compilation() -> Iterator[None]:
    """All the folding inside shares one account."""
    token = _folds.set(_folds.get() or Account(FOR_ALL_FOLDS))
    try:
        yield
    finally:
        _folds.reset(token)


def can_keep(size: int) -> bool:
    """Whether there is room for a further folded constant."""
    return size <= ALWAYS_FOLDED or (account := _folds.get()) is None or size <= account.left


def note_constant(size: int, is_folded: bool) -> None:
    if size > ALWAYS_FOLDED and (account := _folds.get()):
        account.left += -size if is_folded else COPIES * size


def cost(node: Tensor, operand_shapes: Sequence[Any]) -> int:
    """The largest array that NumPy handles for a node of static sizes, or its work if that counts for more."""
    size, attrs = dims.estimate(node.size), node.attrs
    amounts = [size, *map(math.prod, operand_shapes)]
    if node.primitive == "matmul":
        amounts.append(size * operand_shapes[0][-1] // _PRODUCTS_PER_ELEMENT)
    elif node.primitive in ("conv", "window"):
        batch, *sides, channels = operand_shapes[0]
        taps = math.prod(attrs.get("kernel") or operand_shapes[1][:-2])
        padded = math.prod(map(sum, zip(sides, attrs["before"], attrs["after"], strict=True)))
        amounts += [batch * channels * padded, dims.estimate(dims.product(node.shape[:-1])) * taps * channels]
    elif node.primitive == "recurrent":
        amounts.append(math.prod(operand_shapes[0][:3]) * PER_NODE // 16)  # it loops in Python
    return max(amounts)
