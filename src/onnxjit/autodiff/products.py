"""Rules for matmul and convolution."""

from onnxjit import ir
from onnxjit.autodiff.rules import rule
from onnxjit.autodiff.windows import windows_of
from onnxjit.ir import Tensor, dims
from onnxjit.ir.transposed import conv_transposed


def _swapped(x: Tensor) -> Tensor:
    return ir.move_axis(x, -1, -2)


def _as_matrix(x: Tensor) -> Tensor:
    return ir.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1]))


@rule("matmul")
def _matmul(node: Tensor, dy: Tensor, position: int) -> Tensor:
    a, b = node.inputs
    if position == 0:
        return dy @ _swapped(b)
    return _swapped(_as_matrix(a)) @ _as_matrix(dy) if b.rank == 2 else _swapped(a) @ dy


@rule("conv")
def _conv(node: Tensor, dy: Tensor, position: int) -> Tensor:
    (x, w), attrs = node.inputs, node.attrs
    if position == 1:
        return _filter_gradient(node, dy)
    filters = ir.transpose(w, [w.rank - 1, w.rank - 2, *range(w.rank - 2)])
    placement = attrs["strides"], attrs["dilations"], attrs["before"]
    return conv_transposed(dy, filters, *placement, x.shape[1:-1], attrs["groups"])


def _filter_gradient(node: Tensor, dy: Tensor) -> Tensor:
    w, groups = node.inputs[1], node.attrs["groups"]
    *kernel, depth, filters = map(ir.static_dim, w.shape)
    rows, taps, windows = dims.product(dy.shape[:-1]), dims.product(kernel), windows_of(node, kernel, 0)
    if groups == 1:
        return ir.reshape(_swapped(ir.reshape(windows, (rows, taps * depth))) @ _as_matrix(dy), w.shape)
    if depth == 1 and filters == groups:
        spread = ir.reshape(dy, (*dy.shape[:-1], *[1] * len(kernel), filters))
        return ir.reshape(ir.reduce("add", windows * spread, range(dy.rank - 1)), w.shape)
    columns = ir.transpose(ir.reshape(windows, (rows, taps, groups, depth)), [2, 1, 3, 0])
    grouped = ir.move_axis(ir.reshape(dy, (rows, groups, filters // groups)), 1, 0)
    return ir.reshape(ir.move_axis(ir.reshape(columns, (groups, taps * depth, rows)) @ grouped, 0, 1), w.shape)
