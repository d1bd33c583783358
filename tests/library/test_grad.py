import numpy as np
import pytest
from models import noise
from numpy.testing import assert_allclose, assert_array_equal

from onnxjit import grad, jit, ops, value_and_grad, vjp
from onnxjit.errors import InvalidArgument, Unsupported


def test_a_convolution_block_agrees_with_finite_differences():
    shapes = (2, 4, 5, 5), (8, 2, 3, 3), (8,), (8,)
    x, w, scale, bias = (noise(*shape, seed=seed, dtype=np.float64) for seed, shape in enumerate(shapes))

    @jit
    def block(x, w, scale, bias):
        h = ops.conv(x, w, group=2, pads=[1, 1, 1, 1])
        return ops.swish(ops.group_normalization(h, scale, bias, num_groups=4, stash_type=11))

    dx, dw = grad(lambda x, w: (block(x, w, scale, bias) ** 2).sum(), argnums=(0, 1))(x, w)
    u, v = noise(*x.shape, seed=7, dtype=np.float64), noise(*w.shape, seed=8, dtype=np.float64)
    above, below = ((block(x + step * u, w + step * v, scale, bias) ** 2).sum() for step in (1e-6, -1e-6))
    assert_allclose((dx * u).sum() + (dw * v).sum(), (above - below) / 2e-6, rtol=1e-6)


def test_the_side_that_is_not_chosen_gives_no_nan():
    entropy = grad(lambda x: ops.where(x > 0, x * ops.log(x), 0.0).sum())
    assert_allclose(entropy(np.array([-1, 0, 0.5])), [0, 0, np.log(0.5) + 1])
    skipping = grad(lambda w, x: ops.where(ops.is_nan(x), 0.0, ops.tanh(x * w)).sum())
    assert_allclose(skipping(np.array(0.5), np.array([np.nan, 2])), 2 / np.cosh(1) ** 2)
    assert np.isnan(grad(lambda w, x: ops.where(w > 0, x * w, 0.0).sum())(np.ones(1), np.full(1, np.nan))).all()


def test_gradients_are_nested_like_the_argument():
    x, weights = noise(3), {"w": noise(3, seed=1), "rest": [noise(2)]}
    (loss, extra), found = value_and_grad(lambda p, x: ((p["w"] * x).sum(), -x), has_aux=True)(weights, x)
    assert_allclose(loss, weights["w"] @ x, rtol=1e-6)
    assert_array_equal([extra, found["w"]], [-x, x])
    assert_array_equal(found["rest"], [[0, 0]])


def test_an_argument_is_not_confused_with_other_uses_of_its_value():
    x, fixed = noise(3), noise(3, seed=1)

    @jit
    def both(x):
        return grad(lambda y: (x * y).sum())(x), grad(lambda y: (y * y).sum())(fixed)

    assert_array_equal(both(x), [x, 2 * fixed])


def test_a_second_derivative_of_a_python_float():
    assert grad(grad(lambda x: x * x * x))(2.0) == 12


def test_vjp():
    x, dy = noise(3), noise(3, seed=1)
    y, dx = vjp(lambda x: {"a": x * 3, "b": x > 0})(x, output_gradients={"a": dy})
    assert_array_equal([y["a"], dx], [x * 3, dy * 3])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: grad(lambda x: x)(x), InvalidArgument, "one float"),
        (lambda x: grad(lambda x: x.sum())(x.astype(int)), InvalidArgument, "only floats"),
        (lambda x: grad(lambda x: x.sum(), argnums=1)(x), InvalidArgument, "argnums"),
        (lambda x: grad(lambda x: ops.floor(x).sum())(x), Unsupported, "Floor"),
        (lambda x: vjp(lambda x: (x, x))(x, output_gradients=x), InvalidArgument, "nested like"),
        (lambda x: vjp(lambda x: x)(x, output_gradients=x[:2]), InvalidArgument, "shape"),
    ],
)
def test_mistakes_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(noise(3))
