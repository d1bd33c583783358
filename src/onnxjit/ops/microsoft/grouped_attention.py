"""GroupQueryAttention, whose cache holds a different number of tokens for each row of the batch."""

import math
from dataclasses import dataclass

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Tensor, dims, dtypes
from onnxjit.ops.arguments import as_dim, require_that
from onnxjit.ops.attention import join_heads, mixed, scaled_products, soft_capped, split_heads
from onnxjit.ops.microsoft.attention import rotate, split_features
from onnxjit.ops.microsoft.blockwise import unpacked
from onnxjit.ops.microsoft.domain import operator
from onnxjit.ops.normalization import rms_normalization
from onnxjit.ops.quantization import quantized


@dataclass(frozen=True)
class _Cache:
    """Keys or values: those of the past, the new ones, and how the cache stores them."""

    past: Tensor | None
    new: Tensor
    scale: Tensor | None
    bits: int

    def _scale(self) -> Tensor:
        assert self.scale is not None
        _, heads, _, size = self.new.shape
        return ir.reshape(ir.widen(self.scale), () if self.scale.size == 1 else (heads, 1, size))

    def _encoded(self) -> Tensor:
        if self.scale is None:
            return self.new
        steps = ir.widen(self.new) / self._scale()
        if self.bits == 8:
            return quantized(steps, None, dtypes.I8 if self.past is None else self.past.dtype)
        codes = ir.minimum(quantized(steps, ir.constant(8), dtypes.U8), 15)
        return codes[..., ::2] | codes[..., 1::2] << 4

    def decoded(self, rows: Tensor) -> Tensor:
        if self.scale is None:
            return rows
        steps = ir.cast(rows, dtypes.F32) if self.bits == 8 else ir.cast(unpacked(rows, 4), dtypes.F32) - 8
        return steps * self._scale()

    def rows(self, positions: Tensor, oldest: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """The tokens at `positions`: the past from `oldest` on, new ones from `start` on, and zeros from `end` on."""
        new = self._encoded()
        batch, heads, _, size = new.shape
        shape = (batch, heads, positions.shape[2], size)
        row, head, _, feature = ir.coordinates(shape)
        rows = ir.full(shape, 0, new.dtype)
        for source, first, stop in ((new, start, end), (self.past, oldest, start)):
            if source is not None and source.shape[2] != 0:
                length = source.shape[2]
                source = ir.conform(source, (batch, heads, length, size), "the past")
                source = ir.pad(source, [0] * 4, [0, 0, dims.equal(length, 0), 0])  # so that there is a row to read
                token = ir.clamp(positions - first, 0, dims.maximum(length - 1, 0))
                rows = ir.where(positions < stop, ir.gather(source, [row, head, token, feature]), rows)
        return rows


def _cache(past: Tensor | None, new: Tensor, scale: Tensor | None, quant_type: str, bits: int) -> _Cache:
    if quant_type == "NONE":
        return _Cache(past, new, None, 0)
    if quant_type not in ("PER_TENSOR", "PER_CHANNEL") or scale is None or bits not in (4, 8):
        raise InvalidArgument("a quantised cache must be PER_TENSOR or PER_CHANNEL, with a scale, and of 4 or 8 bits")
    return _Cache(past, new, scale, bits)


def _per_row(values: Tensor, batch: Dim) -> Tensor:
    return ir.reshape(ir.cast(values, dtypes.I64), (batch, 1, 1, 1))


def _evicted(count: Tensor, capacity: Dim, window: int) -> Tensor:
    """How many of `count` tokens a sliding cache has dropped. When full, it keeps only what the window needs."""
    step = capacity - window + 1
    return (ir.maximum(count - capacity, 0) + (step - 1)) // step * step


def _attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, sink: Tensor | None, scale: float, softcap: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the scores and the weights. A sink is the score of one more key, whose value is zero."""
    keys = k.shape[2]
    if sink is not None:
        k, v, bias = (
            ir.pad(x, [0] * 4, end) for x, end in ((k, [0, 0, 1, 0]), (v, [0, 0, 1, 0]), (bias, [0, 0, 0, 1]))
        )
    products = scaled_products(q, k, scale or None)
    scores = soft_capped(products, softcap) + bias
    if sink is not None:
        scores = ir.where(ir.iota(keys + 1) < keys, scores, ir.along(sink, 1, 4))
    weights = ir.softmax(scores, -1)
    return join_heads(mixed(weights, v), 3), ir.narrow(scores, 3, 0, keys), ir.narrow(weights, 3, 0, keys)


@operator("GroupQueryAttention", widen=False)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 8,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Tensor, ...]:
    """The result, the cache's keys and values, and the scores (`qk_output` 1) or the weights (2).

    After this step, a row has seen `seqlens_k + 1` tokens. The cache grows only if it has no room for them.
    """
    ir.require(query.rank == 3, "query must have rank 3, got {}", query.rank)
    ir.require(min(num_heads, kv_num_heads) > 0, "num_heads and kv_num_heads must be positive")
    ir.require((key is None) == (value is None), "key and value must come together")
    ir.require((past_key is None) == (past_value is None), "past_key and past_value must come together")
    ir.require(past_key is None or past_key.rank == 4, "past_key must have rank 4")
    ir.require(qk_output in (0, 1, 2), "qk_output must be 0, 1 or 2, got {}", qk_output)
    counts, dtype = (num_heads, kv_num_heads, kv_num_heads), query.dtype
    if key is None or value is None:
        query, key, value = split_features(query, [query.shape[2] // sum(counts) * count for count in counts])
    q, k, v = (split_heads(x, count, "num_heads") for x, count in zip((query, key, value), counts, strict=True))
    (batch, _, length, _), total = q.shape, as_dim(total_sequence_length)
    capacity = 0 if past_key is None else past_key.shape[2]

    end = _per_row(seqlens_k, batch) + 1
    fresh = ir.minimum(end, length) if query_seqlens is None else _per_row(query_seqlens, batch)
    start = end - ir.minimum(fresh, k.shape[2])
    positions = ir.minimum(end - fresh + ir.along(ir.iota(length), 2, 4), end - 1)  # padding repeats the last token's
    oldest = kept = ir.constant(0, dtypes.I64)
    keys, room = total, dims.maximum(total, capacity)
    if sliding_window_cache:
        fits = dims.at_most(local_window_size, capacity) * (local_window_size > 0)
        ir.require(fits, "a sliding cache of {} cannot hold a window of {}", capacity, local_window_size)
        oldest, kept = (_evicted(count, capacity, local_window_size) for count in (start, end))
        keys, room = capacity + length, capacity
    valid = (
        (end > 0) & (end <= total) & (fresh >= 0) & (fresh <= ir.minimum(end, length)) & (start - oldest <= capacity)
    )
    require_that(ir.reduce("min", valid, [0]), "seqlens_k does not fit total_sequence_length, the query or the past")

    if q_norm_weight is not None:
        q = rms_normalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        k = rms_normalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise InvalidArgument("do_rotary needs cos_cache and sin_cache")
        ids = positions[:, 0, :, 0]
        if position_ids is not None:  # a first prompt counts up from its first element
            is_first = ir.constant(dims.equal(total, length), dtypes.BOOL)
            given = ir.cast(position_ids, dtypes.I64)
            ids = ir.where(is_first, given[0, 0] + ids, ir.narrow(given, 1, 0, length))
        q, k = (rotate(x, ids[:, : x.shape[2]], cos_cache, sin_cache, interleaved=rotary_interleaved) for x in (q, k))

    caches = [
        _cache(past_key, k, k_scale, k_quant_type, kv_cache_bit_width),
        _cache(past_value, v, v_scale, v_quant_type, kv_cache_bit_width),
    ]
    presents = [cache.rows(kept + ir.along(ir.iota(room), 2, 4), oldest, start, end) for cache in caches]
    places = oldest + ir.along(ir.iota(keys), 2, 4)
    k, v = (
        cache.decoded(cache.rows(places, oldest, start, end) if sliding_window_cache else ir.narrow(rows, 2, 0, keys))
        for cache, rows in zip(caches, presents, strict=True)
    )

    places, wide = ir.move_axis(places, 2, 3), dtypes.widened(dtype)
    visible = places <= positions if causal else places < end
    if local_window_size > 0:
        visible = visible & (positions - places < local_window_size)
    bias = ir.constant(0, wide)
    if attention_bias is not None and sliding_window_cache:
        ir.require(dims.at_most(total, attention_bias.shape[-1]), "attention_bias must cover {} keys", total)
        bias = ir.broadcast_to(ir.widen(attention_bias), (batch, *attention_bias.shape[1:]))
        bias = ir.gather(bias, [*ir.coordinates(bias.shape)[:3], ir.minimum(places, end - 1)])
    elif attention_bias is not None:
        bias = ir.narrow(ir.widen(attention_bias), -1, 0, keys)
    bias = ir.where(visible, bias, -math.inf)
    ir.broadcast_to(bias, (batch, num_heads, length, keys))  # only to check: the bias stays small
    sink = ir.full([num_heads], 0, wide) if smooth_softmax == 1 else None
    sink = sink if head_sink is None else ir.conform(ir.widen(head_sink), [num_heads], "head_sink")
    y, scores, weights = _attend(q, k, v, bias, sink, scale, softcap)
    stages = [[], [ir.where(visible, scores, 0)], [weights]][qk_output]
    return ir.store_as(y, dtype), *presents, *(ir.store_as(stage, dtype) for stage in stages)
