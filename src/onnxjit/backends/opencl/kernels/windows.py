"""Convolution and pooling, channels-last."""

from onnxjit.backends.gpu.accesses import tapped
from onnxjit.backends.gpu.interface import Launch
from onnxjit.backends.opencl.kernels.products import Operand, Product, multiply
from onnxjit.backends.opencl.limits import Limits
from onnxjit.backends.opencl.render import apply, render
from onnxjit.backends.opencl.writer import Writer
from onnxjit.ir import Shape, dims, dtypes
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Apply, Scalar

FEW_FILTERS = 4  # in a group: no more would leave most of a tile empty
SHORT_DEPTH = 256  # terms that one work-item may add alone


def window(limits: Limits, kernel: Kernel) -> list[Launch]:
    (x,), combiner, w = kernel.operands, kernel.attrs["combiner"], Writer(limits)
    identity = dtypes.identity(combiner, x.dtype)
    with w.items(kernel.output.shape) as index:
        total = w.variable(x.dtype, identity)
        with w.nest(kernel.attrs["kernel"]) as tap:
            value = render(w, tapped(x, kernel.attrs, index[:-1], tap, index[-1], identity))
            w.line(f"{total} = {apply(w, combiner, x.dtype, total, value)};")
        render(w, kernel.output.at(*index), total)
    return [w.launch()]


def conv(limits: Limits, kernel: Kernel) -> list[Launch]:
    """For each group, a product of its windows and its filters. The windows are never written out."""
    (x, weights), output, groups = kernel.operands, kernel.output, kernel.attrs["groups"]
    depth, filters, pixels = weights.shape[:-1], dims.estimate(weights.shape[-1]) // groups, output.shape[:-1]

    def image(group: Shape, pixel: Shape, k: Shape) -> Scalar:
        return tapped(x, kernel.attrs, pixel, k[:-1], group[0] * depth[-1] + k[-1], 0)

    def weight(group: Shape, column: Shape, k: Shape) -> Scalar:
        return weights.at(*k, group[0] * filters + column[0])

    def index(group: Shape, pixel: Shape, column: Shape) -> Shape:
        return (*pixel, group[0] * filters + column[0])

    if filters > FEW_FILTERS or dims.estimate(dims.product(depth)) > SHORT_DEPTH:
        operands = Operand(pixels, image, runs_along_depth=True), Operand((filters,), weight, runs_along_depth=False)
        return multiply(limits, Product(x.dtype, (groups,), depth, *operands, index), output)
    w = Writer(limits)
    with w.items((*pixels, groups, filters)) as at:
        pixel, group, column, total = at[:-2], at[-2:-1], at[-1:], w.variable(x.dtype, "0")
        with w.nest(depth) as k:
            term = render(w, Apply(x.dtype, "mul", (image(group, pixel, k), weight(group, column, k))))
            w.line(f"{total} = {apply(w, 'add', x.dtype, total, term)};")
        render(w, output.at(*index(group, pixel, column)), total)
    return [w.launch()]
