"""Attention as BERT and GPT-2 have it, and rotary embeddings."""

from collections.abc import Sequence
from typing import Any

from onnxjit import ir
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ir import Dim, Shape, Tensor, dims, dtypes
from onnxjit.ops.arguments import as_dim
from onnxjit.ops.attention import join_heads, mixed, rotary_embedding, scaled_products, split_heads, with_past
from onnxjit.ops.microsoft.domain import biased, operator
from onnxjit.ops.microsoft.integers import matmul_integer_to_float

_FILTER = -10000.0


def _kept(mask: Tensor, shape: Shape) -> Tensor:
    """Which keys a mask keeps, ready to broadcast to scores of this shape."""
    batch, _, queries, keys = shape
    if mask.rank == 2:
        return ir.broadcast_to(mask, (batch, keys))[:, None, None] > 0
    if mask.rank == 3:
        return ir.conform(mask, (batch, queries, keys), "the mask")[:, None] > 0
    if mask.rank != 1:
        raise Unsupported(f"a mask must have rank 1, 2 or 3, got {mask}")
    # Where each row's keys end. Where they start may follow, or else offsets that only packed kernels need.
    count, has_starts = mask.size, dims.equal(mask.size, 2 * batch)
    fits = has_starts + dims.equal(count, batch) + dims.equal(count, 3 * batch + 2)
    ir.require(dims.less(0, fits), "a mask for {} rows cannot have {} elements", batch, count)
    bounds, key = ir.cast(mask, dtypes.I64), ir.iota(keys)
    ends, starts = (ir.along(ir.narrow(bounds, 0, at, batch), 0, 4) for at in (0, has_starts * batch))
    return (key < ends) & (key >= starts * has_starts)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    attention_bias: Tensor | None,
    past: Dim | None,
    filter_value: float,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """The result and the scores. With `past`, the number of keys before the first query, attention is causal."""
    scores = scaled_products(q, k, scale or None)
    bias = ir.constant(0, scores.dtype)
    if mask is not None:
        bias = ir.where(_kept(mask, scores.shape), bias, filter_value)
    if past is not None:
        _, _, query, key = ir.coordinates(scores.shape)
        bias = ir.where(key <= query + past, bias, dtypes.limits(scores.dtype)[0])
    if attention_bias is not None:
        scores = scores + ir.broadcast_to(ir.widen(attention_bias), scores.shape)
    scores = scores + bias
    return join_heads(mixed(ir.softmax(scores, -1), v), 3), scores


def split_features(x: Tensor, sizes: Sequence[Dim]) -> list[Tensor]:
    ir.require(dims.equal(sum(sizes), x.shape[-1]), "expected {} features, got {}", sum(sizes), x.shape[-1])
    return [ir.narrow(x, -1, sum(sizes[:at]), size) for at, size in enumerate(sizes)]


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    dtype: ir.DType,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[Dim] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    """The result and, if keys and values have one size, all of both."""
    if do_rotary or past_present_share_buffer:
        raise Unsupported("do_rotary and past_present_share_buffer are not supported, as in onnxruntime on a CPU")
    ir.require(projected.rank == 3, "the input must have rank 3, got {}", projected.rank)
    ir.require(past is None or past.rank == 5, "past must have rank 5")
    sizes = qkv_hidden_sizes or [projected.shape[2] // 3] * 3
    ir.require(len(sizes) == 3, "qkv_hidden_sizes must have 3 elements, got {}", len(sizes))
    q, k, v = (split_heads(x, num_heads, "num_heads") for x in split_features(ir.store_as(projected, dtype), sizes))
    present = None
    if past is not None:
        present = ir.concat([past, ir.concat([k[None], v[None]], 0)], 3)
        k, v = present[0], present[1]
    elif sizes[1] == sizes[2]:
        present = ir.concat([k[None], v[None]], 0)
    before = k.shape[2] - q.shape[2] if unidirectional else None
    y = ir.store_as(_attend(q, k, v, mask, attention_bias, before, mask_filter_value, scale)[0], dtype)
    return (y,) if present is None else (y, present)


@operator("Attention", like=_self_attention, widen=False)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """Self-attention, with the one product that gives its queries, keys and values."""
    projected = biased(ir.widen(x) @ ir.widen(weights), bias)
    return _self_attention(projected, mask_index, past, attention_bias, x.dtype, **attributes)


@operator("QAttention", like=_self_attention, widen=False)
def qattention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    input_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    input_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """Attention whose first product is of 8-bit integers."""
    product = matmul_integer_to_float(x, weights, input_scale, weight_scale, input_zero_point, weight_zero_point, bias)
    return _self_attention(product, mask_index, past, None, bias.dtype, **attributes)


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, count: int) -> list[Tensor]:
    """Queries, keys and values as [batch, heads, length, size]. Those given in that form take no bias."""
    parts = [x for x in (query, key, value) if x is not None]
    ranks = [x.rank for x in parts]
    if ranks in ([5], [3, 5]):  # the last is [batch, length, heads, 3 or 2, size]
        packed = parts.pop()
        batch, length, _, _, size = packed.shape
        packed = ir.conform(packed, (batch, length, count, 3 - len(parts), size), "the packed input")
        parts += [ir.reshape(packed[:, :, :, at], (batch, length, count * size)) for at in range(3 - len(parts))]
    elif ranks not in ([3, 3, 3], [3, 4, 4]):
        raise InvalidArgument(f"query, key and value cannot have the ranks {ranks}")
    if bias is not None:
        biases = split_features(bias, [x.shape[-1] * (count if x.rank == 4 else 1) for x in parts])
        pairs = zip(parts, biases, strict=True)
        parts = [x if x.rank == 4 else ir.store_as(biased(ir.widen(x), b), x.dtype) for x, b in pairs]
    return [split_heads(x, count, "num_heads") for x in parts]


