"""The passes, in order."""

from typing import Protocol

from onnxjit.ir import Graph, Tensor, primitives
from onnxjit.ir.build import rewrite
from onnxjit.ir.plan import Kernel, Plan
from onnxjit.passes import concats, layout, recognize
from onnxjit.passes.lower import lower
from onnxjit.passes.memory import plan_memory
from onnxjit.passes.overflow import guard_overflow
from onnxjit.passes.stages import form_stages


class Device(Protocol):
    """A back end's choices."""

    def select(self, graph: Graph) -> Graph:
        """Replace each anchor by ones that the back end has kernels for, with their operands packed."""

    def can_chain(self, producer: Kernel, consumer: Kernel) -> bool:
        """Whether the two kernels can run as one stage."""


def skip_optional_rounding(graph: Graph) -> Graph:
    users = graph.users()

    def is_also_a_step(x: Tensor) -> bool:
        """Whether another operator computes `x` too. Then its readers must be told from those of the result."""
        others = (user for user in users[x] if user is not None and user.origin != x.origin)
        if x.primitive != "cast" and any(not user.attrs.get("optional") for user in others):
            return True
        return x.primitive in primitives.VIEWS and is_also_a_step(x.inputs[0])

    kept = {x for x in users if x.attrs.get("optional") and is_also_a_step(x.inputs[0])}

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor | None:
        narrow = operands[0]
        if node.primitive == "cast" and narrow.attrs.get("optional") and narrow.inputs[0].dtype == node.dtype:
            return None if node.attrs.get("optional") or node.inputs[0] in kept else narrow.inputs[0]
        return None

    return rewrite(graph, rule)


PASSES = (
    skip_optional_rounding,
    recognize.normalizations,
    layout.sink_views,
    recognize.attention,
    concats.share_prefixes,
)


def optimize(graph: Graph) -> Graph:
    for run in PASSES:
        graph = run(graph)
    return graph


def make_plan(graph: Graph, device: Device) -> Plan:
    plan = lower(guard_overflow(device.select(optimize(graph))), lambda subgraph: make_plan(subgraph, device))
    return plan_memory(form_stages(plan, device.can_chain))
