"""The memory plan: intermediates share an arena by liveness."""

from dataclasses import replace

from onnxjit.ir import dims
from onnxjit.ir.plan import Allocate, AllocateOutput, Bind, Control, Plan, Stage, Step, reads
from onnxjit.ir.scalar import Buffer


def _written(step: Step) -> list[Buffer]:
    return [step.kernels[-1].writes()] if isinstance(step, Stage) else []


def plan_memory(plan: Plan) -> Plan:
    """Add the steps that allocate. A step that binds symbols ends a segment, as later sizes may need them."""
    last_use = {buffer: at for at, step in enumerate(plan.steps) for buffer in (*_written(step), *reads(step))}
    placed = {*plan.inputs, *(b for step in plan.steps if isinstance(step, Control) for b in step.results.values())}
    steps: list[Step] = []
    segment: Allocate | None = None
    sizes: list[int] = []
    for at, step in enumerate(plan.steps):
        # A buffer that is read but never written is empty, and still needs an address.
        for buffer in (*_written(step), *reads(step)):
            if buffer in placed or buffer.value is not None:
                continue
            placed.add(buffer)
            if buffer in plan.outputs:
                steps.append(AllocateOutput(buffer))
                continue
            if segment is None:
                steps.append(segment := Allocate([]))
                sizes = []
            need = dims.estimate(buffer.bytes)
            free = [i for i, cell in enumerate(segment.cells) if last_use[cell[-1]] < at]
            if not free:
                free = [len(sizes)]
                segment.cells.append([])
                sizes.append(need)
            # Grow least, then take what was freed last: it is the likeliest to be in cache.
            ages = {i: max((last_use[b] for b in segment.cells[i][-1:]), default=0) for i in free}
            best = min(free, key=lambda i: (max(need - sizes[i], 0), sizes[i] > 16 * need, -ages[i]))
            segment.cells[best].append(buffer)
            sizes[best] = max(sizes[best], need)
        steps.append(step)
        if isinstance(step, Bind) or (isinstance(step, Control) and step.extents):
            segment = None
    steps += [AllocateOutput(buffer) for buffer in plan.outputs if buffer not in placed]
    return replace(plan, steps=steps)
