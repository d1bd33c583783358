"""Sorting. Each element finds its own place: by counting in a short run, and by bisection when two runs merge."""

from typing import NamedTuple

from onnxjit.backends.cuda import operations, tiles
from onnxjit.backends.cuda.kernels import loops
from onnxjit.backends.cuda.kernels.rows import Layout, Rows
from onnxjit.backends.cuda.render import read, write
from onnxjit.backends.cuda.source import Source, Span, Value
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu import accesses
from onnxjit.backends.gpu.interface import Launch, Repeat, Scratch
from onnxjit.ir import DType, Symbol, dims, dtypes
from onnxjit.ir.dtypes import I32, I64
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access

RUN = 256  # elements that are sorted by counting
COUNTERS = 16  # elements that one program counts for


class Sorted(NamedTuple):
    """After the launches: the keys of each row in order, and where each of them came from."""

    launches: list[Launch | Repeat]
    keys: Access
    positions: Access


def _key_type(dtype: DType) -> DType:
    return I64 if dtype.itemsize == 8 else I32


def _key(x: Value, descending: bool) -> Value:
    """An integer that rises in the order that is wanted, with NaN as the largest value and both zeros equal."""
    dtype = _key_type(x.dtype)
    low, high = dtypes.limits(dtype)
    if x.dtype.kind == "f":
        bits = x.view(dtype)
        key = x.differs(x).select(high, (bits < 0).select(bits.like(low) - bits, bits))
    else:
        key = x.view(dtype) ^ low if x.dtype == dtypes.bits_type(dtype) else x.to(dtype)
    return ~key if descending else key


def _first(target: Target, kernel: Kernel) -> list[Launch]:
    (x,), descending = kernel.operands, kernel.attrs["descending"]
    rows = Rows(Layout.of(target, x.shape, [len(x.shape) - 1]), "argsort_first")
    best, dtype = rows.combined("min", _key_type(x.dtype), lambda span: _key(rows.read(x, span), descending)), I64

    def position(span: Span) -> Value:
        is_best = _key(rows.read(x, span), descending).equals(best)
        return is_best.select(rows.source.index(span.index).to(dtype), dtypes.limits(dtype)[1])

    write(rows.source, kernel.output.at(*rows.index), [rows.span], rows.combined("min", dtype, position))
    return rows.launches()


def _sort_runs(target: Target, x: Access, descending: bool, keys: Scratch, positions: Scratch) -> Launch:
    source, (_, rows, length) = Source(target, "argsort_runs"), keys.shape
    run = tiles.power_of_two(length, RUN)
    down = min(run, COUNTERS)
    row, number = source.programs(rows, dims.ceil_div(length, down))
    spans = mine, others = source.span(number, down, length, 0), source.span(number * down // run, run, length, 1)
    key, rival = (
        _key(read(source, x.at(*dims.unflatten(row, x.shape[:-1]), span.index), ()), descending) for span in spans
    )
    is_ahead = (rival < key) | (rival.equals(key) & source.holds(mine.index - others.index - 1))
    rank = source.symbol(operations.across("add", (is_ahead & source.holds(others.room)).to(I32)), run)
    place = source.index(row * length + number * down // run * run + rank)
    for buffer, value in ((keys, key), (positions, source.index(mine.index).to(positions.dtype))):
        source.store(buffer, place, value, source.holds(mine.room))
    return source.launch()


def _merge_runs(target: Target, keys: Scratch, positions: Scratch, level: Symbol) -> Launch:
    source, (_, rows, length) = Source(target, "argsort_merge"), keys.shape
    row, number = source.programs(rows, dims.ceil_div(length, RUN))
    span = source.span(number, RUN, length, 1)
    old, new = (source.index((half % 2 * rows + row) * length).to(I64) for half in (level, level + 1))
    at, exists, end = source.index(span.index).to(I64), source.holds(span.room), source.index(length).to(I64)
    run = at.like(RUN) << source.index(level).to(I64)
    start = source.index(number * RUN).to(I64) // run * run
    other = start ^ run
    key, ahead = source.load(keys, old + at, exists), source.variable(at.like(0), (1, RUN))
    for halvings in source.loop(level + RUN.bit_length()):
        reach = ahead.get() + (run >> source.index(halvings).to(I64))
        is_inside = exists & (reach <= run) & (other + reach <= end)
        rival = source.load(keys, old + other + reach - 1, is_inside)
        ahead.set((is_inside & ((rival < key) | (rival.equals(key) & (other < start)))).select(reach, ahead.get()))
    place = new + (start & other) + (at - start) + ahead.get()
    source.store(keys, place, key, exists)
    source.store(positions, place, source.load(positions, old + at, exists), exists)
    return source.launch()


def sort(target: Target, x: Access, descending: bool = False) -> Sorted:
    """Along the last axis. Equal elements keep their order."""
    *outer, length = x.shape
    keys, positions = (Scratch(dtype, (2, dims.product(outer), length)) for dtype in (_key_type(x.dtype), I64))
    level = Symbol("level", extent=(levels := sum(dims.less(RUN << doublings, length) for doublings in range(32))))
    merges = [Repeat(level, [_merge_runs(target, keys, positions, level)])] if levels != 0 else []

    def last_half(buffer: Scratch) -> Access:
        return Access.over(
            x.shape, lambda at: accesses.load(buffer, (levels % 2, dims.flatten(at[:-1], outer), at[-1]))
        )

    return Sorted([_sort_runs(target, x, descending, keys, positions), *merges], last_half(keys), last_half(positions))


def argsort(target: Target, kernel: Kernel) -> list[Launch | Repeat]:
    (x,), output = kernel.operands, kernel.output
    if output.shape[-1] == 1:
        return [*_first(target, kernel)]
    launches, _, positions = sort(target, x, kernel.attrs["descending"])
    return [*launches, *loops.each(target, loops.finishing(output, positions.at(*output.axes)))]
