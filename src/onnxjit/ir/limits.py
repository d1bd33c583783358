"""The largest tensors and formulas that a graph may hold. `docs/limits.md` states them."""

import math
from collections.abc import Sequence

from onnxjit.errors import InvalidArgument, Unsupported

MAX_RANK = 32  # NumPy iterates over no more
MAX_ELEMENTS = 2**56  # which leaves room in an int64 for sums of sizes, and for sizes in bytes
MAX_LIST = 2**16  # of the sizes, pads or axes in one operand, each of which is traced on its own
MAX_NEIGHBOURS = 1024  # in the window of an operator that traces each of them
MAX_TERMS = 2**12  # of a dimension's polynomial
MAX_DEGREE = 256


def check_shape(shape: Sequence[object]) -> None:
    """Its dynamic sizes are left to `passes.overflow`. An empty axis excuses no other."""
    if len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor has {len(shape):,} axes, and the limit is {MAX_RANK}")
    if math.prod([size or 1 for size in shape if isinstance(size, int)]) > MAX_ELEMENTS:
        raise InvalidArgument(f"a tensor of shape {list(shape)} is too large: the limit is 2**56 elements")


def check_count(count: int, what: str, limit: int = MAX_LIST) -> None:
    if count > limit:
        raise Unsupported(f"it has {count:,} {what}, and the limit is {limit:,}")
