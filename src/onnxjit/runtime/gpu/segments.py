"""A segment is the steps between two that wait for the device. Here its sizes become numbers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onnxjit.errors import InvalidArgument
from onnxjit.runtime.gpu.driver import ALIGNMENT
from onnxjit.runtime.gpu.formulas import Sizes
from onnxjit.runtime.program import WrongVariant

MAX_ELEMENTS = 2**43  # of one buffer, as on the CPU


class Launch(NamedTuple):
    kernel: int
    grid: tuple[int, ...]
    arguments: list[Any]  # an integer, or a buffer's number in a list of one


class Stage(NamedTuple):
    number: int
    launches: list[Launch]
    operations: int
    traffic: int


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Segment:
    """All that follows from the values of a segment's symbols. Making it checks the guards."""

    def __init__(self, steps: Sequence[dict[str, Any]], buffers: Sequence[dict[str, Any]], sizes: Sizes) -> None:
        self._buffers, self._sizes = buffers, sizes
        self.slots: dict[int, int] = {}  # the bytes that each must hold
        self.placed: dict[int, tuple[int, int]] = {}  # each buffer's slot and offset
        self.outputs: list[tuple[int, int, tuple[int, ...], int]] = []  # the number, buffer, shape and bytes
        self.stages: list[Stage] = []
        for step in steps:
            getattr(self, f"_{step['kind']}")(step)
        launches = (launch for stage in self.stages for launch in stage.launches)
        used = {argument[0] for launch in launches for argument in launch.arguments if isinstance(argument, list)}
        self.borrowed = [number for number in used - self.placed.keys() if "offset" not in buffers[number]]
        del self._sizes

    def _bytes(self, number: int) -> int:
        shape = self._sizes.of(self._buffers[number]["shape"])
        if math.prod(shape) > MAX_ELEMENTS:
            raise InvalidArgument(f"a tensor of shape {list(shape)} is too large")
        return max(math.prod(shape), 0) * self._buffers[number]["itemsize"]

    def _guard(self, step: dict[str, Any]) -> None:
        if not self._sizes[step["condition"]]:
            text = step["message"].format(*self._sizes.of(step["values"]))
            raise WrongVariant(text) if step["is_assumption"] else InvalidArgument(text)

    def _pack(self, slot: int, cells: Sequence[Sequence[int]]) -> None:
        end = 0
        for cell in cells:
            self.placed.update(dict.fromkeys(cell, (slot, end)))
            end += _aligned(max(1, *map(self._bytes, cell)))
        self.slots[slot] = max(self.slots.get(slot, 0), end)

    def _allocate(self, step: dict[str, Any]) -> None:
        self._pack(step["slot"], step["cells"])

    def _output(self, step: dict[str, Any]) -> None:
        buffer = step["buffer"]
        shape = self._sizes.of(self._buffers[buffer]["shape"])
        self.outputs.append((step["number"], buffer, shape, self._bytes(buffer)))

    def _stage(self, step: dict[str, Any]) -> None:
        sizes = self._sizes
        if sizes[step["size"]] <= 0:
            return
        launches = list(_launches(step["launches"], sizes))
        if scratch := [[n] for n in step["scratch"] if any([n] in launch.arguments for launch in launches)]:
            self._pack(step["slot"], scratch)
        self.stages.append(Stage(step["number"], launches, sizes[step["operations"]], sizes[step["traffic"]]))


def _launches(described: Sequence[dict[str, Any]], sizes: Sizes) -> Iterator[Launch]:
    for launch in described:
        if "index" in launch:
            for index in range(sizes[launch["count"]]):
                yield from _launches(launch["launches"], Sizes(sizes.table, sizes | {launch["index"]: index}))
        elif sizes[launch["condition"]] and min(grid := sizes.of(launch["grid"]), default=1) > 0:
            arguments = [x if isinstance(x, list) else _wrapped(sizes[x]) for x in launch["arguments"]]
            yield Launch(launch["kernel"], grid, arguments)


def _wrapped(number: int) -> int:
    """Sizes are guarded against overflow, but a dimension that is a tensor's element may wrap around."""
    return (number + 2**63) % 2**64 - 2**63