def _written(buffer: Tensor, new: Tensor, start: Dim) -> Tensor:
    end = start + new.shape[2]
    return ir.concat([ir.narrow(buffer, 2, 0, start), new, ir.narrow(buffer, 2, end, buffer.shape[2] - end)], 2)


def _from_beams(x: Tensor, indirection: Tensor, past: Dim) -> Tensor:
    """Each of the first `past` tokens comes from the beam that `indirection`, [batch, beams, tokens], names."""
    ir.require(indirection.rank == 3, "cache_indirection must have rank 3, got {}", indirection.rank)
    row, head, token, feature = ir.coordinates(x.shape)
    beams = ir.reshape(ir.narrow(ir.cast(indirection, dtypes.I64), 2, 0, x.shape[2]), (x.shape[0], 1, x.shape[2], 1))
    width = indirection.shape[1]
    return ir.gather(x, [ir.where(token < past, row // width * width + beams, row), head, token, feature])


@operator("MultiHeadAttention", widen=False)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    """The result, all keys, all values and the scores. With `past_sequence_length`, the past has room to spare."""
    ir.require((past_key is None) == (past_value is None), "past_key and past_value must come together")
    q, k, v = _heads(query, key, value, bias, num_heads)
    if past_key is None or past_value is None or past_sequence_length is None:
        past = 0 if past_key is None else past_key.shape[2]
        presents = k, v = with_past(past_key, k), with_past(past_value, v)
    else:
        past = as_dim(past_sequence_length)
        presents = _written(past_key, k, past), _written(past_value, v, past)
        k, v = (ir.narrow(x, 2, 0, past + k.shape[2]) for x in presents)
        if cache_indirection is not None:
            k, v = _from_beams(k, cache_indirection, past), _from_beams(v, cache_indirection, past)
    # As in onnxruntime, a lone query sees every key.
    before = past + dims.equal(q.shape[2], 1) * k.shape[2] if unidirectional else None
    y, scores = _attend(q, k, v, key_padding_mask, attention_bias, before, mask_filter_value, scale)
    return ir.store_as(y, query.dtype), *presents, ir.store_as(scores, query.dtype)


@operator("RotaryEmbedding")
def rotate(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """The default domain's RotaryEmbedding. `position_ids` of rank 0 or 1 is the position of the first token."""
    ir.require(x.rank > 2 and cos_cache.rank == 2, "expected an input of rank 3 or 4, and caches of rank 2")
    turned = rotary_embedding_dim or 2 * ir.static_dim(cos_cache.shape[1])
    ir.require(turned > 0, "cannot rotate {} features", turned)
    if position_ids.rank < 2:
        position_ids = ir.cast(ir.reshape(position_ids, ()), dtypes.I64) + ir.iota(x.shape[-2])
    cos, sin = (ir.narrow(cache, 1, 0, turned // 2) for cache in (cos_cache, sin_cache))
    heads = num_heads or ir.static_dim(x.shape[-1]) // turned
    return rotary_embedding(
        x, cos, sin, position_ids, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=turned
    )
