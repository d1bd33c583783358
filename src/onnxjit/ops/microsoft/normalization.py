"""Normalisation fused with the sums and embeddings before it."""

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, dtypes
from onnxjit.ops import sliding
from onnxjit.ops.activations import swish
from onnxjit.ops.microsoft.domain import biased, on_image, operator
from onnxjit.ops.normalization import group_normalization, inverse_deviation, moments, rms_normalization
from onnxjit.ops.quantization import dequantize_linear

Outputs = tuple[Tensor, ...]


def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float, centre: bool = True) -> Tensor:
    return biased(ir.normalize(x, [-1], epsilon, centre) * ir.conform(ir.widen(gamma), x.shape[-1:], "gamma"), beta)


def _skip_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, beta: Tensor | None, bias: Tensor | None, epsilon: float, centre: bool
) -> Outputs:
    """The result, the mean, the inverse deviation and the sum that was normalised."""
    total = biased(ir.widen(x), bias) + ir.broadcast_to(ir.widen(skip), x.shape)
    mean, variance = moments(total, [-1])
    if not centre:
        mean, variance = ir.full(mean.shape, 0, mean.dtype), ir.mean(total * total, [-1])
    y = _layer_norm(total, gamma, beta, epsilon, centre)
    statistics = (ir.cast(value, dtypes.F32) for value in (mean, inverse_deviation(variance, epsilon)))
    return ir.store_as(y, x.dtype), *statistics, ir.store_as(total, x.dtype)


@operator("SkipLayerNormalization", widen=False)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> Outputs:
    return _skip_norm(x, skip, gamma, beta, bias, epsilon, centre=True)


@operator("SkipSimplifiedLayerNormalization", widen=False)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> Outputs:
    return _skip_norm(x, skip, gamma, None, bias, epsilon, centre=False)


@operator("SimplifiedLayerNormalization", domain="", widen=False)  # onnxruntime adds it to the default domain
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Outputs:
    """RMSNormalization, and the inverse of the root mean square."""
    squares = ir.mean(ir.widen(x) ** 2, range(ir.axis_of(axis, x.rank), x.rank))
    inverse = ir.cast(inverse_deviation(squares, epsilon), dtypes.F64 if stash_type == 11 else dtypes.F32)
    return rms_normalization(x, scale, axis=axis, epsilon=epsilon), inverse


@operator("EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> Outputs:
    """The normalised sum of the embeddings, the number of tokens that `mask` keeps in each row, and the sum."""
    ir.require(input_ids.rank == 2, "input_ids must have rank 2, got {}", input_ids.rank)
    ir.require((segment_ids is None) == (segment_embedding is None), "segment_ids and its table must come together")
    batch, length = input_ids.shape

    def embedded(table: Tensor, ids: Tensor) -> Tensor:
        table = ir.conform(table, (table.shape[0], gamma.size), "an embedding table")
        return ir.take(table, ir.broadcast_to(ids, input_ids.shape), 0)

    positions = ir.iota(length) if position_ids is None else position_ids
    total = embedded(word_embedding, input_ids) + embedded(position_embedding, positions)
    if segment_ids is not None and segment_embedding is not None:
        total = total + embedded(segment_embedding, segment_ids)
    counts = ir.full([batch], 0, dtypes.I32)
    if mask is not None:
        kept = ir.equal(ir.conform(mask, input_ids.shape, "mask"), 1)
        counts = ir.reduce("add", ir.cast(kept, dtypes.I32), [1], keepdims=False)
    return _layer_norm(total, gamma, beta, epsilon), counts, total


@operator("QEmbedLayerNormalization")
def qembed_layer_normalization(
    input_ids: Tensor, segment_ids: Tensor | None, *rest: Tensor | None, epsilon: float = 1e-12
) -> Outputs:
    """`rest` is three quantised tables, gamma and beta; the mask; their five scales; their five zero points."""
    ir.require(len(rest) == 16, "expected 18 inputs, got {}", len(rest) + 2)
    word, position, segment, gamma, beta = (
        None if codes is None or scale is None else dequantize_linear(codes, scale, zero_point)
        for codes, scale, zero_point in zip(rest[:5], rest[6:11], rest[11:], strict=True)
    )
    if word is None or position is None or gamma is None or beta is None:
        raise InvalidArgument("only the segments and the mask may be left out")
    tables = word, position, segment, gamma, beta
    return embed_layer_normalization(input_ids, segment_ids, *tables, rest[5], epsilon=epsilon)[:2]


@operator("GroupNorm")
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    """GroupNormalization and, if `activation` is 1, Swish."""
    ir.require(activation in (0, 1), "activation must be 0 or 1, got {}", activation)
    y = on_image(lambda v: group_normalization(v, gamma, beta, num_groups=groups, epsilon=epsilon), x, channels_last)
    return swish(y) if activation else y


@operator("SkipGroupNorm")
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Outputs:
    """GroupNorm of x + skip + bias, and that sum. A `skip` of [batch, channels] is added to every pixel."""
    if skip.rank == 2:
        skip = ir.reshape(skip, (skip.shape[0], *[1] * (x.rank - 2), skip.shape[1]))
    elif not channels_last:
        skip = sliding.channels_last(skip)
    image = x if channels_last else sliding.channels_last(x)
    total = biased(image, bias) + ir.broadcast_to(skip, image.shape)
    y = group_norm(total, gamma, beta, activation=activation, groups=groups, epsilon=epsilon)
    return (y, total) if channels_last else (sliding.channels_first(y), sliding.channels_first(total))
