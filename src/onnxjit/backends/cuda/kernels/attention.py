"""Attention, a tile of scores at a time, with a softmax that is corrected as larger scores arrive."""

import math

from onnxjit.backends.cuda import operations, tiles
from onnxjit.backends.cuda.kernels import products
from onnxjit.backends.cuda.render import Renderer, read, write
from onnxjit.backends.cuda.source import Source, Value
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu.interface import Launch
from onnxjit.ir import dims, dtypes
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Given, inline


def _exp(x: Value) -> Value:
    """Triton's quick one. Its error grows only as its result, which is at most 1 here, vanishes."""
    return x.apply("tl.exp({})")


def attention(target: Target, kernel: Kernel) -> list[Launch]:
    """softmax(score(q @ k, *extras)) @ v, for q [*heads, queries, depth]."""
    (q, k, v, *extras), source = kernel.operands, Source(target, "attention")
    *heads, queries, depth = q.shape
    (keys, features), dtype = v.shape[-2:], dtypes.widened(q.dtype)
    tile, width = tiles.attention_tile(target, q.dtype, queries, keys, depth, features)
    *head, row, column = source.programs(*heads, dims.ceil_div(queries, tile.rows), dims.ceil_div(features, width))
    rows, columns = source.span(row, tile.rows, queries, 0), source.span(column, width, features, 1)

    steps, zero = dims.ceil_div(depth, tile.depth), source.literal(0, dtype)
    tops, totals = source.variable(zero.like(-math.inf), (tile.rows, 1)), source.variable(zero, (tile.rows, 1))
    mixed, kept = source.variable(zero, (tile.rows, width)), None
    if steps == 1:
        whole = source.span(0, tile.depth, depth, 1)
        kept = read(source, q.at(*head, rows.index, whole.index), (rows, whole), 0, [whole.room])
    for block in source.loop(dims.ceil_div(keys, tile.columns)):
        scored, weighed = products.depth_spans(source, block, tile.columns, keys)
        product = source.variable(zero, tile[:2])
        for step in source.loop(steps):
            ours, theirs = products.depth_spans(source, step, tile.depth, depth)
            left = kept or read(source, q.at(*head, rows.index, ours.index), (rows, ours), 0, [ours.room])
            right = read(source, k.at(*head, theirs.index, scored.index), (theirs, scored), 0, [theirs.room])
            product.set(operations.dot(left, right, product.get()))
        inputs = [Given(dtype), *(x.at(*head, rows.index, scored.index) for x in extras)]
        (score,) = inline(kernel.attrs["score"], inputs)
        scores = Renderer(source, [product.get()]).filled(score, [scored.room], -math.inf).spread(tile[:2])

        previous = tops.get()
        tops.set(top := operations.maximum(previous, operations.across("max", scores, keeps_nan=False)))
        top = top.equals(-math.inf).select(0, top)  # a row may start with keys that are all masked
        weights, shrink = _exp(scores - top), _exp(previous - top)
        totals.set(totals.get() * shrink + operations.across("add", weights))
        values = read(source, v.at(*head, weighed.index, columns.index), (weighed, columns), 0, [weighed.room])
        mixed.set(operations.dot(weights.to(v.dtype), values, mixed.get() * shrink))

    total = totals.get()
    result = mixed.get() * (zero.like(1) / total)
    if kernel.attrs["zeroes_nan"]:
        result = (total > 0).select(result, 0)
    elif not dims.nonnegative(keys - 1):
        result = source.holds(keys - 1).select(result, 0)
    write(source, kernel.output.at(*head, rows.index, columns.index), (rows, columns), result)
    return [source.launch(tile.warps, tile.stages)]
