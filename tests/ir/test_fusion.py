"""What must fuse, counted in kernels."""

from itertools import pairwise

import numpy as np
import pytest
from models import model, noise, run_model
from properties.guarded import HOST

from onnxjit import ir
from onnxjit.backends.cpu.select import Selector
from onnxjit.frontend.translate import Translator
from onnxjit.ir.scalar import Load, walk
from onnxjit.passes.pipeline import make_plan

pytestmark = pytest.mark.parametrize("dynamic", [False, True])
NUMBERS = {"half": 0.5, "one": 1, "two": 2, "root": 2**0.5, "tiny": 1e-5}
CONSTANTS = {name: np.float32(value) for name, value in NUMBERS.items()} | {"last": [-1]}


def plan(body, shape, dynamic, **weights):
    """The plan for a model of x. With `dynamic`, its first axis is a symbol."""
    x = ir.placeholder("x", [ir.Symbol("n", 0, ir.dims.MAX_EXTENT), *shape[1:]] if dynamic else shape, ir.dtypes.F32)
    translator = Translator(model(body, {"x": noise(*shape)}, CONSTANTS | weights), None)
    with ir.Trace() as trace:
        graph = trace.graph([x], translator.outputs({"x": x}))
    return make_plan(graph, Selector(HOST, False))


def kinds(plan):
    """For each stage, its kernels. A convolution's result needs a loop at the very end, to become channels-first."""
    return ["+".join(kernel.kind for kernel in stage.kernels) for stage in plan.stages()]


LAYER_NORM = """m = ReduceMean(x, last) d = Sub(x, m) s = Pow(d, two) v = ReduceMean(s, last) e = Add(v, tiny)
    r = Sqrt(e) n = Div(d, r) g = Mul(n, w) y = Add(g, w)"""
ATTENTION = """k = Transpose<perm=[0, 1, 3, 2]>(x) p = MatMul(x, k) d = Div(p, root) s = Add(d, mask)
    a = Softmax(s) y = MatMul(a, x)"""


def test_a_spelled_layer_norm_is_one_kernel(dynamic):
    assert kinds(plan(LAYER_NORM, (2, 5, 48), dynamic, w=noise(48))) == ["normalize"]


def test_a_norm_about_another_centre_is_not_taken_for_layer_norm(dynamic):
    body = LAYER_NORM.replace("Pow(d, two)", "Pow(x, two)")
    assert "normalize" not in kinds(plan(body, (2, 5, 48), dynamic, w=noise(48)))


def test_bias_and_gelu_are_the_epilogue_of_a_product(dynamic):
    body = "p = MatMul(x, w) h = Add(p, b) d = Div(h, root) e = Erf(d) s = Add(e, one) m = Mul(h, s) y = Mul(m, half)"
    assert kinds(plan(body, (2, 5, 48), dynamic, w=noise(48, 32), b=noise(32))) == ["contract"]


def test_spelled_attention_is_one_kernel(dynamic):
    assert kinds(plan(ATTENTION, (2, 3, 10, 16), dynamic, mask=noise(10))) == ["attention"]


def test_attention_that_zeroes_fully_masked_rows_is_one_kernel(dynamic):
    body = """s = MatMul(x, k) m = Add(s, mask) p = Softmax(m) bad = IsNaN(p) safe = Where(bad, zero, p)
        y = MatMul(safe, v)"""
    mask = np.where(np.tri(5, 20, -1), 0, -np.inf).astype(np.float32)
    weights = {"k": noise(2, 16, 20), "v": noise(2, 20, 16), "mask": mask, "zero": np.float32(0)}
    assert kinds(plan(body, (2, 5, 16), dynamic, **weights)) == ["attention"]
    feed = {"x": noise(2, 5, 16)}
    powers = np.exp(feed["x"].astype(np.float64) @ weights["k"] + mask)
    expected = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300) @ weights["v"]
    np.testing.assert_allclose(run_model(model(body, feed, weights), feed)[0], expected, atol=1e-5)


def test_attention_whose_weights_are_used_again_keeps_them(dynamic):
    body = ATTENTION.replace("y = MatMul(a, x)", "o = MatMul(a, x) y = Concat<axis=3>(o, a)")
    assert "attention" not in kinds(plan(body, (2, 3, 10, 16), dynamic, mask=noise(10)))


@pytest.mark.parametrize("activation", ["Relu(c)", "HardSwish(c)", "Swish(c)", "Mish(c)"])
def test_activation_and_residual_are_the_epilogue_of_a_convolution(activation, dynamic):
    body = f"h = Conv(x, w) c = Conv(h, w, b) a = {activation} y = Add(a, h)"
    assert kinds(plan(body, (1, 16, 9, 9), dynamic, w=noise(16, 16, 1, 1), b=noise(16))) == [
        "contract",
        "contract",
        "loop",
    ]


def test_producers_write_into_a_concatenation(dynamic):
    body = "a = MatMul(x, w) r = Relu(a) b = MatMul(x, v) s = Softmax(x) y = Concat<axis=1>(r, b, s)"
    assert kinds(plan(body, (5, 48), dynamic, w=noise(48, 8), v=noise(48, 20))) == ["contract", "contract", "softmax"]


