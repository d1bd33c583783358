"""Rules for reductions, scans, softmax and normalisation."""

from onnxjit import ir
from onnxjit.autodiff.rules import rule
from onnxjit.autodiff.sweep import no_gradient
from onnxjit.ir import Tensor, movement


def product_of_others(x: Tensor, nonzero_product: Tensor, zero_count: Tensor) -> Tensor:
    """For each factor, the product of the rest, with no division by zero."""
    is_zero = ir.equal(x, 0)
    return ir.where(zero_count > ir.cast(is_zero, x.dtype), 0, nonzero_product / ir.where(is_zero, 1, x))


@rule("reduce")
def _reduce(node: Tensor, dy: Tensor, _: int) -> Tensor:
    (x,), combiner, axes = node.inputs, node.attrs["combiner"], node.attrs["axes"]

    def count(condition: Tensor) -> Tensor:
        return ir.reduce("add", ir.cast(condition, x.dtype), axes)

    if combiner == "add":
        return movement.expand(dy, x.shape)
    if combiner == "mul":
        zeros = ir.equal(x, 0)
        return dy * product_of_others(x, ir.reduce("mul", ir.where(zeros, 1, x), axes), count(zeros))
    winners = ir.equal(x, node) | ~ir.equal(x, x)
    return ir.where(winners, dy / count(winners), 0)


@rule("scan")
def _scan(node: Tensor, dy: Tensor, _: int) -> Tensor:
    (x,), combiner, axis = node.inputs, node.attrs["combiner"], node.attrs["axis"]
    flip = (*[slice(None)] * axis, slice(None, None, -1))

    def sums_to_end(values: Tensor) -> Tensor:
        return ir.scan("add", values[flip], axis)[flip]

    if combiner == "add":
        return sums_to_end(dy)
    if combiner != "mul":
        raise no_gradient(node, f"there is no rule for a running {combiner}")
    zeros = ir.equal(x, 0)
    first_zero = zeros & ir.equal(ir.scan("add", ir.cast(zeros, x.dtype), axis), 1)
    without_it = ir.scan("mul", ir.where(first_zero, 1, x), axis)
    return ir.where(first_zero, sums_to_end(dy * without_it), sums_to_end(dy * node) / ir.where(zeros, 1, x))


@rule("softmax")
def _softmax(node: Tensor, dy: Tensor, _: int) -> Tensor:
    return node * (dy - ir.reduce("add", dy * node, [-1]))


@rule("normalize")
def _normalize(node: Tensor, dy: Tensor, _: int) -> Tensor:
    (x,), axes, centre = node.inputs, node.attrs["axes"], node.attrs["centre"]
    deviation = x - ir.mean(x, axes) if centre else x
    scale = 1 / ir.apply("sqrt", ir.mean(deviation * deviation, axes) + node.attrs["epsilon"])
    along_result = deviation * (ir.mean(dy * deviation, axes) * scale * scale)
    return ((dy - ir.mean(dy, axes) if centre else dy) - along_result) * scale
