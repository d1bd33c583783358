"""Operators that compute gradients, by the same rules as `onnxjit.grad`."""

from collections.abc import Callable, Mapping, Sequence

from onnxjit import autodiff, ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor
from onnxjit.ops.indexing import gather_nd
from onnxjit.ops.registry import operator


@operator("Gradient", domain="ai.onnx.preview.training", widen=False)
def gradient(
    *inputs: Tensor,
    xs: Sequence[str],
    y: str,
    zs: Sequence[str] = (),
    graph: Callable[[Mapping[str, Tensor], str], Tensor] | None = None,
) -> list[Tensor]:
    """The gradient of the sum of `y` for each of `xs`, where `xs` and then `zs` have the values of the inputs.

    `graph(values, name)` computes a named tensor from others. In a model it is the graph around the node.
    """
    if graph is None:
        raise InvalidArgument("it needs the graph that xs and y name; outside a model, use onnxjit.grad")
    count = len(xs) + len(zs)
    ir.require(len(inputs) == count, "xs and zs name {} tensors, but it has {} inputs", count, len(inputs))
    wrt = [autodiff.variable(x) for x in inputs[: len(xs)]]
    result = graph(dict(zip([*xs, *zs], [*wrt, *inputs[len(xs) :]], strict=True)), y)
    return autodiff.vjp([result], [ir.full(result.shape, 1, result.dtype)], wrt)


@operator("GatherNDGrad", domain="com.microsoft", widen=False)
def gather_nd_grad(shape: Tensor, indices: Tensor, update: Tensor, *, batch_dims: int = 0) -> Tensor:
    """The gradient of GatherND for data of this `shape`: zeros, with `update` added at `indices`."""
    data = autodiff.variable(ir.full(ir.as_dims(shape), 0, update.dtype))
    return autodiff.vjp([gather_nd(data, indices, batch_dims=batch_dims)], [update], [data])[0]
