"""Rules for the primitives that rearrange elements."""

from onnxjit import ir
from onnxjit.autodiff.rules import rule, zero_for
from onnxjit.ir import Tensor, dims, movement
from onnxjit.ir.build import make


@rule("reshape")
def _reshape(node: Tensor, dy: Tensor, _: int) -> Tensor:
    return make("reshape", [dy], node.inputs[0].shape, dy.dtype)


@rule("transpose")
def _transpose(node: Tensor, dy: Tensor, _: int) -> Tensor:
    return ir.transpose(dy, movement.inverse(node.attrs["order"]))


@rule("broadcast")
def _broadcast(node: Tensor, dy: Tensor, _: int) -> Tensor:
    shape = node.inputs[0].shape
    dx = ir.reduce("add", dy, [axis for axis, size in enumerate(shape) if size == 1])
    for axis, size in enumerate(shape):
        if size != dx.shape[axis]:  # only the run can tell whether this axis was stretched
            longer = ir.pad(dx, [0] * dx.rank, [int(other == axis) for other in range(dx.rank)])
            stretched = ir.constant(dims.equal(size, 1), ir.dtypes.BOOL)
            dx = ir.where(stretched, ir.reduce("add", dx, [axis]), ir.narrow(longer, axis, 0, size))
    return dx


@rule("slice")
def _slice(node: Tensor, dy: Tensor, _: int) -> Tensor:
    (x,), starts, steps = node.inputs, node.attrs["starts"], node.attrs["steps"]
    if not set(steps) <= {1, -1}:
        axes = zip(ir.coordinates(dy.shape), starts, steps, strict=True)
        return ir.scatter(zero_for(x), [at * step + start for at, start, step in axes], dy)
    lasts = [0 if step == 1 else size - 1 for size, step in zip(dy.shape, steps, strict=True)]
    ascending = movement.strided(dy, lasts, dy.shape, steps)
    before = tuple(start - last for start, last in zip(starts, lasts, strict=True))
    return make("pad", [ascending, ir.constant(0, dy.dtype)], x.shape, dy.dtype, before=before)


@rule("pad")
def _pad(node: Tensor, dy: Tensor, position: int) -> Tensor:
    shape, before = node.inputs[0].shape, node.attrs["before"]
    if position == 0:
        return movement.strided(dy, before, shape)
    inside = ir.constant(True)
    for at, start, size in zip(ir.coordinates(dy.shape), before, shape, strict=True):
        inside = inside & (at >= start) & (at < start + size)
    return ir.reduce("add", ir.where(inside, 0, dy), range(dy.rank), keepdims=False)


@rule("concat")
def _concat(node: Tensor, dy: Tensor, position: int) -> Tensor:
    axis = node.attrs["axis"]
    start = sum(part.shape[axis] for part in node.inputs[:position])
    return ir.narrow(dy, axis, start, node.inputs[position].shape[axis])


@rule("unfold")
def _unfold(node: Tensor, dy: Tensor, _: int) -> Tensor:
    (x,), (batch, *grid, channel) = node.inputs, ir.coordinates(dy.shape)
    axes = zip(grid, grid[x.rank - 2 :], node.attrs["strides"], node.attrs["dilations"], strict=False)
    return ir.scatter(zero_for(x), [batch, *(at * step + tap * gap for at, tap, step, gap in axes), channel], dy, "add")
