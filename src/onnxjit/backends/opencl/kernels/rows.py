"""Sharing rows among work-items: each group takes some rows, and a team of its items takes each."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.render import apply
from onnxjit.backends.opencl.writer import Writer, power_of_two
from onnxjit.ir import Dim, DType, Shape, dims, dtypes

BLOCK = 128  # terms that join the total together, which keeps long sums accurate
COALESCED = 32  # work-items that should read neighbouring elements
LEAST_SHARE = 4  # of a row's elements, for one work-item
UNKNOWN_LENGTH = 256


def team_size(limits: Limits, rows: Dim, length: Dim, is_contiguous: bool) -> int:
    """`is_contiguous` if a row's own elements are neighbours in memory, rather than those of neighbouring rows."""
    side_by_side = 1 if is_contiguous else power_of_two(dims.estimate(rows), 1, COALESCED)
    return power_of_two(dims.estimate(length, UNKNOWN_LENGTH) // LEAST_SHARE, 1, limits.group // side_by_side)


class Rows:
    def __init__(self, limits: Limits, shape: Shape, team: int, is_contiguous: bool) -> None:
        self.w = w = Writer(limits)
        self.team, count, together = team, dims.product(shape), w.group // team
        layout = w.split(w.item, (together, team) if is_contiguous else (team, together))
        (row, self.member), self.pitch = (layout, 1) if is_contiguous else (layout[::-1], together)
        (group,) = w.groups(dims.ceil_div(count, together))
        self._number, self._count = group * together + row, count
        # Items beyond the last row still meet the barriers.
        self.index = w.split(w.let(dims.minimum(self._number, count - 1), count), shape)

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        with self.w.below(self._number, self._count):
            yield

    @contextlib.contextmanager
    def elements(self, length: Dim) -> Iterator[Dim]:
        with self.live(), self.w.loop(length, self.member, self.team) as at:
            yield at

    def fold(
        self,
        combiner: str,
        dtype: DType,
        length: Dim,
        terms: Callable[[Dim], Sequence[str]],
        count: int = 1,
        span: tuple[Dim, Dim] | None = None,
    ) -> list[str]:
        """Combine each of the `count` terms over the row, or over a `span` of it. All of the team get the results."""
        w, identity, (start, end) = self.w, dtypes.identity(combiner, dtype), span or (0, length)
        totals, stride = [w.variable(dtype, identity) for _ in range(count)], BLOCK * self.team

        def add(sums: Sequence[str], values: Sequence[str]) -> None:
            for total, value in zip(sums, values, strict=True):
                w.line(f"{total} = {apply(w, combiner, dtype, total, value)};")

        with self.live(), w.loop(length, start + self.member, stride, end) as first:
            sums = [w.variable(dtype, identity) for _ in totals]
            with w.loop(length, first, self.team, dims.minimum(first + stride, end)) as at:
                add(sums, terms(at))
            add(totals, sums)
        return [self._across(combiner, dtype, total) for total in totals]

    def shared(self, dtype: DType, value: str) -> Callable[[Dim], str]:
        """Publish a value to the team, and give a way to read that of any member."""
        w, array = self.w, self.w.array(dtype, self.w.group, "local")
        w.line(f"{array}[{w.dim(w.item)}] = {value};")
        w.barrier()
        return lambda member: f"{array}[{w.dim(w.item + (member - self.member) * self.pitch)}]"

    def _across(self, combiner: str, dtype: DType, total: str) -> str:
        """Two rounds of short loops take fewer barriers than halving does."""
        w, width = self.w, 1
        while width < self.team:
            parts = min(self.team // width, 16)
            of, total = self.shared(dtype, total), w.variable(dtype, dtypes.identity(combiner, dtype))
            with w.loop(parts) as part:
                value = w.variable(dtype, of(self.member // (width * parts) * (width * parts) + part * width))
                w.line(f"{total} = {apply(w, combiner, dtype, total, value)};")
            width *= parts
        return total
