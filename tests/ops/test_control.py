"""If, Loop and Scan."""

import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument

pytestmark = pytest.mark.parametrize("dynamic", [False, True])
X = noise(4, 3)
NUMBERS = {"zero": 0, "one": 1, "first": [0], "second": [1]}


def check(body, feed, expected, dynamic, opset=24):
    names = ("y", "z", "w")[: len(expected)]
    outputs = run_model(model(body, feed, NUMBERS, names, opset), feed, dynamic)
    for actual, wanted in zip(outputs, expected, strict=True):
        assert actual.shape == np.shape(wanted)
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-6)


def branches(then, otherwise):
    return f"<then_branch = g () => (r) {{ {then} }}, else_branch = g () => (r) {{ {otherwise} }}>"


@pytest.mark.parametrize("taken", [False, True])
@pytest.mark.parametrize(
    ("otherwise", "expected"),
    [("r = Abs(x)", np.abs(X)), ("r = Concat<axis=0>(x, x)", np.vstack([X, X])), ("r = Unsqueeze(x, first)", X[None])],
    ids=["same shape", "other size", "other rank"],
)
def test_if(dynamic, taken, otherwise, expected):
    body = f"a = If(c) {branches('r = Neg(x)', otherwise)} y = Add(a, a)"
    check(body, {"x": X, "c": np.array([taken])}, [-2 * X if taken else 2 * expected], dynamic)


def test_a_branch_that_does_not_fit_fails_only_when_taken(dynamic):
    body = f"y = If(c) {branches('r = MatMul(x, x)', 'r = Neg(x)')}"
    check(body, {"x": X, "c": np.array(False)}, [-X], dynamic)
    with pytest.raises(InvalidArgument, match=r"^MatMul node 'r': cannot multiply"):
        check(body, {"x": X, "c": np.array(True)}, [X], dynamic)


@pytest.mark.parametrize("rows", [1, 4])
def test_if_on_a_dimension_decides_a_rank(dynamic, rows):
    body = f"""shape = Shape(x) n = Gather(shape, zero) c = Equal(n, one)
        y = If(c) {branches("r = Squeeze(x, first)", "r = Identity(x)")}"""
    check(body, {"x": X[:rows]}, [X[:rows].squeeze()], dynamic)


def test_branches_must_agree_in_type(dynamic):
    with pytest.raises(InvalidArgument, match=r"^If node 'y': the branches must agree"):
        check(f"y = If(c) {branches('r = Neg(x)', 'r = Shape(x)')}", {"x": X, "c": np.array(True)}, [X], dynamic)


@pytest.mark.parametrize("count", [-1, 0, 1, 3])
def test_loop_with_a_growing_state_and_a_scan(dynamic, count):
    body = """y, z = Loop(n, "", x) <body = g (i, c, s) => (c, grown, total) {
        grown = Concat<axis=0>(s, x) total = ReduceSum<keepdims=0>(s, first) }>"""
    runs = max(count, 0)
    totals = np.arange(1, runs + 1)[:, None] * X.sum(0)
    check(body, {"x": X, "n": np.array(count)}, [np.tile(X, (runs + 1, 1)), totals], dynamic)


@pytest.mark.parametrize(("start", "steps"), [(True, [0, 1, 2]), (False, [])])
def test_while_loop_with_a_shrinking_state(dynamic, start, steps):
    body = """y, z = Loop("", go, x) <body = g (i, c, s) => (again, rest, i) {
        n = Shape<end=1>(s) rest = Slice(s, second, n) left = Shape<end=1>(rest) again = Greater(left, one) }>"""
    check(body, {"x": X, "go": np.array(start)}, [X[len(steps) :], steps], dynamic)


@pytest.mark.parametrize("count", [0, 1, 4])
def test_loop_whose_state_gains_a_rank(dynamic, count):
    body = """y, z = Loop(n, "", start) <body = g (i, c, s) => (c, total, i) {
        row = Gather(x, i) total = Add(s, row) }>"""
    feed = {"x": X, "n": np.array(count), "start": np.array(1, np.float32)}
    check(body, feed, [1 + X[:count].sum(0) if count else 1, range(count)], dynamic)


