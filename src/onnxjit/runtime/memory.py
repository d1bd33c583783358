"""Memory for generated code."""

import math
import sys
from typing import Any

import numpy as np

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
RECYCLED_BYTES = 128 << 10  # from this size on, the allocator returns freed pages to the system
KEPT_BLOCKS = 3  # for each output


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def aligned(size: int) -> np.ndarray:
    """Uninitialised bytes. NumPy asks for huge pages on blocks of 4 MB or more, which spare the TLB."""
    alignment = HUGE_PAGE if size >= HUGE_PAGE // 2 else ALIGNMENT
    block = np.empty(size + 2 * alignment, np.uint8)
    start = -address(block) % alignment
    return block[start : start + size]


class Recycler:
    """Large arrays for one output, reused once their owner drops them: fresh pages cost more than most kernels."""

    def __init__(self) -> None:
        self.blocks: list[np.ndarray] = []
        self.idle_references = 0

    def _references(self, number: int) -> int:
        return sys.getrefcount(self.blocks[number].base)  # every view of a block refers to its base

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        for number in range(len(self.blocks)):
            if size <= self.blocks[number].size <= 2 * size and self._references(number) == self.idle_references:
                return self.blocks[number][:size].view(dtype).reshape(shape)
        self.blocks = [aligned(size), *self.blocks[: KEPT_BLOCKS - 1]]
        self.idle_references = self._references(0)
        return self.blocks[0][:size].view(dtype).reshape(shape)
