"""Convolutions."""

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Tensor, dims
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


def _pad_axis(x: Tensor, axis: int, amount: Dim) -> Tensor:
    return ir.pad(x, [0] * x.rank, [amount if other == axis else 0 for other in range(x.rank)])


def _split_phases(w: Tensor, axis: int, stride: int, dilation: int) -> Tensor:
    """One axis of a kernel as [taps, stride]: the reversed filter for each remainder of the output's position."""
    head, count, tail = w.shape[:axis], w.shape[axis], w.shape[axis + 1 :]
    spread = _pad_axis(ir.reshape(w, (*head, count, 1, *tail)), axis + 1, dilation - 1)
    taps = dims.ceil_div((count - 1) * dilation + 1, stride)
    whole = _pad_axis(ir.reshape(spread, (*head, count * dilation, *tail)), axis, taps * stride - count * dilation)
    return ir.reshape(whole, (*head, taps, stride, *tail))[(*[slice(None)] * axis, slice(None, None, -1))]


def _phase_filters(w: Tensor, window: Window, gaps: list[int], group: int) -> Tensor:
    """w [C, M / group, *kernel] as filters [*taps, C / group, (group, *strides, M / group)]."""
    rank, channels = len(gaps), w.shape[0]
    ir.require(group > 0 and channels % group == 0, "{} channels cannot form {} groups", channels, group)
    w = ir.reshape(w, (group, channels // group, *w.shape[1:]))
    for axis in reversed(range(rank)):
        w = _split_phases(w, 3 + axis, window.strides[axis], window.dilations[axis] // gaps[axis])
    w = ir.transpose(w, [*range(3, w.rank, 2), 1, 0, *range(4, w.rank, 2), 2])
    return ir.reshape(w, (*w.shape[: rank + 1], dims.product(w.shape[rank + 1 :])))


def _interleave_phases(y: Tensor, strides: tuple[int, ...], group: int) -> Tensor:
    """Depth to space: [N, *positions, (group, *strides, M / group)] as [N, *(positions, strides), M]."""
    rank, (batch, *positions, depth) = len(strides), y.shape
    channels = depth // dims.product(strides)
    y = ir.reshape(y, (batch, *positions, group, *strides, channels // group))
    pairs = [at for axis in range(1, rank + 1) for at in (axis, rank + 1 + axis)]
    y = ir.transpose(y, [0, *pairs, rank + 1, y.rank - 1])
    return ir.reshape(y, (batch, *(n * step for n, step in zip(positions, strides, strict=True)), channels))


def _transposed(x: Tensor, w: Tensor, window: Window, sizes: list[Dim], group: int) -> Tensor:
    """A channels-last transposed convolution, as a stride-1 one that computes every phase of the output."""
    gaps = [gap if step == 1 else 1 for step, gap in zip(window.strides, window.dilations, strict=True)]
    filters = _phase_filters(w, window, gaps, group)
    before, after, starts = [], [], []
    for axis, (step, start, size) in enumerate(zip(window.strides, window.before, sizes, strict=True)):
        # Pad only as far as the part of the output that is kept needs.
        overhang = (filters.shape[axis] - 1) * gaps[axis]
        before.append(dims.maximum(overhang - start // step, 0))
        after.append(dims.maximum(dims.ceil_div(start + size, step) - x.shape[1 + axis], 0))
        starts.append(start - (overhang - before[-1]) * step)
    y = _interleave_phases(ir.conv(x, filters, [1] * len(gaps), gaps, before, after, group), window.strides, group)
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), 1):
        y = ir.narrow(y, axis, start, size)
    return y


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
    return _biased(_transposed(channels_last(x), _static(w), window, sizes, group), b)
