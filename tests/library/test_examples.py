import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_fine_tuning_lowers_the_loss():
    before, after = example("fine_tune")["main"]()
    assert after < before / 2


def test_the_custom_operator_has_the_right_value_and_gradient():
    x, y, dx = example("custom_operator")["main"]()
    np.testing.assert_allclose(y, 2 * (x + np.sin(3 * x) ** 2 / 3), atol=1e-5)
    np.testing.assert_allclose(dx, 2 * (1 + np.sin(6 * x)), atol=1e-5)


def test_the_saliency_map_is_brightest_on_the_object(request, tmp_path):
    if not request.config.getoption("full"):
        pytest.skip("it downloads a model: use --full")
    saliency = example("saliency")
    heat = saliency["main"](None, tmp_path / "map.png")
    x0, y0, x1, y1 = saliency["BALL"]
    assert heat[y0:y1, x0:x1].mean() > 1.5 * heat.mean()
    assert saliency["Image"].open(tmp_path / "map.png").size == (672, 224)