def test_nothing_is_transposed_between_convolutions(dynamic):
    body = """a = Conv(x, w) b = Relu(a) c = MaxPool<kernel_shape=[2, 2]>(b) d = Conv(c, w) e = Add(c, d)
        f = Conv(e, w) g = Concat<axis=1>(e, f) y = Conv(g, v)"""
    found = kinds(plan(body, (1, 16, 9, 9), dynamic, w=noise(16, 16, 1, 1), v=noise(8, 32, 1, 1)))
    assert "+".join(found).split("+") == ["contract", "window", "contract", "contract", "contract", "loop"]


def test_a_depthwise_convolution_shares_a_stage_with_the_pointwise_one_before_it(dynamic):
    body = "h = Conv(x, w) a = Conv(h, w) r = Relu(a) y = Conv<group=16, pads=[1, 1, 1, 1]>(r, d)"
    found = kinds(plan(body, (1, 16, 9, 9), dynamic, w=noise(16, 16, 1, 1), d=noise(16, 1, 3, 3)))
    assert found == ["contract", "contract+window", "loop"]


@pytest.mark.parametrize("activation", ["Relu", "HardSwish", "Swish"])
def test_an_activation_between_convolutions_is_an_epilogue_and_not_a_prologue(activation, dynamic):
    body = f"c = Conv(x, w, b) a = {activation}(c) y = Conv(a, w)"
    stages = list(plan(body, (1, 16, 9, 9), dynamic, w=noise(16, 16, 1, 1), b=noise(16)).stages())
    assert len(stages) == 3 and isinstance(stages[1].kernels[0].operands[0].value, Load)


def test_chained_resizes_do_not_multiply_their_taps(dynamic):
    def most_loads(count):
        names = ["x", *(f"r{number}" for number in range(count - 1)), "y"]
        body = " ".join(f'{b} = Resize<mode="linear">({a}, , scales)' for a, b in pairwise(names))
        stages = plan(body, (1, 3, 8, 8), dynamic, scales=np.float32([1, 1, 1.5, 1.5])).stages()
        kernels = [kernel for stage in stages for kernel in stage.kernels]
        return max(sum(isinstance(scalar, Load) for scalar in walk(kernel.output.value)) for kernel in kernels)

    assert most_loads(4) == most_loads(1)


def test_a_cheap_step_is_not_repeated_all_along_a_chain(dynamic):
    names = ["x", *(f"x{number}" for number in range(30)), "y"]
    body = " ".join(f"m{a} = ReduceMax({a}, last) {b} = Sub({a}, m{a})" for a, b in pairwise(names))
    assert max(len(stage.kernels[0].reads()) for stage in plan(body, (4, 48), dynamic).stages()) <= 6


def test_concats_of_concats_copy_each_part_once(dynamic):
    body = "a = Neg(x) b = Concat<axis = 1>(a, x) c = Concat<axis = 1>(x, x) y = Concat<axis = 0>(b, c)"
    assert kinds(plan(body, (5, 48), dynamic)) == ["loop"] * 4


DENSE_BLOCK = """a = MatMul(x, w) b = MatMul(a, w) c = Concat<axis = 1>(a, b) d = MatMul(c, v)
    e = Concat<axis = 1>(a, b, d) y = Softmax(e)"""


def test_a_dense_block_copies_nothing(dynamic):
    found = kinds(plan(DENSE_BLOCK, (5, 48), dynamic, w=noise(48, 48), v=noise(96, 48)))
    assert found == ["contract", "contract", "contract", "softmax"]


def test_an_output_that_extends_an_input_starts_with_its_copy(dynamic):
    body = "a = Tanh(x) c = Concat<axis = 0>(x, a) m = Softmax<axis = 0>(c) y = Concat<axis = 0>(x, a, m)"
    found = plan(body, (5, 48), dynamic)
    kernels = (kernel for stage in found.stages() for kernel in stage.kernels)
    assert (found.inputs[0], found.outputs[0]) in [(kernel.copies, kernel.writes()) for kernel in kernels]


def test_a_part_that_is_read_flattened_keeps_a_dense_buffer(dynamic):
    body = """a = MatMul(x, w) c = Concat<axis = 2>(a, a) s = Softmax(c) f = Flatten(a) t = Softmax(f)
        g = Flatten(s) y = Concat<axis = 1>(g, t)"""
    assert kinds(plan(body, (5, 3, 48), dynamic, w=noise(48, 48))).count("loop") == 3


def test_a_pointwise_convolution_follows_the_average_pool_that_it_fed(dynamic):
    body = "c = Conv(x, w) y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(c)"
    assert kinds(plan(body, (1, 16, 8, 8), dynamic, w=noise(32, 16, 1, 1)))[:2] == ["window", "contract"]


def test_a_convolution_of_one_pixel_keeps_one_tap(dynamic):
    stages = plan("y = Conv<pads = [1, 1, 1, 1]>(x, w)", (5, 48, 1, 1), dynamic, w=noise(32, 48, 3, 3)).stages()
    assert [kernel.operands[1].shape for stage in stages for kernel in stage.kernels] == [(1, 48, 32)]
