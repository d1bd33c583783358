"""Values of every kind as the plain tensors that branches and loops pass on.

A form says how. Where two values meet, as the results of two branches do, the join of their forms serves for both.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from onnxjit import ir
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ir import DType, Tensor, dims, uniform
from onnxjit.ir.graph import ancestors, current_trace, next_serial
from onnxjit.ops import strings
from onnxjit.ops.containers import Map, Maybe, Ragged, Sizes, TensorList, Value, common
from onnxjit.ops.strings import Strings

Result = TypeVar("Result")


@dataclass(frozen=True)
class _TensorForm:
    is_text: bool

    def join(self, other: _TensorForm) -> _TensorForm:
        return self

    def flatten(self, value: Tensor | Strings) -> list[Tensor]:
        return [strings.bare(value)]

    def rebuild(self, parts: Iterator[Tensor]) -> Tensor | Strings:
        return strings.marked(next(parts), self.is_text)


@dataclass(frozen=True)
class _ListForm:
    is_text: bool
    dtype: DType
    kept: tuple[Ragged, ...]  # the first pieces, which come from outside and so need not be copied through
    sizes: Sizes  # of the others

    def join(self, other: _ListForm) -> _ListForm:
        shared = sum(
            1 for _ in itertools.takewhile(lambda pair: pair[0] is pair[1], zip(self.kept, other.kept, strict=False))
        )
        sizes = common(self.sizes, other.sizes)
        for run in (*self.kept[shared:], *other.kept[shared:]):
            sizes = common(sizes, run.sizes)
        return replace(self, kept=self.kept[:shared], sizes=sizes)

    def flatten(self, value: TensorList) -> list[Tensor]:
        rest = value.holding(*value.pieces[len(self.kept) :]).ragged
        return [rest.data, rest.rows(len(self.sizes or ()))]

    def rebuild(self, parts: Iterator[Tensor]) -> TensorList:
        return TensorList(self.dtype, self.is_text, (*self.kept, Ragged(next(parts), next(parts), self.sizes)))


@dataclass(frozen=True)
class _OptionalForm:
    content: Any
    rank: int | None  # of a tensor that may be given

    def join(self, other: _OptionalForm) -> _OptionalForm:
        return _OptionalForm(_join(self.content, other.content), other.rank if self.rank is None else self.rank)

    def flatten(self, value: Any) -> list[Tensor]:
        value = Maybe.of(value)
        parts = self.content.flatten(value.content)
        if self.rank is not None and _is_absent(value):
            parts = [ir.full([0] * self.rank, 0, parts[0].dtype)]
        return [*parts, value.is_given]

    def rebuild(self, parts: Iterator[Tensor]) -> Maybe:
        content = self.content.rebuild(parts)
        return Maybe(next(parts), content)


def _is_absent(value: Maybe) -> bool:
    return uniform(value.is_given) == False  # noqa: E712, as it may be None


def _join(a: Any, b: Any) -> Any:
    if isinstance(a, _OptionalForm) != isinstance(b, _OptionalForm):
        a, b = (form if isinstance(form, _OptionalForm) else _OptionalForm(form, None) for form in (a, b))
    if type(a) is not type(b) or getattr(a, "is_text", None) != getattr(b, "is_text", None):
        raise InvalidArgument("its results must be of one kind in each branch and iteration")
    return a.join(b)


class _Widened(Exception):
    """A value did not fit its form, which has been changed. What was traced with the old one is void."""


class Forms:
    """The forms of the values that pass through one branch or loop. Make it before tracing that."""

    def __init__(self) -> None:
        self._forms: list[Any] | None = None
        self._first_serial, self._first_symbol = next_serial(), ir.Symbol("").serial

    def _form(self, value: Value) -> Any:
        if isinstance(value, Map):
            raise Unsupported("a map cannot pass through a branch or a loop")
        if isinstance(value, Maybe):
            has_rank = not (isinstance(value.content, TensorList) or _is_absent(value))
            return _OptionalForm(self._form(value.content), getattr(value.content, "rank", None) if has_rank else None)
        if not isinstance(value, TensorList):
            return _TensorForm(isinstance(value, Strings))
        kept = tuple(itertools.takewhile(self._is_outer, value.pieces))
        sizes = value.holding(*value.pieces[len(kept) :]).sizes
        return _ListForm(value.is_text, value.dtype, kept, sizes and tuple(map(self._if_outer, sizes)))  # type: ignore[arg-type]

    def _is_outer(self, piece: Tensor | Ragged) -> bool:
        return (
            isinstance(piece, Ragged)
            and max(piece.data.serial, piece.table.serial) < self._first_serial
            and all(self._if_outer(n) is n for n in piece.sizes or ())
        )

    def _if_outer(self, size: ir.Dim | None) -> ir.Dim | None:
        is_inner = size is not None and any(symbol.serial > self._first_symbol for symbol in dims.symbols(size))
        return None if is_inner else size

    def _become(self, forms: list[Any]) -> None:
        if forms != self._forms:
            self._forms = forms
            raise _Widened

    def flatten(self, values: Sequence[Value]) -> list[Tensor]:
        found = list(map(self._form, values))
        if self._forms is None:
            self._forms = found
        message = "its branches must have one number of outputs, got {} and {}"
        ir.require(len(found) == len(self._forms), message, len(self._forms), len(found))
        self._become(list(map(_join, self._forms, found)))
        return [part for form, value in zip(self._forms, values, strict=True) for part in form.flatten(value)]

    def rebuild(self, parts: Iterator[Tensor]) -> list[Value]:
        """Takes from `parts` only what it needs."""
        return [form.rebuild(parts) for form in self._forms or ()]

    def carry_what_is_read(self, results: Sequence[Tensor]) -> None:
        """A loop that reads a sequence must hold all of it, or each iteration would join its pieces anew."""
        forms = list(self._forms or ())
        if not any(isinstance(form, _ListForm) and form.kept for form in forms):
            return
        roots = [*results, *current_trace().binds.values()]
        read = set(ancestors(roots, lambda x: x.inputs if x.serial > self._first_serial else ()))
        for at, form in enumerate(forms):
            if isinstance(form, _ListForm) and any(run.data in read for run in form.kept):
                forms[at] = form.join(replace(form, kept=()))
        self._become(forms)


def settled(trace: Callable[[], Result]) -> Result:
    """Call `trace` until the forms that it uses fit."""
    while True:
        try:
            return trace()
        except _Widened:
            pass
