"""HardSigmoid is clamp(alpha * x + beta, 0, 1)."""

import numpy as np
import pytest
from core.harness import FLOATS, assert_close, attributes, case, wide
from models import noise, run_model

pytestmark = pytest.mark.usefixtures("instruction_set")

COEFFICIENTS = [-100.0, -37.25, -1.0, -0.2, 0.0, 0.2, 1.0, 61.7, 100.0]
SHAPES = [(), (0, 3), (1,), (7,), (3, 17), (2, 3, 9, 11), (70001,)]


@pytest.mark.grid(7, 56, shape=SHAPES, dtype=FLOATS, dynamic=[False, True])
def test_defaults(shape, dtype, dynamic):
    x = np.asarray(noise(*shape, scale=3, dtype=dtype))
    (y,) = run_model(*case("y = HardSigmoid(x)", {"x": x}, shapes=dynamic and {"x": [None] * x.ndim}))
    assert_close(y, np.clip(0.2 * wide(x) + 0.5, 0, 1), dtype)


@pytest.mark.grid(10, 140, alpha=COEFFICIENTS, beta=COEFFICIENTS, dynamic=[False, True])
def test_coefficients(alpha, beta, dynamic):
    # Half of the inputs lie around the slope, which is too narrow for noise to find.
    x = np.concatenate([noise(101), (np.linspace(-0.5, 1.5, 101) - beta) / (alpha or 1)]).astype(np.float32)
    body = f"y = HardSigmoid{attributes(alpha=alpha, beta=beta)}(x)"
    (y,) = run_model(*case(body, {"x": x}, shapes=dynamic and {"x": ["n"]}))
    assert_close(y, np.clip(np.float32(alpha) * wide(x) + np.float32(beta), 0, 1))
    assert y.min() >= 0 and y.max() <= 1


def test_non_finite_inputs():
    x = np.array([-np.inf, np.inf, np.nan, -2.5, 2.5, 0], np.float32)
    (y,) = run_model(*case("y = HardSigmoid(x)", {"x": x}))
    np.testing.assert_allclose(y, [0, 1, np.nan, 0, 1, 0.5], atol=1e-7)
