"""Attention, MultiHeadAttention, QAttention and RotaryEmbedding against onnxruntime."""

import numpy as np
import pytest
from models import noise

from onnxjit.errors import InvalidArgument, Unsupported

MASKS = ["none", "ends", "starts", "keys", "pairs"]


def mask_of(form, queries, keys):
    """For a batch of two."""
    return {
        "none": None,
        "ends": np.int32([keys, 2]),
        "starts": np.int32([keys - 1, keys, 0, 1]),
        "offsets": np.int32([keys, 2, 0, 0, 0, 0, 0, 0]),
        "keys": (noise(2, keys) > -0.5).astype(np.int32) | (np.arange(keys) == 0),
        "pairs": (noise(2, queries, keys) > -0.5).astype(np.int32) | (np.arange(keys) == 0),
    }[form]


@pytest.mark.grid(5, 15, mask=MASKS, past=[None, 2], causal=[0, 1], biased=[False, True])
def test_attention(node, mask, past, causal, biased):
    keys = 3 + (past or 0)
    inputs = noise(2, 3, 10), noise(10, 24, scale=0.4), noise(24), mask_of(mask, 3, keys)
    more = past and noise(2, 2, 2, past, 4), noise(1, 2, 3, keys) if biased and not past else None
    attributes = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": -50.0}
    node("Attention", *inputs, *more, fed=[0, 3, 4, 5], outputs="y,present" if past else "y", **attributes).check()


def test_attention_with_wider_values_is_two_kernels(node):
    inputs = noise(2, 3, 10), noise(10, 28, scale=0.4), noise(28)
    attention = node("Attention", *inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.3)
    attention.check()
    assert [kernel.kind for kernel in attention.kernels() if kernel.kind != "loop"] == ["contract", "attention"]


@pytest.mark.grid(2, 8, signed=[False, True], per_column=[False, True], past=[None, 2])
def test_quantised_attention(node, signed, per_column, past):
    shape, dtype = (24,) * per_column, np.int8 if signed else np.uint8
    x, w = (noise(2, 3, 10, scale=30) + 128).astype(np.uint8), (noise(10, 24, scale=10) + 32).astype(dtype)
    scales = np.float32(0.02), np.abs(noise(*shape, scale=0.02)).astype(np.float32)
    rest = mask_of("ends", 3, 3), np.uint8(120), np.full(shape, 30, dtype), past and noise(2, 2, 2, past, 4)
    outputs = "y,present" if past else "y"
    node("QAttention", x, w, noise(24), *scales, *rest, outputs=outputs, num_heads=2, unidirectional=1).check()


@pytest.mark.grid(5, 16, mask=[*MASKS[:2], "offsets", *MASKS[3:]], past=[None, 2], causal=[0, 1], length=[1, 3])
def test_multi_head_attention(node, mask, past, causal, length):
    keys = length + (past or 0)
    qkv = *noise(3, 2, length, 8), noise(24), mask_of(mask, length, keys), noise(2, 1, length, keys)
    pasts = noise(2, 2, 2, past, 4) if past else ()
    outputs = "y,k,v,scores" if past else "y"
    node("MultiHeadAttention", *qkv, *pasts, fed=8, outputs=outputs, num_heads=2, unidirectional=causal).check()


@pytest.mark.parametrize("shapes", [[(2, 5, 8), (2, 5, 12)], [(2, 2, 5, 4), (2, 2, 5, 4)]])
def test_cross_attention(node, shapes):
    k, v = (noise(*shape, seed=at) for at, shape in enumerate(shapes))
    bias = noise(16 + v.size // 10)
    attention = node("MultiHeadAttention", noise(2, 3, 8), k, v, bias, fed=3, num_heads=2, scale=0.7)
    attention.check()
    assert [kernel.kind for kernel in attention.kernels() if kernel.kind != "loop"] == ["attention"]


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_inputs_equal_separate_ones(node, packed):
    qkv = noise(2, 3, 2, 3, 4)
    q, k, v = (qkv[:, :, :, at].reshape(2, 3, 8) for at in range(3))
    expected = node("MultiHeadAttention", q, k, v, noise(24), num_heads=2).in_onnxruntime()
    inputs = (qkv, None) if packed == 3 else (q, qkv[:, :, :, 1:].copy())
    node("MultiHeadAttention", *inputs, None, noise(24), fed=2, num_heads=2).check(expected)


def test_beams_share_a_cache_with_room_to_spare(node):
    beams = (noise(2, 2, 6) > 0).astype(np.int32)
    inputs = *noise(3, 4, 1, 8), None, None, None, *noise(2, 4, 2, 6, 4), np.int32([3]), beams
    _, k, v, *_, old_k, old_v, _, _ = inputs
    source = (beams + np.int32([0, 2])[:, None, None]).reshape(4, 1, 6, 1)
    pasts = (np.take_along_axis(old, source, 0)[:, :, :3] for old in (old_k, old_v))
    (y, *_) = node("MultiHeadAttention", *inputs[:6], *pasts, outputs="y,k,v", num_heads=2).in_onnxruntime()
    new_k, new_v = old_k.copy(), old_v.copy()
    new_k[:, :, 3], new_v[:, :, 3] = k.reshape(4, 2, 4), v.reshape(4, 2, 4)
    node("MultiHeadAttention", *inputs, fed=10, outputs="y,k,v", num_heads=2).check([y, new_k, new_v])


@pytest.mark.grid(2, 8, rank=[3, 4], interleaved=[0, 1], partial=[False, True], offset=[False, True])
def test_rotary_embedding(node, rank, interleaved, partial, offset):
    x, angles = noise(2, 3, 16) if rank == 3 else noise(2, 2, 3, 8), noise(9, 2 if partial else 4)
    ids = np.int64([4] if offset else [[0, 1, 2], [8, 4, 4]])
    attributes = {"interleaved": interleaved, **({"num_heads": 2, "rotary_embedding_dim": 4} if partial else {})}
    node("RotaryEmbedding", x, ids, np.cos(angles), np.sin(angles), fed=2, **attributes).check()


def test_bad_arguments_are_named(node):
    inputs = noise(2, 3, 10), noise(10, 24), noise(24)
    with pytest.raises(InvalidArgument, match="a mask for 2 rows cannot have 3 elements"):
        node("Attention", *inputs, np.int32([1, 2, 3]), num_heads=2).run()
    with pytest.raises(InvalidArgument, match="8 features cannot form 3 heads"):
        node("Attention", *inputs, num_heads=3).run()
    with pytest.raises(Unsupported, match="do_rotary"):
        node("Attention", *inputs, num_heads=2, do_rotary=1).run()
