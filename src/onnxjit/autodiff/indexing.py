"""Rules for gather and scatter."""

from onnxjit import ir
from onnxjit.autodiff.reductions import product_of_others
from onnxjit.autodiff.rules import rule, zero_for
from onnxjit.ir import Tensor, dtypes


@rule("gather")
def _gather(node: Tensor, dy: Tensor, _: int) -> Tensor:
    data, *indices = node.inputs
    return ir.scatter(zero_for(data), indices, dy, "add")


@rule("scatter")
def _scatter(node: Tensor, dy: Tensor, position: int) -> Tensor:
    (data, updates, *indices), combiner = node.inputs, node.attrs["combiner"]

    def at_operand(values: Tensor) -> Tensor:
        return ir.gather(values, indices) if position else values

    def count(in_data: Tensor, in_updates: Tensor) -> Tensor:
        return at_operand(ir.scatter(ir.cast(in_data, dy.dtype), indices, ir.cast(in_updates, dy.dtype), "add"))

    if combiner == "add":
        return at_operand(dy)
    if combiner == "mul":
        zeros = ir.equal(data, 0), ir.equal(updates, 0)
        nonzero = ir.scatter(ir.where(zeros[0], 1, data), indices, ir.where(zeros[1], 1, updates), "mul")
        return at_operand(dy) * product_of_others(node.inputs[position], at_operand(nonzero), count(*zeros))
    if combiner is not None:
        winners = ir.equal(data, node), ir.equal(updates, ir.gather(node, indices))
        return ir.where(winners[position], at_operand(dy) / count(*winners), 0)
    if position == 0:
        return ir.scatter(dy, indices, zero_for(updates))
    # Of several updates to one element, only the last has any effect.
    numbers = ir.reshape(ir.iota(updates.size), updates.shape)
    last = ir.scatter(ir.full(data.shape, 0, dtypes.I64), indices, numbers)
    return ir.where(ir.equal(at_operand(last), numbers), at_operand(dy), 0)
