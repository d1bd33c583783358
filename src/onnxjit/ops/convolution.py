"""Convolutions."""

import itertools

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Tensor, dims, dtypes
from onnxjit.ir.transposed import conv_transposed
from onnxjit.ops.arguments import check_option
from onnxjit.ops.registry import operator
from onnxjit.ops.sliding import Ints, Window, channels_first, channels_last, is_same, per_axis, spatial_shape


def _filter_window(x: Tensor, w: Tensor, kernel_shape: Ints, strides: Ints, dilations: Ints, pads: Ints) -> Window:
    ir.require(x.rank == w.rank, "the input and the filter must have one rank, got {} and {}", x.rank, w.rank)
    kernel = [ir.static_dim(taps) for taps in spatial_shape(w)]
    if kernel_shape and list(kernel_shape) != kernel:
        raise InvalidArgument(f"kernel_shape is {list(kernel_shape)}, but the filter's is {kernel}")
    return Window.of(len(kernel), kernel, strides, dilations, pads)


def _static(w: Tensor) -> Tensor:
    return ir.conform(w, [ir.static_dim(extent) for extent in w.shape], "the filter")


def _biased(y: Tensor, b: Tensor | None) -> Tensor:
    """A channels-last result plus its bias, in ONNX's layout."""
    return channels_first(y if b is None else y + ir.conform(b, y.shape[-1:], "the bias"))


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Correlate x [N, C, *image] with the filters w [M, C / group, *kernel]."""
    window = _filter_window(x, w, kernel_shape, strides, dilations, pads).auto_padded(x.shape[2:], auto_pad)
    filters = ir.transpose(_static(w), [*range(2, w.rank), 1, 0])
    return _biased(ir.conv(channels_last(x), filters, *window.placement, group), b)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """The transpose of `conv`, for x [N, C, *image] and w [C, M / group, *kernel]."""
    window, image = _filter_window(x, w, kernel_shape, strides, dilations, pads), x.shape[2:]
    extra = per_axis("output_padding", output_padding, len(image), 0)
    whole = [n + more for n, more in zip(window.reach(image), extra, strict=True)]
    sizes: list[Dim]
    if is_same(auto_pad) or output_shape:
        sizes = [dims.minimum(n * step, most) for n, step, most in zip(image, window.strides, whole, strict=True)]
        if output_shape:  # some exporters include batch and channels
            given = output_shape[2:] if len(output_shape) == x.rank else output_shape
            sizes = list(per_axis("output_shape", given, len(image), 0))
        window = window.sharing([dims.maximum(n - size, 0) for n, size in zip(whole, sizes, strict=True)], auto_pad)
    else:
        window = window.auto_padded(image, auto_pad)
        sizes = [n + more for n, more in zip(window.image(image), extra, strict=True)]
    for size in sizes:
        ir.require(dims.less(0, size), "the padding leaves an output of size {}", size)
    placement = window.strides, window.dilations, window.before
    return _biased(conv_transposed(channels_last(x), _static(w), *placement, sizes, group), b)


@operator("Col2Im")
def col2im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Add the blocks in x [N, (C, *block), positions] to their places in an image [N, C, *image]."""
    image, block = ir.as_dims(image_shape), ir.static_value(block_shape).ravel().tolist()
    ir.require(len(block) == len(image), "image_shape has {} axes, but block_shape has {}", len(image), len(block))
    ir.require(x.rank == 3, "expected an input of rank 3, got {}", x.rank)
    window = Window.of(len(image), block, strides, dilations, pads)
    positions, channels = window.positions(image), x.shape[1] // dims.product(window.kernel)
    for count in positions:
        ir.require(dims.less(0, count), "a block does not fit the padded image")
    x = ir.conform(x, (x.shape[0], channels * dims.product(block), dims.product(positions)), "the input")
    # Each pixel collects from the blocks that cover it, which needs no scatter.
    grid, rank = ir.coordinates((x.shape[0], channels, *image, *block)), 2 + len(image)
    row, column, covered = grid[1], ir.constant(0, dtypes.I64), ir.constant(True)
    for axis, (pixel, index, count) in enumerate(zip(grid[2:rank], grid[rank:], positions, strict=True)):
        start = pixel + window.before[axis] - index * window.dilations[axis]
        position = ir.clamp(start // window.strides[axis], 0, count - 1)
        covered = covered & ir.equal(window.tap(axis, position, index), pixel)
        row, column = row * block[axis] + index, column * count + position
    values = ir.where(covered, ir.gather(x, [grid[0], row, column]), 0)
    return ir.reduce("max" if x.dtype == dtypes.BOOL else "add", values, range(rank, len(grid)), keepdims=False)


def _interpolated(x: Tensor, batch: Tensor, points: list[Tensor], channel: Tensor) -> Tensor:
    """A channels-last `x` at fractional positions: linear between pixels, with zeros around the image."""
    neighbours = []
    for point, extent in zip(points, x.shape[1:-1], strict=True):
        floor = ir.apply("floor", point)
        low, fraction = ir.cast(floor, dtypes.I64), point - floor
        pair = (low, 1 - fraction), (low + 1, fraction)
        neighbours.append([(ir.clamp(at, 0, extent - 1), (at >= 0) & (at < extent), share) for at, share in pair])
    total = ir.constant(0, x.dtype)
    for corner in itertools.product(*neighbours):
        weight, inside = ir.constant(1, x.dtype), ir.constant(True)
        for _, exists, share in corner:
            weight, inside = weight * share, inside & exists
        total = total + ir.where(inside, weight * ir.gather(x, [batch, *(at for at, _, _ in corner), channel]), 0)
    return total


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """A convolution whose every tap is displaced by `offset` and weighted by `mask`."""
    window, w = _filter_window(x, w, kernel_shape, strides, dilations, pads), _static(w)
    batch, channels, rank, taps = x.shape[0], w.shape[1] * group, x.rank - 2, dims.product(window.kernel)
    divides = offset_group > 0 and channels % offset_group == 0
    ir.require(divides, "{} channels cannot form {} offset groups", channels, offset_group)
    x, positions = ir.conform(x, (batch, channels, *x.shape[2:]), "X"), window.positions(x.shape[2:])
    shape = (batch, *positions, *window.kernel, offset_group, channels // offset_group)

    def per_tap(values: Tensor, count: int, what: str) -> Tensor:
        """[count, N, *positions, *kernel, offset_group, 1]."""
        values = ir.conform(values, (batch, offset_group * taps * count, *positions), what)
        values = ir.reshape(values, (batch, offset_group, taps, count, dims.product(positions)))
        return ir.reshape(ir.transpose(values, [3, 0, 4, 2, 1]), (count, *shape[:-1], 1))

    grid, shifts = ir.coordinates(shape), per_tap(offset, rank, "offset")
    points = [ir.cast(window.tap(i, grid[1 + i], grid[1 + rank + i]), x.dtype) + shifts[i] for i in range(rank)]
    samples = _interpolated(channels_last(x), grid[0], points, grid[-2] * shape[-1] + grid[-1])
    if mask is not None:
        samples = samples * per_tap(mask, 1, "mask")[0]
    # With each position's taps in a row of their own, one filter row finishes the job.
    rows = ir.reshape(samples, (batch * dims.product(positions), taps, channels))
    filters = ir.transpose(ir.reshape(w, (*w.shape[:2], taps)), [2, 1, 0])
    return _biased(ir.reshape(ir.conv(rows, filters, [1], [1], [0], [0], group), (batch, *positions, w.shape[0])), b)


@operator("CausalConvWithState")
def causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past_state: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    """A depthwise convolution of x [N, C, length] over earlier samples, and the history for the next call."""
    check_option("activation", activation, ("none", "silu", "swish"))
    ir.require(x.rank == 3, "expected an input of rank 3, got {}", x.rank)
    window, (batch, channels, length) = _filter_window(x, weight, None, None, [dilation], None), x.shape
    weight, history = ir.conform(weight, (channels, 1, *window.kernel), "the filter"), window.spans[0] - 1
    if past_state is None:
        samples = ir.pad(x, [0, 0, history], [0, 0, 0])
    else:
        samples = ir.concat([ir.conform(past_state, (batch, channels, history), "past_state"), x], 2)
    # Shifted products, unlike `ir.conv`, allow a length of 0.
    y = ir.constant(0, x.dtype) if bias is None else ir.conform(bias, [channels], "the bias")[:, None]
    for tap in range(window.kernel[0]):
        y = y + ir.narrow(samples, 2, tap * dilation, length) * weight[..., tap]
    return y if activation == "none" else y * ir.apply("logistic", y), ir.narrow(samples, 2, length, history)
