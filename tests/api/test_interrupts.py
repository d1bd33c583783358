"""Ctrl-C, wherever in a run it lands."""

import signal

import numpy as np
import pytest
from models import model, noise

import onnxjit
from onnxjit.runtime import host, program

HEAD = "Loop(n, , x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] u"
LOOPS = {
    "plain": f"y = {HEAD}) {{ d = Identity(c) u = Cos(v) }}>",
    "with a scan": f"y, z = {HEAD}, float[1] s) {{ d = Identity(c) u = Cos(v) s = Neg(v) }}>",
    "with host steps": f"y = {HEAD}) {{ d = Identity(c) t = Cast<to=8>(v) w = Cast<to=1>(t) u = Cos(w) }}>",
}
ENDLESS, ONCE = ({"n": np.array(count), "x": noise(1)} for count in (2**62, 1))


def open_loop(name, profile=False):
    options = onnxjit.SessionOptions()
    options.enable_profiling = profile
    proto = model(LOOPS[name], ONCE, outputs="yz" if name == "with a scan" else "y")
    return onnxjit.InferenceSession(proto.SerializeToString(), options)


def assert_sound(session):
    assert session.run(None, ONCE)[0] == pytest.approx(np.cos(ONCE["x"]))


@pytest.mark.parametrize(("name", "profile"), [*((name, False) for name in LOOPS), ("plain", True)])
def test_ctrl_c_ends_an_endless_loop(name, profile, ctrl_c_soon):
    session = open_loop(name, profile)
    assert_sound(session)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c_soon()
        session.run(None, ENDLESS)
    assert_sound(session)


def test_a_handler_that_returns_lets_the_loop_go_on(ctrl_c_soon):
    session, options, handled = open_loop("plain"), onnxjit.RunOptions(), []

    def handler(*_):
        assert_sound(session)
        handled.append(True)
        options.terminate = len(handled) == 2
        if not options.terminate:
            ctrl_c_soon()

    signal.signal(signal.SIGINT, handler)
    ctrl_c_soon()
    with pytest.raises(onnxjit.errors.Fail, match="terminate"):
        session.run(None, ENDLESS, options)
    assert len(handled) == 2


@pytest.mark.parametrize(("owner", "name"), [(program, "_grow"), (host.Host, "__call__")])
@pytest.mark.parametrize("is_late", [False, True])
def test_an_interrupt_at_either_end_of_a_call_into_python_is_raised(owner, name, is_late, monkeypatch):
    original, pending = getattr(owner, name), [KeyboardInterrupt]

    def interrupted(*arguments):
        if is_late or not pending:
            original(*arguments)
        if pending:
            raise pending.pop()

    monkeypatch.setattr(owner, name, interrupted)
    session = open_loop("with host steps")
    with pytest.raises(KeyboardInterrupt):
        session.run(None, ONCE)
    assert_sound(session)
