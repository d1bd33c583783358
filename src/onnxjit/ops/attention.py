"""Attention and rotary position embeddings."""

import math

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Shape, Tensor, dims, dtypes
from onnxjit.ops.registry import operator


def split_heads(x: Tensor, heads: int | None, attribute: str) -> Tensor:
    """[batch, heads, length, size], from that or from [batch, length, heads * size]."""
    if x.rank == 4:
        return x
    if x.rank != 3 or heads is None or heads < 1:
        raise InvalidArgument(f"expected rank 4, or rank 3 with a positive {attribute}, got {x} and {heads}")
    ir.require(dims.equal(x.shape[2] % heads, 0), "{} features cannot form {} heads", x.shape[2], heads)
    return ir.move_axis(ir.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def join_heads(y: Tensor, rank: int) -> Tensor:
    batch, heads, length, size = y.shape
    return y if rank == 4 else ir.reshape(ir.move_axis(y, 1, 2), (batch, length, heads * size))


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    """Keys or values for every query head. Neighbouring heads share them."""
    batch, have, *rest = x.shape
    ir.require(have != 0 and heads % have == 0, "{} query heads cannot share {} key heads", heads, have)
    return ir.reshape(ir.broadcast_to(x[:, :, None], (batch, have, heads // have, *rest)), (batch, heads, *rest))


def scaled_products(queries: Tensor, keys: Tensor, scale: float | None) -> Tensor:
    """Of each query with each key. Both are [batch, heads, length, size], and the default scale is 1 / sqrt(size)."""
    batch, heads, size = queries.shape[0], ir.static_dim(queries.shape[1]), ir.static_dim(queries.shape[3])
    queries = ir.conform(ir.widen(queries), (batch, heads, queries.shape[2], size), "Q")
    keys = ir.conform(keys, (batch, ir.static_dim(keys.shape[1]), keys.shape[2], size), "K")
    products = queries @ ir.move_axis(_repeat_heads(ir.cast(keys, queries.dtype), heads), 2, 3)
    return products * (max(size, 1) ** -0.5 if scale is None else scale)


def soft_capped(scores: Tensor, softcap: float) -> Tensor:
    return softcap * ir.apply("tanh", scores / softcap) if softcap > 0 else scores


def mixed(weights: Tensor, values: Tensor) -> Tensor:
    """Each query's weighted sum of the values."""
    batch, heads, _, keys = weights.shape
    values = ir.conform(values, (batch, ir.static_dim(values.shape[1]), keys, values.shape[3]), "V")
    return weights @ _repeat_heads(ir.cast(values, weights.dtype), ir.static_dim(heads))


def with_past(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else ir.concat([past, x], 2)


def _mask_bias(mask: Tensor, shape: Shape, dtype: ir.DType) -> Tensor:
    """What a mask adds to scores of this shape. Keys past its end are hidden."""
    bias = ir.where(mask, ir.constant(0, dtype), -math.inf) if mask.dtype == dtypes.BOOL else ir.cast(mask, dtype)
    if not bias.rank:
        return bias
    missing = shape[-1] - bias.shape[-1]
    if not ir.assume(dims.equal(missing, 0)):
        ir.require(dims.at_most(0, missing), "attn_mask covers {} keys, but there are {}", bias.shape[-1], shape[-1])
        bias = ir.pad(bias, [0] * bias.rank, [*[0] * (bias.rank - 1), missing], -math.inf)
    ir.broadcast_to(bias, shape)  # only to check: the bias stays small
    return ir.narrow(bias, -1, 0, shape[-1])


def _visible(shape: Shape, past: Dim, lengths: Tensor | None, behind: int, ahead: int) -> Tensor:
    """Which keys each query may see by position alone. A negative `behind` or `ahead` sets no limit."""
    _, _, query, key = ir.coordinates(shape)
    visible, position = ir.constant(True), query + past
    if lengths is not None:
        lengths = ir.along(ir.conform(lengths, shape[:1], "nonpad_kv_seqlen"), 0, 4)
        visible, position = key < lengths, query + lengths - shape[2]
    if behind >= 0:
        visible = visible & (position - key <= behind)
    return visible & (key - position <= ahead) if ahead >= 0 else visible


@operator("Attention", widen=False)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Scaled dot-product attention: the result, all keys, all values, and one stage of the scores.

    The softmax runs in at least float32, whatever `softmax_precision` allows. A query that sees no key gives zeros.
    """
    ir.require((past_key is None) == (past_value is None), "past_key and past_value must come together")
    ir.require(past_key is None or nonpad_kv_seqlen is None, "nonpad_kv_seqlen cannot be used with past_key")
    ir.require(min(left_window_size, right_window_size) >= -1, "a window size must be -1 or more")
    ir.require(0 <= qk_matmul_output_mode <= 3, "qk_matmul_output_mode must be 0 to 3, got {}", qk_matmul_output_mode)
    queries = split_heads(q, q_num_heads, "q_num_heads")
    keys = with_past(past_key, split_heads(k, kv_num_heads, "kv_num_heads"))
    values = with_past(past_value, split_heads(v, kv_num_heads, "kv_num_heads"))
    scaled = scaled_products(queries, keys, scale)
    capped = soft_capped(scaled, softcap)
    past, ahead = 0 if past_key is None else past_key.shape[2], 0 if is_causal else right_window_size
    bias = ir.constant(0, capped.dtype) if attn_mask is None else _mask_bias(attn_mask, capped.shape, capped.dtype)
    bias = ir.where(_visible(capped.shape, past, nonpad_kv_seqlen, left_window_size, ahead), bias, -math.inf)
    scores = capped + bias
    weights = ir.softmax(scores, -1)
    y = mixed(weights, ir.conform(values, (*keys.shape[:3], values.shape[3]), "V"))
    if bias.rank and (attn_mask is not None or nonpad_kv_seqlen is not None or left_window_size >= 0):
        # Decided on the bias and applied last, so that the two products and the softmax remain one kernel.
        blind = ir.equal(ir.reduce("max", bias, [-1]), -math.inf)
        y, weights = ir.where(blind, 0, y), ir.where(blind, 0, weights)
    stage = (scaled, capped, scores, weights)[qk_matmul_output_mode]
    return ir.store_as(join_heads(y, q.rank), q.dtype), keys, values, ir.store_as(stage, q.dtype)


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """Rotate pairs of each head's leading features by the angles of the token's position."""
    heads = split_heads(x, num_heads, "num_heads")
    (batch, _, length, _), size = heads.shape, ir.static_dim(heads.shape[3])
    turned = rotary_embedding_dim or size
    ir.require(turned % 2 == 0 and 0 < turned <= size, "cannot rotate {} of {} features in pairs", turned, size)
    paired = (turned // 2, 2) if interleaved else (2, turned // 2)

    def angles(cache: Tensor, what: str) -> Tensor:
        table = cache if position_ids is None else ir.take(cache, position_ids, 0)
        table = ir.broadcast_to(ir.conform(table, (*table.shape[:-1], turned // 2), what), (batch, length, turned // 2))
        return table[:, None, :, :, None] if interleaved else table[:, None, :, None, :]

    pairs = ir.reshape(ir.narrow(heads, 3, 0, turned), (*heads.shape[:3], *paired))
    partners = pairs[..., ::-1] if interleaved else pairs[..., ::-1, :]
    signs = ir.along(ir.constant([-1, 1], x.dtype), -1 if interleaved else -2, pairs.rank)
    rotated = pairs * angles(cos_cache, "cos_cache") + partners * (signs * angles(sin_cache, "sin_cache"))
    parts = [ir.reshape(rotated, (*heads.shape[:3], turned)), ir.narrow(heads, 3, turned, size - turned)]
    return join_heads(ir.concat(parts, 3), x.rank)
