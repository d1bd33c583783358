"""The largest models that are opened. `docs/limits.md` states the figures, which lie well above real models'."""

from typing import NamedTuple

from onnxjit.errors import Unsupported

MAX_NODES = 1_000_000
MAX_DEPTH = 32  # of subgraphs and calls of functions, each of which takes a dozen of Python's stack frames
MAX_SPARSE_ELEMENTS = 2**30  # a sparse tensor is stored densely
# A loop's body is traced again when a shape changes in it, and so nested loops could multiply the work without end.
RETRACINGS, SPARE_TRACINGS = 100, 5000


class Extent(NamedTuple):
    """Of a graph, with its subgraphs and with each call of a function written out."""

    nodes: int
    depth: int


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise Unsupported(f"the model has over {MAX_NODES:,} nodes, the limit, counting a function at each call")


def check_depth(depth: int, label: str) -> None:
    if depth > MAX_DEPTH:
        raise Unsupported(f"{label}: subgraphs and functions nest more than {MAX_DEPTH} deep, which is the limit")
