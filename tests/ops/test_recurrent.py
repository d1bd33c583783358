"""Recurrent layers against their equations, one row and one step at a time."""

import numpy as np
import pytest
from models import model, noise, run_model, with_dynamic_sizes
from peer import onnxruntime_results

import onnxjit
from onnxjit.errors import InvalidArgument

pytestmark = pytest.mark.parametrize("dynamic", [False, True])

HIDDEN = 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rnn(function):
    return lambda d, x, r, b, h, c: (function(d, x[0] + r[0] @ h + b[0]), c)


def gru(linear_before_reset):
    def step(d, x, r, b, h, c):
        update, reset = sigmoid(x[:2] + r[:2] @ h + b[:2])
        hidden = reset * (r[2] @ h + b[2]) if linear_before_reset else r[2] @ (reset * h) + b[2]
        return (1 - update) * np.tanh(x[2] + hidden) + update * h, c

    return step


def lstm(clip=np.inf, coupled=False):
    def step(d, x, r, b, h, c):
        i, o, f, g = np.clip(x + r @ h + b, -clip, clip)
        c = (1 - sigmoid(i) if coupled else sigmoid(f)) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c

    return step


def weights_for(kind):
    rows = GATES[kind] * HIDDEN
    return {"w": noise(2, rows, 4, scale=0.5), "r": noise(2, rows, HIDDEN, scale=0.5), "b": noise(2, 2 * rows)}


def unrolled(step, x, lengths, initial, w, r, b):
    y, last = np.zeros((len(x), *initial.shape)), np.zeros(initial.shape)
    for d, row in np.ndindex(initial.shape[:2]):
        h, c, biases = initial[d, row], 0, b[d].reshape(2, -1, HIDDEN)
        for t in range(lengths[row])[:: -1 if d else 1]:
            inputs = (w[d] @ x[t, row]).reshape(-1, HIDDEN) + biases[0]
            h, c = step(d, inputs, r[d].reshape(-1, HIDDEN, HIDDEN), biases[1], h, c)
            y[t, d, row] = last[d, row] = h
    return y, last


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("kind", "given", "step"),
    [
        ("RNN", "", rnn(lambda _, x: np.tanh(x))),
        (
            "RNN",
            ', activations=["Softsign", "HardSigmoid"], activation_alpha=[0.3]',
            rnn(lambda d, x: np.clip(0.3 * x + 0.5, 0, 1) if d else x / (1 + abs(x))),
        ),
        ("GRU", "", gru(False)),
        ("GRU", ", linear_before_reset=1", gru(True)),
        ("LSTM", "", lstm()),
        ("LSTM", ", clip=0.5, input_forget=1", lstm(0.5, True)),
    ],
)
def test_both_directions_with_ragged_lengths(kind, given, step, layout, dynamic):
    x, lengths, initial, weights = noise(6, 4, 4), np.int32([3, 6, 1, 0]), noise(2, 4, HIDDEN), weights_for(kind)
    feed = {"x": x.swapaxes(0, layout), "lengths": lengths, "initial": initial.swapaxes(0, layout)}
    body = f'y, h = {kind}<direction="bidirectional", layout={layout}{given}>(x, w, r, b, lengths, initial)'
    outputs = run_model(model(body, feed, weights, ["y", "h"]), feed, dynamic)
    for got, expected in zip(outputs, unrolled(step, x, lengths, initial, **weights), strict=True):
        np.testing.assert_allclose(np.moveaxis(got, 0, -2) if layout else got, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "lengths", "message"),
    [
        ('direction="bidirectional"', [7], r"outside \[0, 6\]"),
        ('direction="bidirectional"', [1, 1], "sequence_lens must have shape"),
        ('direction="bidirectional", activations=["Tanh"]', [1], "activations must be 6"),
        ('direction="reverse"', [1], "W must have shape"),
    ],
)
def test_refusals(given, lengths, message, dynamic):
    feed = {"x": noise(6, 1, 4), "lengths": np.int32(lengths)}
    with pytest.raises(InvalidArgument, match=message):
        run_model(model(f"y = LSTM<{given}>(x, w, r, b, lengths)", feed, weights_for("LSTM")), feed, dynamic)


@pytest.mark.parametrize(("kind", "hidden", "batch"), [("LSTM", 150, 1), ("GRU", 301, 3), ("RNN", 400, 2)])
@pytest.mark.parametrize(("direction", "threads"), [("forward", 2), ("reverse", 3), ("bidirectional", 5)])
def test_threads_share_the_columns_of_a_step(kind, hidden, batch, direction, threads, dynamic):
    directions, rows = 1 + (direction == "bidirectional"), GATES[kind] * hidden
    weights = {"w": noise(directions, rows, 4, scale=0.5), "r": noise(directions, rows, hidden, scale=0.05)}
    feed = {"x": noise(9, batch, 4)}
    proto = model(f'y = {kind}<hidden_size = {hidden}, direction = "{direction}">(x, w, r)', feed, weights)
    options = onnxjit.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxjit.InferenceSession((with_dynamic_sizes(proto) if dynamic else proto).SerializeToString(), options)
    (expected,) = onnxruntime_results(proto, feed)
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-5, strict=True)
