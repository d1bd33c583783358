"""The dimensions of a cached program, which are a table of JSON values. A dimension is its number in the table.

An entry is ["symbol"], ["sum", [factor, *dimensions], ...], or "div", "min" or "max" with two dimensions.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_CALLS: dict[str, Callable[[int, int], int]] = {"div": lambda a, b: a // max(b, 1), "min": min, "max": max}


class Sizes(dict[int, int]):
    """The value of each dimension, given those of the symbols."""

    def __init__(self, table: Sequence[Any], symbols: Mapping[int, int]) -> None:
        super().__init__(symbols)
        self.table = table

    def __missing__(self, wanted: int) -> int:
        pending = [wanted]  # a deep model nests its sizes too far for recursion
        while pending:
            function, *parts = self.table[number := pending[-1]]
            operands = [atom for _, *atoms in parts for atom in atoms] if function == "sum" else parts
            if unknown := [operand for operand in operands if operand not in self]:
                pending += unknown
                continue
            if function == "sum":
                self[number] = sum(math.prod(map(self.__getitem__, atoms), start=factor) for factor, *atoms in parts)
            else:
                self[number] = _CALLS[function](*map(self.__getitem__, parts))
            pending.pop()
        return self[wanted]

    def of(self, dimensions: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(self.__getitem__, dimensions))
