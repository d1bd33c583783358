"""Each path through the kernels, and five networks, give the CPU's results."""

import numpy as np
import pytest
import test_node_cases
from devices.cuda import networks
from devices.cuda.cases import CASES
from devices.cuda.tools import assert_matches_cpu, kernels
from models import model, noise, run_model, with_dynamic_sizes

import onnxjit
from onnxjit.errors import InvalidArgument

# Their stored results, rounded to float16 at each step, use up nine tenths of the tolerance by themselves.
NOISY_NODE_CASES = ["attention_4d_fp16_expanded", "attention_4d_causal_fp16_expanded"]


@pytest.mark.parametrize("name", CASES)
def test_path(name):
    proto = CASES[name].model()
    assert CASES[name].kernel in {code.name for code in kernels(proto)}
    assert_matches_cpu(proto, CASES[name].feed)


@pytest.mark.parametrize(
    "name", ["transpose", "gemm-float16", "sum-split", "softmax", "top-short", "scatter-set", "scatter-add"]
)
def test_open_sizes(name):
    assert_matches_cpu(with_dynamic_sizes(CASES[name].model()), CASES[name].feed)


def test_aligned_unaligned_and_empty_sizes_share_a_program():
    sizes = [(3, 16, 32), (3, 15, 32), (2, 0, 5), (0, 4, 5)]
    feeds = [{"a": noise(m, k), "b": noise(k, n)} for m, k, n in sizes]
    assert_matches_cpu(with_dynamic_sizes(model("p = MatMul(a, b) y = Softmax(p)", feeds[0])), *feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("network", networks.NETWORKS)
def test_network(network, dtype):
    assert_matches_cpu(*network(dtype))


def test_node_cases_slice(request):
    """`--provider` runs them all."""
    names = [name for name in test_node_cases.cases() if not test_node_cases.exemption_for(name)]
    for name in names[:: 4 if request.config.getoption("full") else 40]:
        if name not in NOISY_NODE_CASES:
            test_node_cases.test_case(name)


@pytest.mark.parametrize("name", NOISY_NODE_CASES)
def test_noisy_node_cases_against_float64(name):
    case = test_node_cases.cases()[name]
    q, k, v = (test_node_cases.as_array(x).astype(np.float64) for x in case.data_sets[0][0])
    weights = np.exp(q @ k.mT / np.sqrt(q.shape[-1]))
    weights = np.tril(weights) if "causal" in name else weights
    exact = weights / weights.sum(axis=-1, keepdims=True) @ v
    ((actual, stored),) = test_node_cases.results(case)
    np.testing.assert_allclose(actual, exact, case.rtol, case.atol)
    assert np.abs(actual / exact - 1).max() < np.abs(stored / exact - 1).max()


@pytest.mark.parametrize("name", ["gather", "scatter-set", "scatter-add", "scatter-mul"])
def test_a_bad_index_raises_the_error_of_the_cpu(name, cuda):
    case, messages = CASES[name], set()
    bad = case.feed["i"].copy()
    bad[3, 0] = -(2**40)
    for provider in (cuda, "CPUExecutionProvider"):
        session = onnxjit.InferenceSession(case.model().SerializeToString(), providers=[provider])
        with pytest.raises(InvalidArgument, match=f"index {-(2**40)} is out of range") as error:
            session.run(None, case.feed | {"i": bad})
        messages.add(str(error.value))
        session.run(None, case.feed)
    assert len(messages) == 1


@pytest.mark.parametrize("columns", [(), (3,)])
def test_colliding_floats_are_added_in_order(columns):
    at, updates = np.random.default_rng(0).integers(0, 40, (300, 1)), noise(300, *columns)
    feed = {"x": noise(40, *columns), "at": at, "u": updates}
    (y,) = run_model(model('y = ScatterND<reduction="add">(x, at, u)', feed), feed)
    np.add.at(feed["x"], at[:, 0], updates)
    np.testing.assert_array_equal(y, feed["x"])


def test_a_float32_model_with_float16_weights_stays_float32():
    body = "w = Cast<to=1>(narrow) h = MatMul(x, w) r = Relu(h) y = MatMul(r, w)"
    feed = {"x": noise(3, 72)}
    assert_matches_cpu(model(body, feed, {"narrow": noise(72, 72, dtype=np.float16)}), feed)


def test_float32_between_two_casts_may_exceed_float16():
    body = "w = Cast<to=1>(x) big = Mul(w, k) p = MatMul(big, w) q = Div(p, k) n = Cast<to=10>(q) y = Relu(n)"
    feed = {"x": noise(8, 8, dtype=np.float16)}
    assert_matches_cpu(model(body, feed, {"k": np.float32(1e6)}), feed)


def test_a_step_that_two_operators_share_may_exceed_float16():
    body = "n = ReduceL2<keepdims=1>(x, axes) u = LpNormalization(x) v = Mul(u, n) y = Relu(v)"
    feed = {"x": noise(4, 64, scale=200, dtype=np.float16)}
    assert_matches_cpu(model(body, feed, {"axes": np.array([1])}), feed)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_step_that_is_another_operators_result_may_exceed_float16(keepdims):
    body = f"s = ReduceSumSquare<keepdims={keepdims}>(x, axes) m = Min(s, one) n = ReduceL2(x, axes) y = Add(m, n)"
    feed = {"x": noise(8, 8, scale=200, dtype=np.float16)}
    assert_matches_cpu(model(body, feed, {"axes": np.array([1]), "one": np.float16(1)}), feed)


@pytest.mark.parametrize(
    "ending",
    [
        "y = RMSNormalization(big, ones)",
        "s = Abs(big) v = ReduceSum<keepdims=0>(s, axes) y = BatchNormalization(x, ones, ones, v, v)",
    ],
)
def test_a_float32_operand_of_a_float16_operator_may_exceed_float16(ending):
    feed = {"x": noise(8, 8, dtype=np.float16)}
    weights = {"w": noise(8, 8, scale=1e6), "ones": np.ones(8, np.float16), "axes": np.array([1])}
    assert_matches_cpu(model(f"wide = Cast<to=1>(x) big = MatMul(wide, w) {ending}", feed, weights), feed)


@pytest.mark.parametrize(
    "ending",
    [
        "y = Log(s)",
        "l = Log(s) y = Cast<to=10>(l)",
        "l = Log(s) m = ReduceMin<keepdims=0>(l) c = Cast<to=9>(m) y = If(c) <"
        "then_branch = t () => (float16[] a) { a = Cast<to=10>(l) },"
        "else_branch = e () => (float16[] b) { n = Neg(l) b = Cast<to=10>(n) }>",
    ],
)
def test_the_gradient_of_a_float32_part_may_exceed_float16(ending):
    body = f"wide = Cast<to=1>(x) big = MatMul(wide, w) r = Mul(big, big) s = ReduceSum(r, axes) {ending}"
    feed = {"x": noise(8, 8, dtype=np.float16)}
    proto = model(body, feed, {"w": noise(8, 8, scale=1e6), "axes": np.array([1])}).SerializeToString()
    ours, cpu = onnxjit.InferenceSession(proto), onnxjit.InferenceSession(proto, providers=["CPUExecutionProvider"])
    seeds = {"y": np.ones_like(cpu.run(None, feed)[0])}
    np.testing.assert_allclose(ours.vjp(feed, seeds)["x"], cpu.vjp(feed, seeds)["x"], 1e-3, equal_nan=False)


def test_float32_values_beside_float16_queries_may_exceed_float16():
    body = """n = MatMul(x, wq) z = Relu(n) q = Cast<to=1>(n) wide = Cast<to=1>(x) v = MatMul(wide, wv)
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)"""
    feed = {"x": noise(2, 5, 8, dtype=np.float16), "k": noise(2, 8, 5)}
    weights = {"wq": np.eye(8, dtype=np.float16)[::-1], "wv": noise(8, 8, scale=1e6)}
    assert_matches_cpu(model(body, feed, weights, outputs=("y", "z")), feed)


def test_attention_may_mix_a_scalar():
    body = "s = MatMul(q, k) p = Softmax(s) m = Mul(z, c) v = Reshape(m, ones) y = MatMul(p, v)"
    feed = {"q": noise(1, 1, 8), "k": noise(1, 8, 1), "z": np.array(2, np.float32)}
    assert_matches_cpu(model(body, feed, {"c": np.float32(3), "ones": [1, 1, 1]}), feed)


@pytest.mark.parametrize("network", [networks.resnet, networks.mobilenet, networks.bert])
def test_a_float16_network_stores_its_layers_as_float16(network):
    results = {code.parameters[-1] for code in kernels(network(np.float16)[0]) if code.name != "loop"}
    assert results == {"*fp16:16"}


def test_queries_keys_and_values_come_from_one_product():
    first = next(code for code in kernels(networks.bert(np.float16, width=40)[0]) if code.name == "matmul")
    assert "tl.full((), 120, tl.int32)" in first.text


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_enlarged_image_meets_float16_weights(dtype):
    """Neighbouring weights are added first, and only a float16 operator may round their sums."""
    body = "c = Conv(x, eye) e = Resize(c, , scales) k = CastLike(w, x) y = Conv<pads=[1, 1, 1, 1]>(e, k)"
    feed, w = {"x": noise(1, 24, 3, 3, dtype=dtype)}, noise(24, 24, 3, 3, dtype=np.float16)
    eye = np.eye(24, dtype=dtype)[..., None, None]  # only an image that is channels-last already is taken by phase
    proto = model(body, feed, {"scales": np.float32([1, 1, 2, 2]), "w": w, "eye": eye})
    image = np.pad(np.float64(feed["x"]).repeat(2, 2).repeat(2, 3), [(0, 0), (0, 0), (1, 1), (1, 1)])
    exact = np.einsum("ncyxij,mcij->nmyx", np.lib.stride_tricks.sliding_window_view(image, (3, 3), (2, 3)), w)
    error = np.linalg.norm(run_model(proto, feed)[0] - exact) / np.linalg.norm(exact)
    assert error < 4 * np.finfo(dtype).eps


def test_a_float32_operand_may_exceed_float16_in_a_jitted_function_too():
    x, w = noise(8, 8, dtype=np.float16), noise(8, 8, scale=1e6)

    def function(x):
        return onnxjit.ops.rms_normalization(onnxjit.ops.mat_mul(onnxjit.ops.cast(x, to=1), w), np.ones(8, np.float16))

    big = np.float64(x) @ w
    expected = big / np.sqrt((big * big).mean(axis=1, keepdims=True))
    np.testing.assert_allclose(onnxjit.jit(function)(x), expected, 0, 2e-3)
