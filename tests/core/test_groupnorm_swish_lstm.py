"""GroupNormalization, Swish and LSTM."""

import ml_dtypes
import numpy as np
import pytest
from core import oracles
from core.harness import FLOATS, STYLES, assert_close, attributes, case, image_axes
from models import noise, run_model

from onnxjit import ir
from onnxjit.frontend import reader
from onnxjit.frontend.translate import Translator
from onnxjit.passes.pipeline import make_plan

pytestmark = pytest.mark.usefixtures("instruction_set")

GROUPINGS = [(channels, groups) for channels in (1, 6, 24) for groups in (1, 2, 3, 4) if channels % groups == 0]
SWISHES = {
    "operator": "y = Swish(z)",
    "product": "gate = Sigmoid(z) y = Mul(z, gate)",
    "commuted": "gate = Sigmoid(z) y = Mul(gate, z)",
}
ANCHORS = ["Conv", "depthwise Conv", "GroupNormalization"]
DIRECTIONS = ["forward", "reverse", "bidirectional"]


def check_group_norm(x, groups, fed, dynamic, epsilon=None, tolerance=None):
    scale, bias = noise(2, x.shape[1], seed=1, dtype=x.dtype)
    body = f"y = GroupNormalization{attributes(num_groups=groups, epsilon=epsilon)}(x, scale, bias)"
    (y,) = run_model(*case(body, {"x": x}, {"scale": scale, "bias": bias}, fed, dynamic and {"x": image_axes(x)}))
    assert_close(y, oracles.group_norm(x, scale, bias, groups, epsilon or 1e-5), x.dtype, tolerance)


@pytest.mark.grid(14, 200, rank=[2, 3, 4, 5], grouping=GROUPINGS, side=[10, 20, 65, 128], **STYLES)
def test_group_norm(rank, grouping, side, fed, dynamic):
    channels, groups = grouping
    sides = {2: (), 3: (side,), 4: (side, side), 5: (3, side, side)}[rank]
    x = noise(2, channels, *sides) + noise(2, channels, *[1] * len(sides), seed=2, scale=2)
    check_group_norm(x, groups, fed, dynamic)


@pytest.mark.grid(4, 32, dtype=FLOATS, epsilon=[None, 0.25], **STYLES)
def test_group_norm_in_each_type(dtype, epsilon, fed, dynamic):
    # Squares of these overflow float16.
    x = noise(2, 6, 10, 20, scale=1 if epsilon else 300, dtype=dtype)
    check_group_norm(x, 3, fed, dynamic, epsilon)


@pytest.mark.grid(4, 48, mean=[1e3, -1e4], side=[10, 65, 128], groups=[1, 4], **STYLES)
def test_group_norm_when_the_mean_dwarfs_the_spread(mean, side, groups, fed, dynamic):
    # Allow for the mean's rounding to float32. The difference of raw squares would be off by mean times as much.
    x = np.float32(mean) + noise(2, 24, side, side)
    check_group_norm(x, groups, fed, dynamic, tolerance=abs(mean) * 2**-23)


@pytest.mark.grid(4, 24, form=list(SWISHES), dtype=FLOATS, dynamic=[False, True])
def test_swish(form, dtype, dynamic):
    z = np.concatenate([noise(3, 67, scale=3), np.linspace(-8, 8, 67)[None]]).astype(dtype)
    (y,) = run_model(*case(SWISHES[form], {"z": z}, shapes=dynamic and {"z": ["rows", "columns"]}))
    rounds_twice = form != "operator" and z.itemsize == 2
    assert_close(y, oracles.swish(z), dtype, float(ml_dtypes.finfo(dtype).eps) if rounds_twice else None)


@pytest.mark.grid(3, 6, alpha=[-2.0, 0.0, 1.702], dynamic=[False, True])
def test_swish_alpha_and_extremes(alpha, dynamic):
    z = np.concatenate([noise(50, scale=3), [-1e30, -200, -90, 0, 90, 200, 1e30]]).astype(np.float32)
    (y,) = run_model(*case(f"y = Swish{attributes(alpha=alpha)}(z)", {"z": z}, shapes=dynamic and {"z": ["n"]}))
    np.testing.assert_allclose(y, oracles.swish(z, np.float32(alpha)), 1e-5, 1e-6)


