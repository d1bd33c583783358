"""Reductions, softmax and running totals."""

from onnxjit.backends.cuda import operations, tiles
from onnxjit.backends.cuda.kernels.choices import either
from onnxjit.backends.cuda.kernels.rows import Layout, Rows
from onnxjit.backends.cuda.operations import OPERATIONS
from onnxjit.backends.cuda.render import write
from onnxjit.backends.cuda.source import Span, Value
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu import accesses
from onnxjit.backends.gpu.interface import Launch, Scratch
from onnxjit.ir import Dim, dtypes
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access


def reduce(target: Target, kernel: Kernel) -> list[Launch]:
    (x,), output, combiner = kernel.operands, kernel.output, kernel.attrs["combiner"]
    layout = Layout.of(target, x.shape, kernel.attrs["axes"])

    def launches(layout: Layout, terms: Access, results: Access, parts: Dim = 1) -> list[Launch]:
        rows = Rows(layout, "reduce", parts)
        total = rows.combined(combiner, x.dtype, lambda span: rows.read(terms, span))
        index = (rows.part, *rows.index) if parts != 1 else rows.index[-len(output.shape) :]
        write(rows.source, results.at(*index), [rows.span], total)
        return rows.launches()

    def split() -> list[Launch]:
        partial = Scratch(x.dtype, (layout.parts, *output.shape))
        first = launches(layout, x, accesses.writing(partial), layout.parts)
        return [*first, *launches(Layout.of(target, partial.shape, [0]), accesses.reading(partial), output)]

    return either(layout.should_split, split, lambda: launches(layout, x, output))


def softmax(target: Target, kernel: Kernel) -> list[Launch]:
    (x,) = kernel.operands
    rows = Rows(Layout.of(target, x.shape, [len(x.shape) - 1], tiles.WHOLE_ROW), "softmax")
    top = rows.combined("max", x.dtype, lambda span: rows.read(x, span), keeps_nan=False)  # the sum spreads a NaN

    def power(span: Span) -> Value:
        return OPERATIONS["exp"](rows.read(x, span) - top)

    scale = top.like(1) / rows.combined("add", x.dtype, power)
    for span in rows.steps():
        rows.write(kernel.output, span, power(span) * scale)
    return rows.launches()


def scan(target: Target, kernel: Kernel) -> list[Launch]:
    (x,), combiner = kernel.operands, kernel.attrs["combiner"]
    rows = Rows(Layout.of(target, x.shape, [kernel.attrs["axis"]]), "scan")
    source = rows.source
    carry = source.variable(source.literal(dtypes.identity(combiner, x.dtype), x.dtype), (rows.span.size, 1))
    for span in rows.steps():
        totals = OPERATIONS[combiner](carry.get(), operations.running(combiner, rows.read(x, span)))
        rows.write(kernel.output, span, totals)
        carry.set(operations.across("add", source.index(span.lane).equals(span.size - 1).select(totals, 0)))
    return rows.launches()
