"""Normalisation layers. Statistics are kept in at least float32, whatever `stash_type` allows."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.ir import Tensor, dims, dtypes, limits
from onnxjit.ops.registry import operator

_STASH_TYPES = {1: dtypes.F32, 10: dtypes.F16, 11: dtypes.F64, 16: dtypes.BF16}  # by ONNX's numbers


def _channels(x: Tensor) -> ir.Dim:
    ir.require(x.rank > 1, "expected batch and channel axes, got rank {}", x.rank)
    return x.shape[1]


def _per_channel(values: Tensor, x: Tensor, what: str) -> Tensor:
    return ir.along(ir.cast(ir.conform(values, [_channels(x)], what), x.dtype), 1, x.rank)


def _channel_affine(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return x * _per_channel(scale, x, "the scale") + _per_channel(bias, x, "the bias")


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = ir.mean(x, axes)
    return mean, ir.mean((x - mean) ** 2, axes)


def inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return 1 / ir.apply("sqrt", variance + epsilon)


def _trailing_axes(x: Tensor, axis: int) -> range:
    return range(ir.axis_of(axis, x.rank), x.rank)


def _batch_affine(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    """One product and one sum for each element, which a preceding convolution can absorb."""
    factor = _per_channel(scale, x, "the scale") / ir.apply("sqrt", _per_channel(variance, x, "the variance") + epsilon)
    return x * factor + (_per_channel(bias, x, "the bias") - _per_channel(mean, x, "the mean") * factor)


def _batch_moments(x: Tensor) -> list[Tensor]:
    return [ir.reshape(moment, [_channels(x)]) for moment in moments(x, [0, *range(2, x.rank)])]


@operator("BatchNormalization", widen=False)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor | tuple[Tensor, ...]:
    """Standardise each channel by the given statistics. Training uses the batch's own, and updates the given."""
    wide = ir.widen(x[:, None] if x.rank == 1 else x)
    used = _batch_moments(wide) if training_mode else [mean, variance]
    y = ir.store_as(ir.reshape(_batch_affine(wide, scale, bias, used[0], used[1], epsilon), x.shape), x.dtype)
    if not training_mode:
        return y

    def updated(old: Tensor, new: Tensor) -> Tensor:
        kept = ir.cast(ir.conform(old, new.shape, "a running statistic"), new.dtype)
        return ir.store_as(kept * momentum + new * (1 - momentum), old.dtype)

    return y, updated(mean, used[0]), updated(variance, used[1])


@operator("BatchNormalization", until=13)
def batch_normalization_7(
    x: Tensor,
    *parameters: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    output_count: int = 1,
) -> tuple[Tensor, ...]:
    """Further outputs ask for training. Without `spatial`, each element of a sample is a channel."""
    shape = x.shape
    if not spatial:
        x = ir.reshape(x, (shape[0], dims.product(shape[1:])))
    flat = [ir.reshape(values, [values.size]) for values in parameters]
    result = batch_normalization(x, *flat, epsilon=epsilon, momentum=momentum, training_mode=output_count > 1)
    if isinstance(result, Tensor):
        return (ir.reshape(result, shape),)
    mean, variance = _batch_moments(x)
    statistics = *result[1:], mean, inverse_deviation(variance, epsilon)  # which is what onnxruntime saves
    return ir.reshape(result[0], shape), *(ir.reshape(values, parameters[0].shape) for values in statistics)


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
    unit = ir.normalize(_grouped(x, num_groups), [-1], epsilon)
    # An open channel count is spelled as a multiple of the groups, so that the two steps fuse.
    unit = ir.reshape(unit, (x.shape[0], x.shape[1] // num_groups * num_groups, *x.shape[2:]))
    return ir.reshape(_channel_affine(unit, scale, bias), x.shape)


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
    mean, variance = moments(wide, axes)
    stash = _STASH_TYPES.get(stash_type, dtypes.F32)
    return y, ir.store_as(mean, stash), ir.store_as(inverse_deviation(variance, epsilon), stash)


@operator("RMSNormalization", widen=False)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Divide by the root mean square over the axes from `axis` on. The result has the scale's type."""
    unit = ir.normalize(ir.widen(x), _trailing_axes(x, axis), epsilon, centre=False)
    factor = ir.broadcast_to(ir.widen(scale), x.shape)
    return ir.store_as(ir.cast(unit, factor.dtype) * factor, scale.dtype)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """Divide by the 1-norm or the 2-norm along `axis`. Where that is zero, so is the result."""
    ir.require(p in (1, 2), "p must be 1 or 2, got {}", p)
    norm = ir.reduce("add", abs(x), [axis]) if p == 1 else ir.apply("sqrt", ir.reduce("add", x * x, [axis]))
    return ir.where(ir.equal(norm, 0), 0, x / norm)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    """(x - mean) / (deviation + epsilon) over `axes`, or over all of them if the list is empty."""
    mean, variance = moments(x, axes or range(x.rank))
    return (x - mean) / (ir.apply("sqrt", variance) + epsilon)


@operator("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """Divide by (bias + alpha * the mean square of `size` neighbouring channels) ** beta."""
    ir.require(size > 0, "size must be positive, got {}", size)
    limits.check_count(size, "channels in its window", limits.MAX_NEIGHBOURS)
    channels, others = _channels(x), [0] * (x.rank - 2)
    padded = ir.pad(x, [0, (size - 1) // 2, *others], [0, size // 2, *others])
    squares = sum((ir.narrow(padded, 1, start, channels) ** 2 for start in range(size)), ir.constant(0, x.dtype))
    base = bias + alpha / size * squares
    if beta == 0.75:  # the usual value, for which two roots are much cheaper than a power
        return x / ir.apply("sqrt", base * ir.apply("sqrt", base))
    return x / base**beta
