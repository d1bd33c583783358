"""Telling when stages differ only in which buffers they use, as the layers of a network do."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from onnxjit.ir import Dim, Graph, Symbol, dims
from onnxjit.ir.plan import Stage
from onnxjit.ir.scalar import Access, Buffer, Given, Literal, Scalar, inline


class Fingerprint:
    """Stages with equal `key`s can share code, which takes their `buffers` in the same order.

    The key lists each part once, and refers to a part by its number. So it is no larger than the stage.
    """

    def __init__(self, stage: Stage) -> None:
        self.buffers: list[Buffer] = []
        self._numbers: dict[Hashable, int] = {}
        self._parts: list[Any] = []
        kernels = [(kernel.kind, kernel.operands, kernel.output, kernel.attrs) for kernel in stage.kernels]
        self.key = self._name(kernels), *self._parts

    def _name(self, value: Any) -> Any:
        match value:
            case dims.Expr():
                for call in dims.calls(value, skip=self._numbers.__contains__):  # inner ones first, not by recursion
                    self._number(call)
                return self._polynomial(value)
            case Scalar() | Access() | Buffer():
                return self._number(value)
            case Graph():  # an elementwise cell
                return self._name(inline(value, [Given(x.dtype, number) for number, x in enumerate(value.inputs)]))
            case Mapping():
                return tuple((name, self._name(item)) for name, item in value.items())
            case list() | tuple():
                return type(value), *map(self._name, value)
        return type(value), value if isinstance(value, Hashable) else id(value)

    def _polynomial(self, dim: Dim) -> Any:
        return tuple((factor, *map(self._number, monomial)) for monomial, factor in dims.ordered_terms(dim))

    def _number(self, part: Any) -> int:
        if part not in self._numbers:
            self._parts.append((type(part), self._describe(part)))
            self._numbers[part] = len(self._parts)
        return self._numbers[part]

    def _describe(self, part: Any) -> Any:
        match part:
            case Symbol():  # one of the model's sizes, or else an index of this stage's own
                return part if part.extent is None else self._name((part.extent, part.bounds))
            case dims.Call():
                return part.function, self._polynomial(part.left), self._polynomial(part.right)
            case Buffer():
                self.buffers.append(part)
                table = None if part.table is None else part.table.tobytes()
                return part.dtype, self._name(part.shape), part.value is None, table
            case Literal():  # as bits, since 0.0 == -0.0
                return part.dtype, np.array(part.value).tobytes(), type(part.value)
        return tuple(self._name(getattr(part, field.name)) for field in dataclasses.fields(part))
