"""The Gelu family, and other elementwise fusions."""

from onnxjit import ir
from onnxjit.ir import Tensor, dims
from onnxjit.ops.activations import gelu, swish
from onnxjit.ops.microsoft.domain import biased, operator


@operator("Gelu")
def exact_gelu(x: Tensor) -> Tensor:
    return gelu(x)


@operator("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return gelu(biased(x, bias))


@operator("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(biased(x, bias), approximate="tanh")


@operator("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@operator("BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    """The first half of the features, gated by the Gelu of the second."""
    ir.require(dims.equal(x.shape[-1] % 2, 0), "cannot halve {} features", x.shape[-1])
    x, half = biased(x, bias), x.shape[-1] // 2
    return ir.narrow(x, -1, 0, half) * gelu(ir.narrow(x, -1, half, half))


@operator("BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return biased(x, bias) + ir.conform(skip, x.shape, "skip")