def test_loop_counter_declared_as_a_vector(dynamic):
    body = 'n = Shape<end=1>(x) y = Loop(n, "") <body = g (int64[1] i, bool[1] c) => (c, r) { r = Gather(x, i) }>'
    check(body, {"x": X}, [X[:, None]], dynamic)


def test_nested_loops_and_branches(dynamic):
    choice = branches("row = Slice(x, first, second) r = Concat<axis=0>(t, row)", "r = Neg(t)")
    body = f"""n = Shape<end=1>(x)
        y = Loop(n, "", x) <body = g (i, c, s) => (c, inner) {{
            inner = Loop(i, "", s) <body = g (j, d, t) => (d, u) {{ early = Less(j, one) u = If(early) {choice} }}>
        }}>"""
    expected = X
    for j in (j for i in range(len(X)) for j in range(i)):
        expected = np.vstack([expected, X[:1]]) if j < 1 else -expected
    check(body, {"x": X}, [expected], dynamic)


def test_scan_outputs_must_keep_their_shape(dynamic):
    body = """y, z = Loop(n, "", x) <body = g (i, c, s) => (c, grown, s) { grown = Concat<axis=0>(s, x) }>"""
    with pytest.raises(InvalidArgument, match=r"^Loop node 'y': .*shape"):
        check(body, {"x": X, "n": np.array(2)}, [X, X], dynamic)


SUM = "body = g (s, a, b) => (t, t, a) { p = Mul(a, b) t = Add(s, p) }"


@pytest.mark.parametrize("length", [0, 4])
def test_scan_axes_and_directions(dynamic, length):
    a, b, start = noise(length, 3), noise(3, length, seed=1), noise(3)
    body = f"""y, z, w = Scan(start, u, v) <{SUM}, num_scan_inputs=2, scan_input_axes=[0, -1],
        scan_input_directions=[0, 1], scan_output_axes=[-1, 0], scan_output_directions=[0, 1]>"""
    products = a * b.T[::-1]
    expected = [start + products.sum(0), (start + products.cumsum(0)).T, a[::-1]]
    check(body, {"start": start, "u": a, "v": b}, expected, dynamic)


def test_scan_inputs_must_agree_in_length(dynamic):
    body = f"y, z, w = Scan(start, u, v) <{SUM}, num_scan_inputs=2>"
    with pytest.raises(InvalidArgument, match=r"^Scan node 'y': its inputs must agree in length, got 4 and 2"):
        check(body, {"start": X[0], "u": X, "v": X[:2]}, [X], dynamic)


def test_scan_8_with_lengths(dynamic):
    a, b, start, lengths = noise(3, 4, 2), noise(3, 4, 2, seed=1), noise(3, 2), np.array([4, 0, 2])
    final, sums, copies = start.copy(), np.zeros_like(a), np.zeros_like(a)
    for row, length in enumerate(lengths):
        for step in range(length):
            final[row] += a[row, step] * b[row, length - 1 - step]
            sums[row, step], copies[row, step] = final[row], a[row, step]
    body = f"y, z, w = Scan(lengths, start, u, v) <{SUM}, num_scan_inputs=2, directions=[0, 1]>"
    check(body, {"lengths": lengths, "start": start, "u": a, "v": b}, [final, sums, copies], dynamic, opset=8)


def test_a_loop_that_never_runs_gives_scans_their_declared_sizes(dynamic):
    body = """y = Loop(n, "") <body = g (int64 i, bool c) => (bool c, float[2] row) {
        first = Unsqueeze(i, zero) end = Add(first, two) row = Slice(x, first, end) }>"""
    feed = {"x": noise(5), "n": np.array(0)}
    proto = model(body, feed, {"zero": [0], "two": [2]})
    assert run_model(proto, feed, dynamic)[0].shape == (0, 2)
    (y,) = run_model(proto, feed | {"n": np.array(2)}, dynamic)
    np.testing.assert_array_equal(y, [feed["x"][:2], feed["x"][1:3]])


def test_empty_rows_of_a_loop_that_never_runs_have_their_declared_size_too(dynamic):
    body = 'y = Loop(n, "") <body = g (int64 i, bool c) => (bool c, float[2] row) { row = Neg(x) }>'
    feed = {"x": noise(0), "n": np.array(0)}
    assert run_model(model(body, feed), feed, dynamic)[0].shape == (0, 2)
