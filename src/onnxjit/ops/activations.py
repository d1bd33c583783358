"""Activation functions."""

from onnxjit import ir
from onnxjit.ir import Tensor
from onnxjit.ops.registry import operator


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """max(0, min(1, alpha * x + beta))."""
    return ir.clamp(alpha * x + beta, 0, 1)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x * sigmoid(alpha * x)."""
    return x * ir.apply("logistic", alpha * x)
