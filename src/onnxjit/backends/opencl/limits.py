"""What the kernels must know about a device."""

from typing import NamedTuple

LEAST_GROUP, MOST_GROUP = 64, 256  # work-items


class Limits(NamedTuple):
    group: int  # the work-items in a full work-group: a power of two
    has_float64: bool
    parameter_bytes: int
