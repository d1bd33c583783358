"""Sequences, optionals and maps while they are traced. Each is made of plain tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, DType, Tensor, dims, dtypes
from onnxjit.ops import strings
from onnxjit.ops.arguments import as_dim, require_that
from onnxjit.ops.strings import Strings

# The shape that some tensors share: None for a size that varies, and None altogether if there is no tensor.
Sizes: TypeAlias = tuple[Dim | None, ...] | None


def common(a: Sizes, b: Sizes) -> Sizes:
    if a is None or b is None:
        return b if a is None else a
    return tuple(m if m == n and len(a) == len(b) else None for m, n in itertools.zip_longest(a, b))


@dataclass(frozen=True, eq=False)
class Ragged:
    """Tensors whose number and shapes are known only while running."""

    data: Tensor  # all their elements, in order
    table: Tensor  # a row for each: where it starts in `data`, then its shape, padded with -1
    sizes: Sizes

    @classmethod
    def of(cls, x: Tensor) -> Ragged:
        return cls(ir.reshape(x, [x.size]), ir.constant([[0, *x.shape]], dtypes.I64), x.shape)

    @classmethod
    def empty(cls, dtype: DType) -> Ragged:
        return cls(ir.full([0], 0, dtype), ir.full([0, 1], 0, dtypes.I64), None)

    @property
    def count(self) -> Dim:
        return self.table.shape[0]

    def rows(self, rank: int, offset: Dim = 0) -> Tensor:
        """The table with room for shapes of `rank`, for data that starts at `offset`."""
        padded = ir.pad(self.table, [0, 0], [0, 1 + rank - self.table.shape[1]], -1)
        return padded + ir.constant([offset, *[0] * rank], dtypes.I64)

    def _entry(self, position: Dim, column: int) -> Tensor:
        return ir.gather(self.table, [ir.constant(position, dtypes.I64), ir.constant(column, dtypes.I64)])

    def at(self, position: Dim) -> Tensor:
        if self.sizes is None:
            raise InvalidArgument("the sequence is empty")
        if self.sizes and self.sizes[-1] is None:
            has_rank = self._entry(position, len(self.sizes)) >= 0
            require_that(has_rank, "the tensors in a sequence that varies between runs must have one rank")
        shape = [ir.bind(self._entry(position, 1 + at), 0) if n is None else n for at, n in enumerate(self.sizes)]
        size = dims.product(shape)
        start = ir.bind(self._entry(position, 0), 0) if None in self.sizes else position * size
        return ir.reshape(ir.narrow(self.data, 0, start, size), shape)

    def between(self, first: Dim, stop: Dim) -> Ragged:
        starts = ir.concat([self.table[:, 0], ir.constant([self.data.size], dtypes.I64)], 0)
        low, high = (ir.bind(ir.gather(starts, [ir.constant(at, dtypes.I64)]), 0) for at in (first, stop))
        table = ir.narrow(self.rows(len(self.sizes or ()), -low), 0, first, stop - first)
        return Ragged(ir.narrow(self.data, 0, low, high - low), table, self.sizes)


@dataclass(frozen=True, eq=False)
class TensorList:
    """An ONNX sequence: single tensors and ragged runs of them, end to end. If all are single, it costs nothing."""

    dtype: DType
    is_text: bool
    pieces: tuple[Tensor | Ragged, ...] = ()

    @classmethod
    def of(cls, items: Sequence[Tensor | Strings]) -> TensorList:
        return cls(strings.bare(items[0]).dtype, isinstance(items[0], Strings), tuple(map(strings.bare, items)))

    def holding(self, *pieces: Tensor | Ragged) -> TensorList:
        return replace(self, pieces=pieces)

    @property
    def count(self) -> Dim:
        return sum(piece.count if isinstance(piece, Ragged) else 1 for piece in self.pieces)

    @property
    def sizes(self) -> Sizes:
        return functools.reduce(common, (p.sizes if isinstance(p, Ragged) else p.shape for p in self.pieces), None)

    @property
    def tensors(self) -> list[Tensor] | None:
        """All of them, if each is known by itself."""
        single = [piece for piece in self.pieces if isinstance(piece, Tensor)]
        return single if len(single) == len(self.pieces) else None

    @functools.cached_property
    def ragged(self) -> Ragged:
        runs = [p if isinstance(p, Ragged) else Ragged.of(p) for p in self.pieces] or [Ragged.empty(self.dtype)]
        offsets = itertools.accumulate((run.data.size for run in runs), initial=0)
        rank = len(self.sizes or ())
        table = ir.concat([run.rows(rank, offset) for run, offset in zip(runs, offsets, strict=False)], 0)
        return Ragged(ir.concat([run.data for run in runs], 0), table, self.sizes)

    def position(self, given: Tensor, may_be_end: bool = False) -> Dim:
        """A position that may count from the end, counted from the front."""
        at, count = as_dim(given), self.count
        inside = dims.at_most(-count, at) * dims.less(at, count + may_be_end)
        ir.require(inside, "position {} is out of range for a sequence of length {}", at, count)
        return at + dims.less(at, 0) * count

    def at(self, position: Dim) -> Tensor | Strings:
        _, rest = self.parted(position) or ((), ())
        found = rest[0] if rest and isinstance(rest[0], Tensor) else self.ragged.at(position)
        return strings.marked(found, self.is_text)

    def parted(self, position: Dim) -> tuple[Sequence[Tensor | Ragged], Sequence[Tensor | Ragged]] | None:
        """The pieces before `position` and the others, if it is known to lie between two."""
        ends = itertools.accumulate((p.count if isinstance(p, Ragged) else 1 for p in self.pieces), initial=0)
        return next(((self.pieces[:at], self.pieces[at:]) for at, end in enumerate(ends) if end == position), None)

    def spliced(self, position: Dim, dropped: int, *added: Tensor) -> TensorList:
        """With `added` in place of the `dropped` tensors from `position` on."""
        head, tail = self.parted(position), self.parted(position + dropped)
        before = head[0] if head else [self.ragged.between(0, position)]
        after = tail[1] if tail else [self.ragged.between(position + dropped, self.count)]
        return self.holding(*before, *added, *after)

    def __repr__(self) -> str:
        return f"a sequence of {'string' if self.is_text else self.dtype.name}"


@dataclass(frozen=True, eq=False)
class Maybe:
    """An ONNX optional. Where it is not given, its content has only a type."""

    is_given: Tensor
    content: Tensor | Strings | TensorList

    @classmethod
    def of(cls, x: Maybe | Tensor | Strings | TensorList) -> Maybe:
        return x if isinstance(x, Maybe) else cls(ir.constant(True), x)

    def get(self) -> Tensor | Strings | TensorList:
        require_that(self.is_given, "the optional value is empty")
        return self.content

    def __repr__(self) -> str:
        return f"an optional {self.content}"


@dataclass(frozen=True, eq=False)
class Map:
    """A value for each key, in the keys' order. With a row of values for each map, a sequence of maps."""

    keys: Tensor | Strings
    values: Tensor | Strings


Value: TypeAlias = Tensor | Strings | TensorList | Maybe | Map
