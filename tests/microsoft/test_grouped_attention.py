"""GroupQueryAttention against onnxruntime."""

import numpy as np
import pytest
from models import noise

from onnxjit.errors import InvalidArgument

SIZE, ANGLES = 16, noise(24, 8)
ORDER = [
    "cos",
    "sin",
    "position_ids",
    "attention_bias",
    "head_sink",
    "k_scale",
    "v_scale",
    "q_norm",
    "k_norm",
    "query_seqlens",
]

# name: (the query's length, the cache's, and each row's tokens after the step)
STEPS = {
    "prompt": (4, None, [4, 3]),
    "prompt-in-empty-cache": (4, 0, [4, 4]),
    "prompt-in-spare-room": (3, 8, [3, 2]),
    "token": (1, 5, [6, 4]),
    "token-in-spare-room": (1, 9, [6, 3]),
    "chunk": (3, 4, [7]),
}


def attention(node, length, capacity, ends, packed=False, given=None, past=None, outputs="y,k,v", **attributes):
    batch, given = len(ends), given or {}
    qkv = noise(batch, length, 4 * SIZE), *noise(2, batch, length, 2 * SIZE)
    if past is None:
        past = (None, None) if capacity is None else noise(2, batch, 2, capacity, SIZE)
    inputs = [np.concatenate(qkv, 2), None, None] if packed else [*qkv]
    inputs += [*past, np.int32(ends) - 1, np.int32(max(ends)), *map(given.get, ORDER)]
    fed = [*range(7), 9, 10, 16]
    return node("GroupQueryAttention", *inputs, fed=fed, outputs=outputs, num_heads=4, kv_num_heads=2, **attributes)


def check(attention, queries, cached, **options):
    """Padding is unspecified: each row has so many queries, and so many tokens in the cache."""
    y, k, *_ = expected = attention.in_onnxruntime()
    rows = np.arange(y.shape[1])[:, None] < np.array(queries)[:, None, None]
    tokens = np.arange(k.shape[2])[:, None] < np.array(cached)[:, None, None, None]
    attention.check(expected, masks=[rows, tokens, tokens, rows[:, None]], **options)


@pytest.mark.grid(
    7,
    24,
    step=[*STEPS],
    mode=["plain", "packed", "window", "softcap", "sink", "smooth", "bidirectional"],
    rotary=[None, "halves", "interleaved", "ids"],
    biased=[False, True],
)
def test_step(node, step, mode, rotary, biased):
    length, _, ends = STEPS[step]
    given = {"head_sink": noise(4) if mode == "sink" else None}
    given["attention_bias"] = noise(len(ends), 1, length, max(ends)) if biased else None
    attributes = {
        "packed": {"packed": True},
        "window": {"local_window_size": 2},
        "softcap": {"softcap": 1.5, "scale": 0.4},
        "smooth": {"smooth_softmax": 1},
        "bidirectional": {"causal": 0},
    }.get(mode, {})
    if rotary:
        given |= {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
        given["position_ids"] = np.arange(len(ends) * length).reshape(-1, length) * 2 + 3 if rotary == "ids" else None
        attributes |= {"do_rotary": 1, "rotary_interleaved": int(rotary == "interleaved")}
    check(attention(node, *STEPS[step], given=given, **attributes), np.minimum(ends, length), ends)


@pytest.mark.grid(2, 4, stage=[1, 2], softcap=[0.0, 2.0])
def test_scores_and_weights(node, stage, softcap):
    given = {"attention_bias": noise(1, 1, 3, 7)}
    check(attention(node, 3, 4, [7], given=given, outputs="y,k,v,qk", qk_output=stage, softcap=softcap), [3], [7])


def test_padded_chunks(node):
    given = {"query_seqlens": np.int32([3, 1, 0]), "cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
    check(attention(node, 3, 10, [7, 3, 5], given=given, do_rotary=1), [3, 1, 0], [7, 3, 5])


@pytest.mark.grid(3, 8, length=[1, 6], end=[7, 12], capacity=[3, 5, 8])
def test_sliding_cache(node, length, end, capacity):
    given = {"attention_bias": noise(1, 4, length, end)}
    sliding = attention(node, length, capacity, [end], given=given, sliding_window_cache=1, local_window_size=3)
    step = capacity - 2
    check(sliding, [length], [end + step * (-max(end - capacity, 0) // step)])


@pytest.mark.grid(2, 8, bits=[8, 4], kind=["PER_TENSOR", "PER_CHANNEL"], step=["token", "chunk"])
def test_quantised_cache(node, bits, kind, step):
    length, capacity, ends = STEPS[step]
    past = noise(2, len(ends), 2, capacity, SIZE * bits // 8, scale=40).astype(np.int32)
    scales = (1 + np.abs(noise(2, *([1] if kind == "PER_TENSOR" else [1, 2, 1, SIZE])))) / 2 ** (bits - 2)
    options = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    options |= {"given": {"k_scale": scales[0], "v_scale": scales[1]}}
    quantised = attention(node, *STEPS[step], past=past.astype(np.int8 if bits == 8 else np.uint8), **options)
    check(quantised, [length] * len(ends), ends)


def test_norms_of_queries_and_keys(node):
    weights = noise(2, SIZE)
    normed, plain = (
        attention(node, 3, 4, [7], given={"q_norm": weights[0], "k_norm": weights[1]}),
        attention(node, 3, 4, [7]),
    )
    for name, weight in zip(("x0", "x1"), weights, strict=True):
        heads = plain.feed[name].reshape(-1, SIZE)
        heads = heads / np.sqrt((heads**2).mean(1, keepdims=True) + 1e-6) * weight
        plain.feed[name] = heads.reshape(1, 3, -1)
    normed.check(plain.in_onnxruntime())


@pytest.mark.parametrize("given", [{}, {"head_sink": noise(4)}])
def test_it_is_the_attention_kernel(node, given):
    kinds = [kernel.kind for kernel in attention(node, 3, 4, [7], given=given, softcap=2.0).kernels()]
    assert kinds.count("attention") == 1 and not {"contract", "softmax"} & set(kinds)


def test_lengths_are_checked(node):
    step = attention(node, 1, 5, [6, 4])
    for bad in ([5, -1], [9, 3], [2**31 - 1, 3]):
        step.feed["x5"] = np.int32(bad)
        with pytest.raises(InvalidArgument, match="seqlens_k does not fit"):
            step.run()
