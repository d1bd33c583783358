"""The gradients of the core families, in the types that models use and at sizes that reach the real kernels."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from models import model, noise

import onnxjit
from onnxjit import compiler
from onnxjit.runtime.variant import Gradients, Variant


class Row(NamedTuple):
    node: str
    feed: dict
    in_torch: Any  # from the module and the feed's tensors to the output
    constants: dict | None = None

    def model(self, dtype):
        feed = {name: x.astype(dtype) for name, x in self.feed.items()}
        return model(self.node, feed, self.constants), feed

    def gradients(self, dtype, wrt=None):
        proto, feed = self.model(dtype)
        session = onnxjit.InferenceSession(proto.SerializeToString())
        (y,) = session.run(None, feed)
        return session.vjp(feed, {"y": seed_for(y.shape).astype(dtype)}, wrt)


def seed_for(shape):
    return noise(*shape, seed=5, dtype=np.float16)  # exact in every type


def conv(channels, filters, kernel, group=1, stride=1, dilation=1, pad=0):
    placement = f"group={group},strides={[stride] * 2},dilations={[dilation] * 2},pads={[pad] * 4}"
    feed = {
        "x": noise(2, channels, 14, 13),
        "w": noise(filters, channels // group, kernel, kernel),
        "b": noise(filters),
    }
    return Row(
        f"y = Conv<{placement}>(x, w, b)", feed, lambda t, x, w, b: t.conv2d(x, w, b, stride, pad, dilation, group)
    )


def gemm(trans_a, trans_b, c_shape):
    def in_torch(t, a, b, c):
        return 0.5 * (a.T if trans_a else a) @ (b.T if trans_b else b) - 2 * c

    shapes = {"a": (19, 70)[:: 1 - 2 * trans_a], "b": (70, 33)[:: 1 - 2 * trans_b], "c": c_shape}
    node = f"y = Gemm<transA={trans_a},transB={trans_b},alpha=0.5,beta=-2.0>(a, b, c)"
    return Row(node, {name: noise(*shape) for name, shape in shapes.items()}, in_torch)


def lstm(steps, scale=1.0, hidden=16):
    def in_torch(t, x, w, r, b):
        def reordered(gates):  # ONNX has input, output, forget, cell
            return gates.reshape(4, hidden, -1)[[0, 2, 3, 1]].reshape(gates.shape)

        weights = [reordered(part) for part in (w[0], r[0], *b[0].chunk(2))]
        zeros = x.new_zeros(1, x.shape[1], hidden)
        return t.lstm(x, (zeros, zeros), weights, True, 1, 0.0, True, False, False)[0][:, None]

    shapes = {"w": (1, 4 * hidden, 5), "r": (1, 4 * hidden, hidden), "b": (1, 8 * hidden)}
    feed = {"x": noise(steps, 2, 5, scale=scale)} | {name: noise(*shape, scale=0.2) for name, shape in shapes.items()}
    return Row("y = LSTM(x, w, r, b)", feed, in_torch)


def attention(scale):
    return Row(
        "y = Attention<is_causal=1>(q, k, v)",
        {"q": noise(2, 3, 20, 16, scale=scale), "k": noise(2, 3, 20, 16, seed=1), "v": noise(2, 3, 20, 16, seed=2)},
        lambda t, q, k, v: t.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    )


def resize(mode, torch_mode):
    rounding = ',coordinate_transformation_mode="asymmetric",nearest_mode="floor"' if mode == "nearest" else ""
    return Row(
        f'y = Resize<mode="{mode}"{rounding}>(x, "", "", sizes)',
        {"x": noise(2, 3, 7, 8, scale=100)},
        lambda t, x: t.nn.functional.interpolate(x, (14, 5), mode=torch_mode),
        {"sizes": np.array([2, 3, 14, 5])},
    )


TIED = {"x": np.round(noise(2, 20, 9, 10)) * 1e4}
POOL = "<kernel_shape=[3,3],strides=[2,2],pads=[1,1,1,1],ceil_mode=1>(x)"
INDICES = np.array([[[0], [-4], [0], [3]], [[-1], [3], [2], [2]]])
ROWS = {
    "hard-sigmoid": Row(
        "y = HardSigmoid<alpha=0.25,beta=0.5>(x)", {"x": noise(5, 37, scale=2)}, lambda t, x: (x / 4 + 0.5).clamp(0, 1)
    ),
    "conv": conv(32, 32, 3, pad=1),
    "conv-strided": conv(8, 24, 3, stride=2, pad=1),
    "conv-pointwise-strided": conv(16, 8, 1, stride=2),
    "conv-grouped-dilated": conv(8, 12, 3, group=2, stride=3, dilation=2, pad=2),
    "conv-depthwise": conv(24, 24, 5, group=24, stride=2, pad=2),
    "gemm": gemm(0, 0, (33,)),
    "gemm-ta": gemm(1, 0, (19, 1)),
    "gemm-tb": gemm(0, 1, ()),
    "gemm-ta-tb": gemm(1, 1, (19, 33)),
    "gather-nd": Row(
        "y = GatherND<batch_dims=1>(x, at)",
        {"x": noise(2, 4, 19)},
        lambda t, x: x[t.arange(2)[:, None], t.tensor(INDICES[..., 0])],
        {"at": INDICES},
    ),
    "group-norm": Row(
        "y = GroupNormalization<num_groups=4>(x, scale, bias)",
        {"x": noise(2, 8, 9, 9, scale=1e3) + 1e4, "scale": noise(8), "bias": noise(8, seed=1)},
        lambda t, x, scale, bias: t.nn.functional.group_norm(x, 4, scale, bias),
    ),
    "swish": Row("y = Swish(x)", {"x": np.linspace(-100, 100, 401)}, lambda t, x: t.nn.functional.silu(x)),
    "lstm": lstm(30),
    "lstm-saturated": lstm(10, scale=100),
    "attention": attention(1),
    "attention-peaked": attention(30),
    "max-pool-with-ties": Row(
        f"y = MaxPool{POOL}", TIED, lambda t, x: t.nn.functional.max_pool2d(x, 3, 2, 1, ceil_mode=True)
    ),
    "average-pool": Row(
        f"y = AveragePool{POOL}", TIED, lambda t, x: t.nn.functional.avg_pool2d(x, 3, 2, 1, True, False)
    ),
    "resize-nearest": resize("nearest", "nearest"),
    "resize-linear": resize("linear", "bilinear"),
    "resize-cubic": resize("cubic", "bicubic"),
}


def assert_near(actual, expected, tolerance):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert actual[name].shape == wanted.shape
        assert np.linalg.norm(actual[name] - wanted) <= tolerance * np.linalg.norm(wanted), name


@pytest.mark.parametrize("name", ROWS)
def test_float32_agrees_with_float64(name):
    assert_near(ROWS[name].gradients(np.float32), ROWS[name].gradients(np.float64), 2e-5)


@pytest.mark.parametrize("name", ROWS)
def test_agrees_with_pytorch(name, request):
    if not request.config.getoption("full"):
        pytest.skip("needs --full")
    torch, row = pytest.importorskip("torch"), ROWS[name]
    feed = {name: torch.tensor(x, dtype=torch.float64, requires_grad=True) for name, x in row.feed.items()}
    y = row.in_torch(torch, **feed)
    y.backward(torch.tensor(seed_for(y.shape), dtype=y.dtype))
    assert_near(row.gradients(np.float32), {name: x.grad.numpy() for name, x in feed.items()}, 2e-5)


def vjp(node, feed, dy, constants=None, threads=0):
    options = onnxjit.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxjit.InferenceSession(model(node, feed, constants).SerializeToString(), options).vjp(feed, {"y": dy})


def test_hard_sigmoid_passes_nothing_at_its_bounds(instruction_set):
    x = np.array([-3, -2, -1.999, 0, 1.999, 2, 3], np.float32)
    found = vjp("y = HardSigmoid<alpha=0.25,beta=0.5>(x)", {"x": x}, np.full(7, 8, np.float32))
    assert found["x"].tolist() == [0, 0, 2, 2, 2, 0, 0]


@pytest.mark.parametrize("operator", ["Swish", "Elu", "Selu", "Celu", "Softplus", "Mish", "Gelu", "Sigmoid", "Tanh"])
def test_activations_are_finite_far_from_zero(operator):
    found = vjp(f"y = {operator}(x)", {"x": np.array([-1e4, -100, 100, 1e4], np.float32)}, np.ones(4, np.float32))
    slope = {"Selu": 1.050701, "Sigmoid": 0, "Tanh": 0}.get(operator, 1)
    np.testing.assert_allclose(found["x"], [0, 0, slope, slope], 1e-6, 1e-30)


def test_max_pool_picks_the_first_of_equal_elements():
    found = vjp("y = MaxPool<kernel_shape=[2]>(x)", {"x": np.array([[[5.0, 5, 5, 1]]])}, np.array([[[1.0, 2, 4]]]))
    assert found["x"].tolist() == [[[1, 2, 4, 0]]]


def traced(row, wrt):
    proto, feed = row.model(np.float32)
    inputs = [(name, "float32", x.shape) for name, x in feed.items()]
    variant = Variant((*inputs, ("dy", "float32", (None,) * 4)), False, gradients=Gradients(("y",), tuple(wrt)))
    return compiler.Compiler(proto, None).trace(variant).nodes()


@pytest.mark.parametrize("wrt", ["x", "w", "b", "xw", "xb", "wb"])
def test_conv_computes_only_what_is_asked(wrt):
    row = ROWS["conv-grouped-dilated"]
    anchors = [node.primitive for node in traced(row, wrt) if node.primitive in ("conv", "matmul", "reduce")]
    assert sorted(anchors) == sorted({"x": "conv", "w": "matmul", "b": "reduce"}[name] for name in wrt)
    everything = row.gradients(np.float32)
    assert_near(row.gradients(np.float32, list(wrt)), {name: everything[name] for name in wrt}, 1e-6)


def test_float16_gemm_accumulates_in_float32(instruction_set):
    feed = {"a": np.ones((5000, 2), np.float16), "b": np.ones((2, 3), np.float16), "c": np.ones(3, np.float16)}
    found = vjp("y = Gemm(a, b, c)", feed, np.ones((5000, 3), np.float16))
    for name, total in {"a": 3, "b": 5000, "c": 5000}.items():  # a float16 sum would stop at 2048
        np.testing.assert_array_equal(found[name], np.full_like(feed[name], total), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gather_nd_sums_duplicates_to_the_same_bits(dtype):
    at, dy = np.random.default_rng(0).integers(-4, 4, (20000, 1)), noise(20000, 8, dtype=dtype)
    expected = np.zeros((4, 8), np.float32)
    np.add.at(expected, at[:, 0], dy.astype(np.float32))
    for threads in (1, 2, 2):
        found = vjp("y = GatherND(x, at)", {"x": noise(4, 8, dtype=dtype)}, dy, {"at": at}, threads)
        np.testing.assert_array_equal(found["x"], expected.astype(dtype), strict=True)


def scan(steps):
    body = "g (float[] h, float[] e) => (float[] next, float[] out) { m = Mul(h, e) next = Sin(m) out = Exp(h) }"
    return Row(
        f"z, y = Scan<num_scan_inputs=1,body={body}>(s, x)", {"s": noise(2, 3, 4), "x": noise(steps, 2, 3, 4)}, None
    )


@pytest.mark.parametrize("layer", [lstm, scan])
def test_a_step_does_the_same_work_at_any_length(layer):
    def elements_per_step(steps):
        row = layer(steps)
        loops = [node for node in traced(row, row.feed) if node.primitive == "loop"]
        return [sum(x.size for x in loop.attrs["graphs"][0].nodes() if x.inputs) for loop in loops]

    assert len(elements_per_step(10)) == 2
    assert elements_per_step(10) == elements_per_step(5000)
