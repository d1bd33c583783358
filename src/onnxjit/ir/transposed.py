"""Transposed convolution, which serves ConvTranspose and the gradient of a convolution's input."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.ir import Dim, Tensor, dims


def _pad_axis(x: Tensor, axis: int, amount: Dim) -> Tensor:
    return ir.pad(x, [0] * x.rank, [amount if other == axis else 0 for other in range(x.rank)])


def _split_phases(w: Tensor, axis: int, stride: int, dilation: int) -> Tensor:
    """One axis of a kernel as [taps, stride]: the reversed filter for each remainder of the output's position."""
    head, count, tail = w.shape[:axis], w.shape[axis], w.shape[axis + 1 :]
    spread = _pad_axis(ir.reshape(w, (*head, count, 1, *tail)), axis + 1, dilation - 1)
    taps = dims.ceil_div((count - 1) * dilation + 1, stride)
    whole = _pad_axis(ir.reshape(spread, (*head, count * dilation, *tail)), axis, taps * stride - count * dilation)
    return ir.reshape(whole, (*head, taps, stride, *tail))[(*[slice(None)] * axis, slice(None, None, -1))]


def _phase_filters(w: Tensor, strides: Sequence[int], spacings: Sequence[int], group: int) -> Tensor:
    """w [C, M / group, *kernel] as filters [*taps, C / group, (group, *strides, M / group)]."""
    rank, channels = len(strides), w.shape[0]
    ir.require(group > 0 and channels % group == 0, "{} channels cannot form {} groups", channels, group)
    w = ir.reshape(w, (group, channels // group, *w.shape[1:]))
    for axis in reversed(range(rank)):
        w = _split_phases(w, 3 + axis, strides[axis], spacings[axis])
    w = ir.transpose(w, [*range(3, w.rank, 2), 1, 0, *range(4, w.rank, 2), 2])
    return ir.reshape(w, (*w.shape[: rank + 1], dims.product(w.shape[rank + 1 :])))


def _interleave_phases(y: Tensor, strides: Sequence[int], group: int) -> Tensor:
    """Depth to space: [N, *positions, (group, *strides, M / group)] as [N, *(positions, strides), M]."""
    rank, (batch, *positions, depth) = len(strides), y.shape
    channels = depth // dims.product(strides)
    y = ir.reshape(y, (batch, *positions, group, *strides, channels // group))
    pairs = [at for axis in range(1, rank + 1) for at in (axis, rank + 1 + axis)]
    y = ir.transpose(y, [0, *pairs, rank + 1, y.rank - 1])
    return ir.reshape(y, (batch, *(n * step for n, step in zip(positions, strides, strict=True)), channels))


def conv_transposed(
    x: Tensor,
    w: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    cropped: Sequence[Dim],
    sizes: Sequence[Dim],
    group: int,
) -> Tensor:
    """A channels-last transposed convolution, as a stride-1 one that computes every phase of the output.

    w is [C, M / group, *kernel]. The result has these spatial `sizes`, and starts after the `cropped` positions.
    """
    gaps = [gap if step == 1 else 1 for step, gap in zip(strides, dilations, strict=True)]
    filters = _phase_filters(
        w, strides, [dilation // gap for dilation, gap in zip(dilations, gaps, strict=True)], group
    )
    before, after, starts = [], [], []
    for axis, (step, start, size) in enumerate(zip(strides, cropped, sizes, strict=True)):
        # Pad only as far as the part of the output that is kept needs.
        overhang = (filters.shape[axis] - 1) * gaps[axis]
        before.append(dims.maximum(overhang - start // step, 0))
        after.append(dims.maximum(dims.ceil_div(start + size, step) - x.shape[1 + axis], 0))
        starts.append(start - (overhang - before[-1]) * step)
    y = _interleave_phases(ir.conv(x, filters, [1] * len(gaps), gaps, before, after, group), strides, group)
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), 1):
        y = ir.narrow(y, axis, start, size)
    return y
