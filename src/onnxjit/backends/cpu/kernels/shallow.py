"""Products of so little depth that the tile is written in place, and its epilogue takes the sums from registers."""

import functools
from collections.abc import Callable, Iterator, Sequence

from onnxjit.backends.cpu.kernels.tile import NARROW, Prefetch, Result, Rows, Tiling, each_vector, rows_together
from onnxjit.backends.cpu.render import cost
from onnxjit.backends.cpu.task import Lanes, Task
from onnxjit.backends.cpu.values import Pointer
from onnxjit.ir import Dim, dims
from onnxjit.ir.dtypes import F32
from onnxjit.ir.scalar import Access

MAX_DEPTH = 64
MAX_COST = 10  # of an epilogue, which is compiled once for each register of the tile
MIN_ROWS = 256  # since a short tile takes as long as a whole one


def multiplier(tiling: Tiling, rows: Dim, a: Rows, b: Pointer, epilogue: Access) -> Callable[..., Iterator[Result]]:
    """`tiling.products`, or its like from here if that suits a matrix of this many rows."""
    depth = a.depth * a.segments
    is_shallow = isinstance(depth, int) and depth <= MAX_DEPTH and cost(epilogue) <= MAX_COST
    is_plain = a.start.dtype == b.dtype == F32 and tiling.vectors <= NARROW
    if is_shallow and is_plain and dims.estimate(rows) >= MIN_ROWS:
        return functools.partial(_products, tiling)
    return tiling.products


def _products(
    tiling: Tiling,
    task: Task,
    rows: Dim,
    a: Rows,
    b: Pointer,
    vectors: Sequence[Lanes],
    epilogue: Access,
    _: Prefetch | None,
) -> Iterator[Result]:
    """A short tile repeats its last row, which is harmless since an epilogue never reads what it writes."""
    width, unroll = tiling.width, next(steps for steps in (2, 3, 1) if a.depth % steps == 0)
    numbers = [task.let(dims.minimum(row, rows - 1)) if row else 0 for row in range(tiling.rows)]
    lefts = [a.start + (a.stride[row] if isinstance(a.stride, Pointer) else row * a.stride) for row in numbers]
    sums = [[task.variable(0, F32, width) for _ in vectors] for _ in numbers]
    for segment, block in task.nest([a.segments, a.depth // unroll]):
        start = task.symbol(a.segment_offsets[segment]) if a.segment_offsets and a.segments != 1 else 0
        for k in (block * unroll + later for later in range(unroll)):
            right = b + (segment * a.depth + k) * tiling.panel
            columns = [(right + vector * width).load(width) for vector in range(len(vectors))]
            for left, totals in zip(lefts, sums, strict=True):
                factor = left[start + k].spread(width)
                for total, column in zip(totals, columns, strict=True):
                    total.set(factor.fma(column, total.value))
    together = rows_together(epilogue, vectors)
    for first in range(0, tiling.rows, together):
        for row in task.lockstep(range(first, min(first + together, tiling.rows))):
            for offset, lanes in each_vector(task, vectors):
                yield numbers[row], offset, lanes, sums[row][offset // width].value
