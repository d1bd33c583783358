import ml_dtypes
import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument

pytestmark = pytest.mark.parametrize("dynamic", [False, True])


def run(body, dynamic, weights=None, opset=24, **feed):
    feed = {name: np.asarray(value) for name, value in feed.items()}
    return run_model(model(body, feed, weights, opset=opset), feed, dynamic)[0]


@pytest.mark.parametrize("at", [np.array(-1), np.array([[0, -3], [2, 2]], np.int32), np.zeros((0, 2), np.int64)])
def test_gather(dynamic, at):
    x = noise(2, 3, 4)
    np.testing.assert_array_equal(run("y = Gather<axis=-2>(x, at)", dynamic, x=x, at=at), x[:, at], strict=True)
    np.testing.assert_array_equal(run("y = Gather<axis=1>(x, at)", dynamic, {"at": at}, x=x), x[:, at], strict=True)


def test_gather_elements_with_smaller_indices(dynamic):
    y = run("y = GatherElements<axis=1>(x, at)", dynamic, x=np.arange(12).reshape(3, 4), at=[[-1], [1]])
    assert y.tolist() == [[3], [5]]


@pytest.mark.parametrize(("batch", "depth"), [(0, 0), (0, 1), (0, 4), (1, 2), (2, 1), (2, 2)])
def test_gather_nd(dynamic, batch, depth):
    x = noise(2, 3, 7, 5)
    sizes = np.array(x.shape[batch : batch + depth], np.int64)
    at = np.random.default_rng(0).integers(-sizes, sizes, (*x.shape[:batch], 6, depth))
    rows = [x[(*row[:batch], *at[row])] for row in np.ndindex(at.shape[:-1])]
    expected = np.reshape(rows, at.shape[:-1] + x.shape[batch + depth :])
    y = run(f"y = GatherND<batch_dims={batch}>(x, at)", dynamic, x=x, at=at)
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefd", ml_dtypes.bfloat16])
def test_gather_nd_keeps_the_type(dynamic, dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    np.testing.assert_array_equal(run("y = GatherND(x, at)", dynamic, x=x, at=[[-1]]), x[1:], strict=True)


@pytest.mark.parametrize(
    ("batch", "at", "message"),
    [
        (0, [[4, 0]], "index 4 is out of range"),
        (0, [[1, 5]], "index 5 is out of range"),
        (0, [[2, -6]], "index -6 is out of range"),
        (0, [[2**32, 0]], "is out of range"),
        (1, [[0], [0]], "batch dimension 0 is 4 in data but 2 in indices"),
        (1, [[0, 0]] * 4, "must not exceed the data's rank"),
        (2, [[0]] * 4, "batch_dims must be"),
        (0, 0, "got a scalar"),
    ],
)
def test_gather_nd_refuses(dynamic, batch, at, message):
    body = f"y = GatherND<batch_dims={batch}>(x, at)"
    with pytest.raises(InvalidArgument, match=f"GatherND.*{message}"):
        run(body, dynamic, x=noise(4, 5), at=at)
    with pytest.raises(InvalidArgument, match=f"GatherND.*{message}"):
        run(body, dynamic, {"at": np.array(at)}, x=noise(4, 5))


def test_scatter_nd_adds_every_duplicate(dynamic):
    rng = np.random.default_rng(0)
    at, updates = rng.integers(0, 3, (5000, 1)), rng.integers(1, 5, (5000, 16)).astype(np.float32)
    y = run('y = ScatterND<reduction="add">(x, at, u)', dynamic, x=np.ones((3, 16), np.float32), at=at, u=updates)
    np.testing.assert_array_equal(y, [1 + updates[at[:, 0] == row].sum(0) for row in range(3)])


def test_scatter_mean_of_integers_rounds_down_and_cannot_overflow(dynamic):
    top = 2**63 - 1
    body = 'y = ScatterElements<reduction="mean">(x, at, u)'
    y = run(body, dynamic, opset=29, x=[top, -1, 7], at=[0, 0, -2], u=[top, top - 1, -2])
    assert y.tolist() == [top - 1, -2, 7]


def test_scatter_nd_checks_the_updates(dynamic):
    with pytest.raises(InvalidArgument, match=r"updates must have shape \[1, 5\], got \[1, 1\]"):
        run("y = ScatterND(x, at, u)", dynamic, x=noise(4, 5), at=[[0]], u=noise(1, 1))


@pytest.mark.parametrize(("start", "message"), [(-1, "must not be negative"), (3, "index 4 is out of range")])
def test_tensor_scatter_stays_inside_the_cache(dynamic, start, message):
    with pytest.raises(InvalidArgument, match=message):
        run("y = TensorScatter(x, u, at)", dynamic, x=noise(1, 4, 3), u=noise(1, 2, 3), at=[start])


def test_one_hot_ignores_indices_out_of_range(dynamic):
    y = run("y = OneHot<axis=0>(at, depth, values)", dynamic, at=[-3, -2, 1, 2], depth=2.0, values=[0, 9])
    assert y.tolist() == [[0, 9, 0, 0], [0, 0, 9, 0]]


@pytest.mark.parametrize("length", [-1, 4])
def test_reverse_sequence_checks_the_lengths(dynamic, length):
    with pytest.raises(InvalidArgument, match="ReverseSequence"):
        run("y = ReverseSequence(x, lengths)", dynamic, x=noise(3, 1), lengths=[length])
