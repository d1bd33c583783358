"""The `forest` primitive: decision trees whose nodes are data."""

from typing import NamedTuple

import numpy as np

from onnxjit.ir import dims, dtypes
from onnxjit.ir.anchors import reduce
from onnxjit.ir.build import constant, make
from onnxjit.ir.graph import Tensor

THRESHOLD, LINK, MASK = range(3)  # a node's words
PART_STEPS = 4000  # down the trees: a row with fewer to take is not worth a second thread
MAX_PARTS = 16


class Trees(NamedTuple):
    """Nothing checks these while running: every path must stay inside the tables, and end within `depth` steps."""

    nodes: np.ndarray  # [count, 2 or 3], of the keys' type. With two words, every mask is all ones.
    roots: np.ndarray  # [trees]
    values: np.ndarray  # [leaves, width]
    offsets: np.ndarray  # [leaves]: the first of the targets that a leaf's values go to
    column_bits: int
    depth: int


def forest(combiner: str, keys: Tensor, trees: Trees, targets: int) -> Tensor:
    """For each row of unsigned `keys` [rows, columns], the add, max or min over the trees: float64 [rows, targets].

    The primitive's operands are (start, keys, nodes, roots, values, offsets). It gives [parts, rows, targets], so that
    threads can share a few rows. Part p takes the trees from `trees * p // parts` up to those of the next part:

        result[p, row, :] = start
        for node in this part's roots:
            while nodes[node, LINK] != 0:  # at most `depth` times
                threshold, link, mask = nodes[node]
                key = keys[row, link % 2**column_bits - 1]
                node += (signed(link) >> column_bits) + (key & mask > threshold)
            leaf = nodes[node, THRESHOLD]
            combine values[leaf, :] into result[p, row, offsets[leaf]:]

    Columns count from 1 so that a kernel can put a key of 0 before them. A step then leaves a leaf where it is.
    """
    rows, count = keys.shape[0], len(trees.roots)
    most = min(count * trees.depth // PART_STEPS, count, MAX_PARTS)
    parts = dims.maximum(most // dims.maximum(rows // 8, 1), 1) if most > 1 else 1
    start = constant(dtypes.identity(combiner, dtypes.F64), dtypes.F64)
    tables = map(constant, (trees.nodes, trees.roots, trees.values, trees.offsets))
    attrs = {"combiner": combiner, "column_bits": trees.column_bits, "depth": trees.depth}
    partial = make("forest", [start, keys, *tables], (parts, rows, targets), dtypes.F64, **attrs)
    return reduce(combiner, partial, [0], keepdims=False)
