"""Joining a kernel with the one that feeds it, so that the tensor between them stays in cache."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from onnxjit.ir import dims
from onnxjit.ir.plan import Kernel, Plan, Stage, reads
from onnxjit.ir.scalar import Load, Store


def _hands_over_whole(producer: Kernel, consumer: Kernel) -> bool:
    """Whether the consumer's first operand is the producer's result, index for index."""
    written, read = producer.output, consumer.operands[0]
    if not isinstance(written.value, Store) or not isinstance(read.value, Load):
        return False
    index = [0 if axis.extent == 1 else axis for axis in read.axes]
    is_whole = written.shape == read.shape == read.value.buffer.shape
    return (
        is_whole
        and read.value.buffer is written.value.buffer
        and read.value.position == dims.flatten(index, read.shape)
    )


def form_stages(plan: Plan, can_chain: Callable[[Kernel, Kernel], bool]) -> Plan:
    """`can_chain(producer, consumer)` is the back end's say."""
    readers = Counter([*plan.outputs, *(buffer for step in plan.steps for buffer in reads(step))])
    steps = list(plan.steps[:1])
    for step in plan.steps[1:]:
        last = steps[-1]
        if isinstance(last, Stage) and isinstance(step, Stage):
            producer, consumer = last.kernels[-1], step.kernels[0]
            is_private = readers[producer.writes()] == 1
            if is_private and can_chain(producer, consumer) and _hands_over_whole(producer, consumer):
                steps[-1] = Stage([*last.kernels, consumer])
                continue
        steps.append(step)
    return replace(plan, steps=steps)
