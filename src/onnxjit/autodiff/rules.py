"""The table of rules.

A cotangent has its tensor's shape, and the type in which that tensor is computed: float32 for narrow floats.
"""

from collections.abc import Callable, Sequence
from typing import Any

from onnxjit import ir
from onnxjit.ir import Tensor, dtypes

# From a node, its cotangent and the positions of some operands, to their cotangents. None is zero.
Rule = Callable[[Tensor, Any, Sequence[int]], Sequence[Tensor | None]]
OperandRule = Callable[[Tensor, Tensor, int], Tensor | None]
RULES: dict[str, Rule] = {}


def joint_rule(primitive: str) -> Callable[[Rule], Rule]:
    """Register a rule that finds the cotangents of all the wanted operands at once."""
    return lambda function: RULES.setdefault(primitive, function)


def rule(*primitives: str) -> Callable[[OperandRule], OperandRule]:
    """Register a rule that is asked about one operand at a time."""

    def register(function: OperandRule) -> OperandRule:
        for primitive in primitives:
            RULES[primitive] = lambda node, dy, wanted: [function(node, dy, position) for position in wanted]
        return function

    return register


def where_it_matters(dy: Tensor, dx: Tensor) -> Tensor:
    """`dx`, except that an element whose cotangent is 0 passes nothing back, even along an infinite or NaN slope."""
    return ir.where(ir.equal(dy, 0) & ~ir.equal(dx, dx), 0, dx)


def zero_for(x: Tensor) -> Tensor:
    return ir.full(x.shape, 0, dtypes.widened(x.dtype))


def or_zeros(cotangents: Sequence[Tensor | None], tensors: Sequence[Tensor]) -> list[Tensor]:
    return [zero_for(x) if dx is None else dx for dx, x in zip(cotangents, tensors, strict=True)]
