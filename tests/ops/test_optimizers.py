import numpy as np
import onnx
import pytest
from models import model, run_model

from onnxjit.errors import InvalidArgument


def step(node, number, states):
    """The result for x = 1 with a gradient of 2, at a rate of 0.5, when each kind of state is 4."""
    feed = {"rate": np.array(0.5, np.float32), "t": np.array(number), "x": np.float32([1]), "g": np.float32([2])}
    proto = model(f"y = ai.onnx.preview.training.{node}(rate, t, x, g{', s' * states})", feed, {"s": np.float32([4])})
    proto.opset_import.append(onnx.helper.make_opsetid("ai.onnx.preview.training", 1))
    return run_model(proto, feed)[0].item()


MOMENTUM = 'Momentum<alpha=0.5, beta=0.25, norm_coefficient=0.0, mode="{}">'


@pytest.mark.parametrize(
    ("node", "states", "first", "later"),
    [
        (MOMENTUM.format("standard"), 1, -1, -0.25),
        (MOMENTUM.format("nesterov"), 1, -1, -0.625),
        ("Adagrad<decay_factor=0.5>", 1, 1 - 8**-0.5, 1 - 8**-0.5 / 2),
        ("Adam<alpha=0.5, beta=0.8, norm_coefficient_post=0.5>", 2, 0.125, 0.2),
    ],
)
def test_later_steps_differ_from_the_first(node, states, first, later):
    assert [step(node, number, states) for number in (0, 2)] == pytest.approx([first, later], abs=1e-6)


@pytest.mark.parametrize(("node", "message"), [("Adam", "4 inputs for each"), (MOMENTUM.format("fast"), "mode must")])
def test_refusals(node, message):
    with pytest.raises(InvalidArgument, match=message):
        step(node, 0, 1)
