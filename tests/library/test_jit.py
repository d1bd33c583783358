import collections
import types

import ml_dtypes
import numpy as np
import pytest
from models import noise
from numpy.testing import assert_allclose, assert_array_equal

from onnxjit import jit, ops
from onnxjit.errors import InvalidArgument

OFFSET = np.zeros(3, np.float32)


def arithmetic(a, b):
    return [a + b, 2 - a, a * 0.5, a / b, 3 / b, a // b, a % b, a**2, -a, abs(a), a @ b.T, a.sum(0), a.mean()], [
        *(a == b, a != b, a < 1, a <= b, a < 1, a >= b, (a > 0) & ~(b > 2), a.reshape(-1, 2), a.max(1, keepdims=True)),
    ]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int32])
def test_operators_agree_with_numpy(dtype):
    a, b = np.array([[-3, 1, 4], [2, 0, 8]], dtype), np.array([[2, 1, -4], [4, -1, 8]], dtype)
    (found, exact), (expected, expected_exact) = jit(arithmetic)(a, b), arithmetic(a, b)
    for y, wanted in zip(found + exact, expected + expected_exact, strict=True):
        assert_array_equal(y, wanted.astype(y.dtype))
        assert y.dtype in ((dtype, bool) if dtype == ml_dtypes.bfloat16 else (wanted.dtype,))


def test_masks_add_and_multiply_as_in_numpy():
    def masks(x):
        return (x > 0) + (x < -1), (x > 0) * (x < 2), (x > 0) * True, (x > 0) * 2

    x = np.arange(-3.0, 4.0)
    for y, expected in zip(jit(masks)(x), masks(x), strict=True):
        assert_array_equal(y, expected, strict=True)


def test_an_unsupported_type_is_named():
    with pytest.raises(InvalidArgument, match="complex64 is not supported"):
        jit(lambda x: x.astype(np.complex64))(noise(2))


def test_indexing_agrees_with_numpy():
    def picks(x, i):
        basic = [x[1], x[-1, ::-2], x[..., None, 1:], x[np.int64(0)], *x]
        return [*basic, x[i], x[:, i], x[..., i], x[i, :, i], x[:, i, [0, 3]], x[0, :, i], x[None, i, 1], x[i[0, 0]]]

    x, i = noise(2, 3, 4), np.array([[1, 0], [-1, 1]])
    for y, expected in zip(jit(picks)(x, i), picks(x, i), strict=True):
        assert_array_equal(y, expected, strict=True)


def test_nested_arguments_results_and_functions(compilations):
    Pair = collections.namedtuple("Pair", "first second")
    inner = jit(lambda pair, scale: pair.first * scale + pair.second)

    @jit(provider="CPUExecutionProvider")
    def outer(tree, *, rate, times):
        return {"y": [inner(tree["pair"], rate / 2) * times], "note": None}

    x = noise(3)
    for rate in (0.5, 4.0):
        result = outer({"pair": Pair(x, x)}, rate=rate, times=2)
        assert result["note"] is None
        assert_allclose(result["y"][0], (x * rate / 2 + x) * 2, rtol=1e-6, strict=True)
    assert len(compilations) == 1


def test_a_float_that_python_needs_compiles_for_each_value():
    leaky = jit(lambda x, slope: ops.leaky_relu(x, alpha=slope) if (slope > 0) & (slope < 1) else x)
    assert [leaky(np.float32(-1), slope) for slope in (0.5, 0.25, 0.0, 0.5)] == [-0.5, -0.25, -1, -0.5]


def test_dlpack_tensors():
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    for seed in range(2):
        x = noise(2, 3, seed=seed)
        assert_array_equal(jit(lambda x: -x)(Foreign(x.T)), -x.T)
        expected = -x
        ops.neg(Foreign(x), out=Foreign(x))
        assert_array_equal(x, expected)


def offset():
    return OFFSET * 2


@pytest.mark.filterwarnings("ignore:.*keeps compiling")
def test_what_a_function_closes_over_is_never_stale(monkeypatch, compilations):
    class Layer:
        def __init__(self):
            self.settings = types.SimpleNamespace(weights={"w": np.ones(3, np.float32)})

        def __call__(self, x):
            return x * self.settings.weights["w"]

    layer, bias, scale, x = Layer(), np.zeros(3, np.float32), 1.0, noise(3)

    def plain(x):
        return (layer(x) + bias[::-1] + offset()) * scale

    jitted = jit(jit(plain))

    def check():
        before = len(compilations)
        for _ in range(2):
            assert_allclose(jitted(x), plain(x), rtol=1e-5)
        assert len(compilations) == before + 1

    check()
    bias[0] = 5
    check()
    scale = 2.0
    check()
    layer.settings.weights["w"] = np.full(3, 7, np.float32)
    with pytest.warns(UserWarning, match="pass that as an argument"):
        check()
    monkeypatch.setitem(globals(), "OFFSET", OFFSET + 1)
    check()


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, TypeError, "ops.where"),
        (lambda x: np.asarray(x), TypeError, "onnxjit.ops"),
        (lambda x: x[x > 0], InvalidArgument, "mask"),
        (lambda x: ops.neg(x, out=x), InvalidArgument, "use the result"),
        (lambda x: types.SimpleNamespace(y=x), InvalidArgument, "results must be"),
    ],
)
def test_mistakes_are_explained(function, error, message):
    with pytest.raises(error, match=message):
        jit(function)(noise(3))


def test_a_traced_tensor_cannot_outlive_its_function():
    kept = []
    jit(lambda x: kept.append(x) or x)(noise(3))
    for use in (lambda: kept[0] + 1, lambda: ops.neg(kept[0]), lambda: jit(lambda x: x + kept[0])(noise(3))):
        with pytest.raises(InvalidArgument, match="return it instead"):
            use()


def test_a_function_without_outputs_or_inputs():
    assert jit(lambda x: None)(noise(3)) is None
    draw = jit(lambda: ops.random_uniform(shape=[8]))
    assert (draw() != draw()).any()
