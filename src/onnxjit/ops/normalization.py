"""Normalisation layers. Statistics are kept in at least float32, whatever `stash_type` allows."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.ir import Tensor, dims, dtypes
from onnxjit.ops.registry import operator


def _channels(x: Tensor) -> ir.Dim:
    ir.require(x.rank > 1, "expected batch and channel axes, got rank {}", x.rank)
    return x.shape[1]


def _per_channel(values: Tensor, x: Tensor, what: str) -> Tensor:
    return ir.along(ir.cast(ir.conform(values, [_channels(x)], what), x.dtype), 1, x.rank)


def _channel_affine(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return x * _per_channel(scale, x, "the scale") + _per_channel(bias, x, "the bias")


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = ir.mean(x, axes)
    return mean, ir.mean((x - mean) ** 2, axes)


def _trailing_axes(x: Tensor, axis: int) -> range:
    return range(ir.axis_of(axis, x.rank), x.rank)


@operator("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """Standardise each channel of each sample."""
    return _channel_affine(ir.normalize(x, range(2, x.rank), epsilon), scale, bias)


def _grouped(x: Tensor, groups: int) -> Tensor:
    channels = _channels(x)
    ir.require(groups > 0 and dims.equal(channels % groups, 0), "{} channels cannot form {} groups", channels, groups)
    return ir.reshape(x, (x.shape[0], groups, channels // groups * dims.product(x.shape[2:])))


@operator("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Standardise each group of channels of each sample, then scale and shift each channel."""
    return _channel_affine(ir.reshape(ir.normalize(_grouped(x, num_groups), [-1], epsilon), x.shape), scale, bias)


@operator("GroupNormalization", until=20)
def group_normalization_18(x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5) -> Tensor:
    """The scale and the bias have one element for each group."""

    def repeated(values: Tensor, what: str) -> Tensor:
        column = ir.conform(values, [num_groups], what)[:, None]
        table = ir.broadcast_to(column, (num_groups, _channels(x) // num_groups))
        return ir.reshape(table, [table.size])

    scale, bias = repeated(scale, "the scale"), repeated(bias, "the bias")
    return group_normalization(x, scale, bias, num_groups=num_groups, epsilon=epsilon)


@operator("LayerNormalization", widen=False)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int = 1,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Standardise over the axes from `axis` on. Further outputs are the mean and the inverse deviation."""
    wide, axes = ir.widen(x), _trailing_axes(x, axis)
    y = ir.normalize(wide, axes, epsilon) * ir.broadcast_to(ir.widen(scale), x.shape)
    y = ir.store_as(y if bias is None else y + ir.broadcast_to(ir.widen(bias), x.shape), x.dtype)
    if output_count == 1:
        return y
    mean, variance = _moments(wide, axes)
    stash = {11: dtypes.F64, 16: dtypes.BF16}.get(stash_type, dtypes.F32)
    return y, ir.store_as(mean, stash), ir.store_as(1 / ir.apply("sqrt", variance + epsilon), stash)
