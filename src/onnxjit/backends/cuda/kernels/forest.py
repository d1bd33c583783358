"""Decision trees. A tile of rows goes down one tree at a time, and keeps its totals in registers."""

import numpy as np

from onnxjit.backends.cuda import tiles
from onnxjit.backends.cuda.operations import OPERATIONS
from onnxjit.backends.cuda.render import Renderer, read, write
from onnxjit.backends.cuda.source import Source, Span, Value
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu.interface import Launch
from onnxjit.ir import Dim, dims, dtypes
from onnxjit.ir.dtypes import I64
from onnxjit.ir.forest import LINK, MASK, THRESHOLD
from onnxjit.ir.plan import Kernel

ROWS = 32  # one warp's
TARGETS = 16  # a model with more walks its trees again for each such block


def _leaf(source: Source, kernel: Kernel, tree: Dim, rows: Span) -> Value:
    """A row that reaches its leaf early stays there."""
    (_, keys, nodes, roots, *_), bits = kernel.operands, kernel.attrs["column_bits"]
    node = source.variable(read(source, roots.at(tree), ()).to(I64), (rows.size, 1))
    for _ in source.loop(kernel.attrs["depth"]):
        at = source.symbol(node.get(), nodes.shape[0])
        link = read(source, nodes.at(at, LINK), ())
        is_branch, column = link.differs(0), source.symbol((link & (1 << bits) - 1).to(I64) - 1, keys.shape[1])
        key = Renderer(source).given_that(is_branch).value(keys.at(rows.index, column))
        if dims.estimate(nodes.shape[1]) > MASK:
            key &= read(source, nodes.at(at, MASK), ())
        is_right = is_branch & (key > read(source, nodes.at(at, THRESHOLD), ()))
        node.set(node.get() + (link.view(np.dtype(f"i{link.dtype.itemsize}")) >> bits).to(I64) + is_right.to(I64))
    return read(source, nodes.at(source.symbol(node.get(), nodes.shape[0]), THRESHOLD), ())


def forest(target: Target, kernel: Kernel) -> list[Launch]:
    """See `ir.forest`."""
    (start, _, _, roots, values, offsets), source = kernel.operands, Source(target, "forest")
    (parts, count, targets), (trees,), combiner = kernel.output.shape, roots.shape, kernel.attrs["combiner"]
    down, across = tiles.power_of_two(count, ROWS), tiles.power_of_two(targets, TARGETS)
    part, row, column = source.programs(parts, dims.ceil_div(count, down), dims.ceil_div(targets, across))
    spans = rows, columns = source.span(row, down, count, 0), source.span(column, across, targets, 1)
    total = source.variable(read(source, start.at(), ()), (down, across))
    for tree in source.loop(trees, trees * part // parts, trees * (part + 1) // parts):
        leaf = source.symbol(_leaf(source, kernel, tree, rows), values.shape[0])
        place = columns.index - source.symbol(read(source, offsets.at(leaf), ()), targets)
        inside = [place, values.shape[1] - 1 - place]
        value = read(source, values.at(leaf, place), spans, dtypes.identity(combiner, start.dtype), inside)
        total.set(OPERATIONS[combiner](total.get(), value))
    write(source, kernel.output.at(part, rows.index, columns.index), spans, total.get())
    return [source.launch(1)]
