"""The steps between kernels: sizes, control flow, errors and threads."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices.comparison import assert_like_the_cpu, session_on
from models import model, noise

import onnxjit
from onnxjit.api.providers import CPU
from onnxjit.compiler import Compiler
from onnxjit.errors import Fail, InvalidArgument

COUNTING = "y = Loop<body = g (int64 i, bool go, float[] s) => (bool on, float[] t) { on = Identity(go) t = Cos(s) }>"


def test_new_sizes_and_a_second_session_compile_nothing(device, monkeypatch):
    proto = model("y = Add(x, w)", {"x": noise(2, 3)}, {"w": noise(3)}, shapes={"x": ["n", 3]})
    first = session_on(device.name, proto)
    monkeypatch.setattr(Compiler, "program", lambda *_: pytest.fail("it compiled"))
    for session in (first, session_on(device.name, proto)):
        for seed, rows in enumerate([2, 2, 2, 900, 0, 2, 900, 900]):
            x = noise(rows, 3, seed=seed)
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], x + noise(3), strict=True)


def test_a_broken_assumption_selects_the_general_variant(device):
    feeds = [{"a": noise(n), "b": noise(m, seed=1)} for n, m in [(4, 4), (4, 1), (1, 5)]]
    assert_like_the_cpu(device, model("y = Sub(a, b)", feeds[0]), *feeds, dynamic=True)


def test_a_size_that_depends_on_data(device):
    feeds = [{"x": (noise(300) > limit)} for limit in (0, 9, -9, 1)]
    assert_like_the_cpu(device, model("y = NonZero(x)", feeds[0]), *feeds)


def test_branches_of_different_sizes(device):
    branches = (
        "then_branch = t () => (float[] p) { p = Concat<axis=0>(x, x) },"
        "else_branch = e () => (float[] q) { q = Neg(x) }"
    )
    feeds = [{"c": np.array(flag), "x": noise(5, seed=seed)} for seed, flag in enumerate([True, False, True, True])]
    assert_like_the_cpu(device, model(f"z = If<{branches}>(c) y = Abs(z)", feeds[0]), *feeds)


def test_a_loop_with_a_growing_state_and_a_scan(device):
    body = (
        "g (int64 i, bool go, float[] s) => (bool on, float[] t, float[] row)"
        "{ k = Cast<to=1>(i) row = Mul(x, k) t = Concat<axis=0>(s, row) on = Less(i, last) }"
    )
    feeds = [{"n": np.array(n), "last": np.array(last), "x": noise(70)} for n, last in [(9, 99), (0, 9), (50, 3)]]
    assert_like_the_cpu(device, model(f"y, z = Loop<body = {body}>(n, , x)", feeds[0], outputs="yz"), *feeds, *feeds)


def test_text_is_handled_by_the_host(device):
    feeds = [{"x": np.array(texts, object)} for texts in (["a b", "c"], ["", "d e f"])]
    body = "words, n = StringSplit(x) twice = Add(n, n) y = Cast<to=8>(twice)"
    assert_like_the_cpu(device, model(body, feeds[0], outputs=["words", "y"]), *feeds)


def test_a_loop_can_be_ended(device):
    feed, options = {"n": np.array(2**62), "x": noise(1)}, onnxjit.RunOptions()
    session = session_on(device.name, model(f"{COUNTING}(n, , x)", feed))
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(Fail, match="terminate"):
        session.run(None, feed, options)
    assert session.run(None, feed | {"n": np.array(1)})[0] == pytest.approx(np.cos(feed["x"]))


def test_ctrl_c_ends_a_loop(device, ctrl_c_soon):
    feed = {"n": np.array(1), "x": noise(1)}
    session = session_on(device.name, model(f"{COUNTING}(n, , x)", feed))
    for _ in range(5):
        assert session.run(None, feed)[0] == pytest.approx(np.cos(feed["x"]))
        with pytest.raises(KeyboardInterrupt):
            ctrl_c_soon()
            session.run(None, feed | {"n": np.array(2**62)})


@pytest.mark.parametrize("bad", [4, -5, 2**40])
def test_a_bad_index_gives_the_error_of_the_cpu_and_the_next_run_is_sound(device, bad):
    feed = {"x": noise(4, 3), "at": np.array([0, -1, 2])}
    proto, messages = model("y = Gather(x, at)", feed), []
    proto.graph.node[0].name = 'a {name} with "quotes" */'
    for session in (session_on(CPU, proto), session_on(device.name, proto)):
        with pytest.raises(InvalidArgument, match=f"index {bad} is out of range") as error:
            session.run(None, feed | {"at": np.array([0, bad, 2])})
        messages.append(str(error.value))
        np.testing.assert_array_equal(session.run(None, feed)[0], feed["x"][feed["at"]])
    assert messages[0] == messages[1]


def test_exhausted_memory_is_a_clear_error(device):
    feed = {"x": noise(1), "shape": np.array([3])}
    session = session_on(device.name, model("y = Expand(x, shape)", feed))
    with pytest.raises(Fail, match="out of memory: could not allocate 4,398,046,511,104 bytes"):
        session.run(None, feed | {"shape": np.array([2**40])})
    assert session.run(None, feed)[0].shape == (3,)


def test_each_run_draws_new_numbers(device):
    session = session_on(device.name, model("y = RandomUniform<shape=[1000]>()", {}))
    draws = [session.run(None, {})[0] for _ in range(4)]
    assert len({draw.tobytes() for draw in draws}) == 4
    assert np.mean(draws) == pytest.approx(0.5, abs=0.05)


def test_threads_share_a_session(device):
    session = session_on(device.name, model("t = Transpose(x) y = Concat<axis=0>(t, t)", {"x": noise(2, 3)}), True)

    def check(seed):
        x = noise(seed % 3 + 1, 500, seed=seed)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], np.concatenate([x.T, x.T]))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(200)))


def test_a_profile_has_a_row_for_each_stage(device, tmp_path):
    options, feed = onnxjit.SessionOptions(), {"a": noise(1, 4), "b": noise(4, 5)}
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = session_on(device.name, model("y = MatMul(a, b)", feed), options=options)
    np.testing.assert_allclose(session.run(None, feed)[0], feed["a"] @ feed["b"], atol=1e-6)
    with open(session.end_profiling()) as file:
        (row,) = (event["args"] for event in json.load(file) if event["cat"] == "Node")
    assert (row["op_name"], row["operations"], row["bytes"]) == ("matmul", 40, 4 * (4 + 20 + 5))


def test_gradients(device):
    feed, dy = {"x": noise(2, 3)}, {"y": noise(2, 3, seed=1)}
    proto = model("m = Mul(x, w) y = HardSigmoid(m)", feed, {"w": noise(3)})
    ours, theirs = (session_on(name, proto).vjp(feed, dy, ["x", "w"]) for name in (device.name, CPU))
    for name in "xw":
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6, strict=True)
