"""Attention and rotary embeddings against NumPy."""

import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument

pytestmark = pytest.mark.parametrize("dynamic", [False, True])


def attended(q, k, v, visible):
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])) * visible
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ v


@pytest.mark.parametrize("past", [0, 4])
def test_a_cache_shifts_the_causal_mask(past, dynamic):
    q, (k, v) = noise(2, 4, 3, 8), noise(2, 2, 2, past + 3, 8)
    feed = {"q": q, "k": k[:, :, past:], "v": v[:, :, past:], "old_k": k[:, :, :past], "old_v": v[:, :, :past]}
    proto = model("y, keys = Attention<is_causal=1>(q, k, v, , old_k, old_v)", feed, outputs=["y", "keys"])
    y, keys = run_model(proto, feed, dynamic)
    np.testing.assert_allclose(y, attended(q, k, v, np.tri(3, past + 3, past)), atol=1e-5)
    np.testing.assert_array_equal(keys, k)


def test_a_short_mask_hides_the_rest_and_a_blind_query_gives_zeros(dynamic):
    q, (k, v), visible = noise(1, 2, 3, 8), noise(2, 1, 2, 5, 8), np.tri(3, 5, -1, bool)
    feed = {"q": q, "k": k, "v": v, "mask": visible[:, :3]}
    (y,) = run_model(model("y = Attention(q, k, v, mask)", feed), feed, dynamic)
    np.testing.assert_allclose(y, attended(q, k, v, visible), atol=1e-5)


def test_query_heads_must_share_key_heads_evenly(dynamic):
    feed = {"q": noise(1, 3, 2, 4), "k": noise(1, 2, 2, 4)}
    with pytest.raises(InvalidArgument, match="3 query heads cannot share 2"):
        run_model(model("y = Attention(q, k, k)", feed), feed, dynamic)


@pytest.mark.parametrize(("interleaved", "real", "imaginary"), [(0, [0, 1], [2, 3]), (1, [0, 2], [1, 3])])
def test_rotary_embedding_is_a_complex_product(interleaved, real, imaginary, dynamic):
    x, angles, positions = noise(2, 3, 2, 6), noise(9, 2), np.array([[0, 1, 2], [8, 4, 4]])
    feed, caches = {"x": x.reshape(2, 3, 12), "at": positions}, {"cos": np.cos(angles), "sin": np.sin(angles)}
    body = f"y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4, interleaved={interleaved}>(x, cos, sin, at)"
    (y,) = run_model(model(body, feed, caches), feed, dynamic)
    turned, expected = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles[positions, None]), x.copy()
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    np.testing.assert_allclose(y, expected.reshape(2, 3, 12), atol=1e-6)
