"""Attention, a few queries at a time, so that the scores never leave the cache."""

import functools

from onnxjit.backends.cpu.kernels.operands import Left, Right
from onnxjit.backends.cpu.kernels.reductions import exponentiate, save_with_largest
from onnxjit.backends.cpu.kernels.tile import Rows, Tiling
from onnxjit.backends.cpu.render import render, without_division
from onnxjit.backends.cpu.task import Lanes, Task
from onnxjit.backends.cpu.values import Value
from onnxjit.ir import Dim, Shape, dims
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Given, Scalar, index_symbols, inline, substitute, walk


def _scaled_by_product(score: Scalar) -> Scalar:
    """The error of a reciprocal scale is far below that of the sum that it scales."""
    scalings = (part for part in walk(score) if part.children and isinstance(part.children[0], Given))
    return substitute(score, {}, {part: without_division(part) for part in scalings})


def attention(task: Task, kernel: Kernel) -> None:
    """softmax(score(q @ k, *extras)) @ v, for q [*heads, queries, depth]."""
    (q, k, v, *extras), output = kernel.operands, kernel.output
    *heads, queries, depth = q.shape
    (keys, features), dtype = v.shape[-2:], q.dtype
    zeroes_nan = kernel.attrs["zeroes_nan"]
    scoring, mixing = Tiling.best(task.target, dtype, keys), Tiling.best(task.target, dtype, features)
    # One tile of queries keeps its scores in L1. Two share keys and values that must come from beyond L2.
    tile = max(scoring.rows, mixing.rows)
    band = tile * (1 + dims.less(task.target.l2_bytes, keys * (depth + features) * dtype.itemsize))
    left = Left(task, Access((*q.axes[:-1], *index_symbols([1]), q.axes[-1]), q.value), len(heads), 1)
    packed_keys, packed_values = Right(task, k, scoring, few_rows=False), Right(task, v, mixing, few_rows=False)
    left.reserve(band)
    packed_keys.reserve(packed_keys.panels)
    packed_values.reserve(packed_values.panels)
    pitch = (packed_keys.panels + 1) * scoring.panel
    scores, largest, scales = task.scratch(dtype, band * pitch), *(task.array(dtype, 2 * tile) for _ in range(2))
    units = (*heads, dims.ceil_div(queries, band))
    pitch, band = task.passed(pitch), task.passed(band)

    def score(head: Shape, query: Dim, row: Dim, lanes: Lanes) -> Value:
        (expression,) = inline(
            kernel.attrs["score"], [Given(dtype), *(x.at(*head, query, lanes.index) for x in extras)]
        )
        return render(
            task, _scaled_by_product(expression), lanes, (scores + (row * pitch + lanes.first)).load(lanes.width)
        )

    cycles = dims.product(heads) * (queries + 16) * (keys + 16) * ((depth + features) // 2 + 12) // scoring.width
    for head, first, end in task.runs(*task.divide(dims.product(units), cycles, per_thread=2), units):
        keys_at = packed_keys.prepare(head, 0, packed_keys.panels)
        values_at = packed_values.prepare(head, 0, packed_values.panels)
        for number in task.loop(first, end):
            start = number * band
            count = task.let(dims.minimum(band, queries - start))
            operand = left.block(head, 0, start, count)
            for panel in task.loop(packed_keys.panels):
                for top, rows in scoring.row_tiles(task, count):
                    into = scores + (top * pitch + panel * scoring.panel)
                    scoring.multiply(task, rows, operand.skip(top), keys_at(panel), into, pitch)
            # In two loops, the processor overlaps one row's long chain of operations with the next row's.
            for row in task.loop(count):
                element = functools.partial(score, head, start + row, row)
                largest[row] = save_with_largest(task, scores + row * pitch, keys, element)
            for row in task.loop(count):
                total = exponentiate(task, scores + row * pitch, keys, largest[row])
                scales[row] = 1 / total.at_least(1)  # the sum is 0 only if there are no keys
            for panel, vectors in mixing.panels(task, features):
                for top, rows in mixing.row_tiles(task, count):
                    weights = Rows(scores + top * pitch, pitch, keys)
                    for row, _, lanes, product in mixing.products(
                        task, rows, weights, values_at(panel), vectors, output
                    ):
                        scale = scales[top + row]
                        value = scale.equals(scale).select(product * scale, 0) if zeroes_nan else product * scale
                        render(task, output.at(*head, start + top + row, lanes.index), lanes, value)
