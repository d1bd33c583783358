"""Dimensions as the table that `runtime.gpu.formulas` reads."""

from collections.abc import Sequence
from typing import Any

from onnxjit.ir import Dim, Symbol, dims


class Formulas:
    def __init__(self) -> None:
        self.table: list[list[Any]] = []
        self.used: set[Symbol] = set()  # by the dimensions that were numbered since it was last cleared
        self._numbers: dict[Dim, int] = {}

    def number(self, dim: Dim) -> int:
        self.used |= dims.symbols(dim)
        for call in dims.calls(dim, skip=self._numbers.__contains__):
            self._add(call, [call.function, self._polynomial(call.left), self._polynomial(call.right)])
        return self._polynomial(dim)

    def numbers(self, shape: Sequence[Dim]) -> list[int]:
        return [*map(self.number, shape)]

    def _polynomial(self, dim: Dim) -> int:
        """Its calls have their numbers already."""
        if dim in self._numbers:
            return self._numbers[dim]
        if isinstance(dim, Symbol):
            return self._add(dim, ["symbol"])
        terms = [[int(factor), *map(self._polynomial, atoms)] for atoms, factor in dims.ordered_terms(dim)]
        return self._add(dim, ["sum", *terms])

    def _add(self, dim: Dim, entry: list[Any]) -> int:
        self.table.append(entry)
        return self._numbers.setdefault(dim, len(self.table) - 1)
