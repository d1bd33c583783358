"""The memory plan: intermediates share an arena by liveness."""

import heapq
from dataclasses import replace

from onnxjit.ir import dims
from onnxjit.ir.plan import Allocate, AllocateOutput, Bind, Control, Plan, Stage, Step, reads
from onnxjit.ir.scalar import Buffer


def _written(step: Step) -> list[Buffer]:
    return [step.kernels[-1].writes()] if isinstance(step, Stage) else []


class _Segment:
    """Cells, each of which holds buffers that are never alive together."""

    def __init__(self) -> None:
        self.cells: list[list[Buffer]] = []
        self._busy: list[tuple[int, int, int]] = []  # a heap of (last use, cell, size)
        self._free: dict[int, list[tuple[int, int]]] = {}  # by size, (last use, cell) in the order of freeing

    def place(self, buffer: Buffer, first_use: int, last_use: int) -> None:
        free, need = self._free, dims.estimate(buffer.bytes)
        while self._busy and self._busy[0][0] < first_use:
            age, cell, size = heapq.heappop(self._busy)
            free.setdefault(size, []).append((age, cell))
        if not free:
            free[need] = [(0, len(self.cells))]
            self.cells.append([])
        # Grow least, then take what was freed last: it is the likeliest to be in cache.
        size = min(free, key=lambda size: (max(need - size, 0), size > 16 * need, -free[size][-1][0]))
        _, cell = free[size].pop()
        if not free[size]:
            del free[size]
        self.cells[cell].append(buffer)
        heapq.heappush(self._busy, (last_use, cell, max(size, need)))


def plan_memory(plan: Plan) -> Plan:
    """Add the steps that allocate. A step that binds symbols ends a segment, as later sizes may need them."""
    last_use = {buffer: at for at, step in enumerate(plan.steps) for buffer in (*_written(step), *reads(step))}
    placed = {*plan.inputs, *(b for step in plan.steps if isinstance(step, Control) for b in step.results.values())}
    steps: list[Step] = []
    segment: _Segment | None = None
    outputs = set(plan.outputs)
    for at, step in enumerate(plan.steps):
        # A buffer that is read but never written is empty, and still needs an address.
        for buffer in (*_written(step), *reads(step)):
            if buffer in placed or buffer.value is not None:
                continue
            placed.add(buffer)
            if buffer in outputs:
                steps.append(AllocateOutput(buffer))
                continue
            if segment is None:
                segment = _Segment()
                steps.append(Allocate(segment.cells))
            segment.place(buffer, at, last_use[buffer])
        steps.append(step)
        if isinstance(step, Bind) or (isinstance(step, Control) and step.extents):
            segment = None
    steps += [AllocateOutput(buffer) for buffer in plan.outputs if buffer not in placed]
    return replace(plan, steps=steps)