def anchored(anchor, tail, fed, dynamic):
    """A model in which `tail` reads the Conv's or GroupNormalization's result z, its feed, and z."""
    x, b = noise(2, 8, 10, 11), noise(8, seed=2)
    if anchor == "GroupNormalization":
        w = noise(8, seed=1)
        body, z = "z = GroupNormalization<num_groups=2>(x, w, b)", oracles.group_norm(x, w, b, 2)
    else:
        groups = 8 if anchor == "depthwise Conv" else 1
        w = noise(8, 8 // groups, 3, 3, seed=1, scale=0.2)
        body, z = f"z = Conv<group={groups}>(x, w, b)", oracles.conv(x, w, b, groups)
    return *case(f"{body} {tail}", {"x": x}, {"w": w, "b": b}, fed, dynamic and {"x": image_axes(x)}), z


@pytest.mark.grid(6, 36, anchor=ANCHORS, form=list(SWISHES), **STYLES)
def test_swish_after_an_anchor(anchor, form, fed, dynamic):
    proto, feed, z = anchored(anchor, SWISHES[form], fed, dynamic)
    assert_close(run_model(proto, feed)[0], oracles.swish(z))


class PlainDevice:
    """Has a kernel for every anchor and chains none, so that only fusion can make kernels fewer."""

    def select(self, graph):
        return graph

    def can_chain(self, producer, consumer):
        return False


def kernel_count(proto):
    inputs = {}
    for value in reader.signature(proto)["inputs"]:
        shape = [n if isinstance(n, int) else ir.Symbol(n, 0, ir.dims.MAX_EXTENT) for n in value["sizes"]]
        inputs[value["name"]] = ir.placeholder(value["name"], shape, np.dtype(value["dtype"]))
    with ir.Trace() as trace:
        graph = trace.graph(list(inputs.values()), Translator(proto, None).outputs(inputs))
    return sum(len(stage.kernels) for stage in make_plan(graph, PlainDevice()).stages())


@pytest.mark.grid(9, 36, anchor=ANCHORS, form=list(SWISHES), **STYLES)
def test_swish_costs_no_kernel(anchor, form, fed, dynamic):
    bare, activated = (anchored(anchor, tail, fed, dynamic)[0] for tail in ("y = Identity(z)", SWISHES[form]))
    assert kernel_count(activated) == kernel_count(bare) <= 2


def check_lstm(direction, length, batch, width, hidden, fed, dynamic, optional=False):
    count, x = 2 if direction == "bidirectional" else 1, noise(length, batch, width)
    weights = {
        "w": noise(count, 4 * hidden, width, seed=1, scale=width**-0.5),
        "r": noise(count, 4 * hidden, hidden, seed=2, scale=hidden**-0.5),
        "b": noise(count, 8 * hidden, seed=3, scale=0.3),
    }
    zeros = np.zeros((count, batch, hidden), np.float32)
    extras = {"lengths": np.full(batch, length), "h0": zeros, "c0": zeros}
    if optional:
        h0, c0 = noise(2, *zeros.shape, seed=4)
        extras = {"lengths": np.linspace(1, length, batch).astype(np.int32)[::-1].copy(), "h0": h0, "c0": c0}
    names = ", ".join(["x", *weights, *(extras if optional else ())])
    body = f"y, h, c = LSTM{attributes(direction=direction, hidden_size=hidden)}({names})"
    state = [count, "batch", hidden]
    shapes = dynamic and {"x": ["length", "batch", width], "lengths": ["batch"], "h0": state, "c0": state}
    outputs = run_model(
        *case(body, {"x": x} | (extras if optional else {}), weights, fed, shapes, outputs=("y", "h", "c"))
    )
    for actual, expected in zip(outputs, oracles.lstm(x, *weights.values(), *extras.values(), direction), strict=True):
        assert_close(actual, expected)


@pytest.mark.grid(
    18,
    280,
    direction=DIRECTIONS,
    length=[1, 4, 16],
    batch=[1, 2, 4],
    width=[1, 3, 7, 8, 13, 32],
    hidden=[1, 3, 7, 15, 16, 32],
    **STYLES,
)
def test_lstm(direction, length, batch, width, hidden, fed, dynamic):
    check_lstm(direction, length, batch, width, hidden, fed, dynamic)


@pytest.mark.grid(3, 24, direction=DIRECTIONS, hidden=[7, 32], **STYLES)
def test_lstm_with_lengths_and_initial_states(direction, hidden, fed, dynamic):
    check_lstm(direction, 16, 4, 13, hidden, fed, dynamic, optional=True)
