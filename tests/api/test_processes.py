"""The life of a process: its children, its idle time and its exit."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import model, noise

import onnxjit
from onnxjit.api import programs
from onnxjit.errors import Fail
from onnxjit.runtime import llvm_lock

LARGE = 300_000  # elements, enough to be shared between threads
LOOP = "y = Loop(n, , x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] u) { d = Identity(c) u = Neg(v) }>"
OPENING = f"""
import threading, time, numpy as np, onnxjit
options = onnxjit.SessionOptions()
options.intra_op_num_threads = 2
session, x = onnxjit.InferenceSession("loop.onnx", options), np.arange({LARGE}, dtype=np.float32)

def negate(times):
    return session.run(None, {{"n": np.array(times), "x": x}})[0]
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def loop(tmp_path):
    """A session that negates x, n times, on two threads. It leaves the cache warm for scripts that use OPENING."""
    onnx.save(model(LOOP, {"n": np.array(1), "x": noise(LARGE)}), tmp_path / "loop.onnx")
    options = onnxjit.SessionOptions()
    options.intra_op_num_threads = 2
    return onnxjit.InferenceSession(tmp_path / "loop.onnx", options)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_before_and_after_a_run(loop, python, tmp_path, method):
    (tmp_path / "main.py").write_text(f"""
import multiprocessing, numpy as np

def check(session, x):
    assert (session.run(None, dict(n=np.array(3), x=x))[0] == -x).all()

if __name__ == "__main__":
    exec({OPENING!r})
    for _ in range(2):
        child = multiprocessing.get_context({method!r}).Process(target=check, args=(session, x))
        child.start()
        child.join()
        check(session, x)
        print(child.exitcode)
""")
    assert python("main.py").split() == ["0", "0"]


@on_linux
def test_a_fork_during_a_run_gets_workers_of_its_own(loop, children):
    x, options = noise(LARGE), onnxjit.RunOptions()

    def child():
        np.testing.assert_array_equal(loop.run(None, {"n": np.array(3), "x": x})[0], -x)
        assert len(os.listdir("/proc/self/task")) == 2

    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(loop.run, None, {"n": np.array(2**62), "x": x}, options)
        time.sleep(0.02)
        try:
            statuses = children(child, child, child)
        finally:
            options.terminate = True
        assert isinstance(endless.exception(), Fail) and statuses == [0, 0, 0]


@pytest.mark.parametrize("lock", [programs.compiling, llvm_lock._lock], ids=["compiling", "unloading"])
def test_a_fork_while_another_thread_holds_a_lock(affine, own_cache, children, lock):
    session, is_held = affine.open(), threading.Event()

    def child():
        with ThreadPoolExecutor() as pool:
            affine.check(pool.submit(affine.open, graph_optimization_level=0).result())

    def hold():
        with lock:
            is_held.set()
            time.sleep(0.2)

    threading.Thread(target=hold).start()
    is_held.wait()
    assert children(child) == [0]
    affine.check(session)


@on_linux
def test_code_is_linked_when_free_addresses_lie_far_apart(loop, python):
    script = f"""{OPENING}
import ctypes
from onnxjit.runtime import linker

libc, size = ctypes.CDLL(None), ctypes.c_size_t
libc.mmap.restype = size
start = libc.mmap(None, size(400 << 32), 0, 0x4022, -1, size(0))  # private, anonymous and not reserved
for hole in range(400):
    libc.munmap(size(start + (hole << 32)), size(4096 * (1 + hole % 4)))
from onnxjit.backends.cpu import language, machine, targets

module = language.Module(targets.chosen())
f = language.Function(module)
numbers = f.pointer_parameter(np.dtype("f"))
for at in range(2000):  # code and constants of several pages each
    numbers[at] = numbers[at] * (at + 0.5)
module.define(f, export="entry")
code = machine.machine_code(module)
assert all([linker.link([code], "entry") for _ in range(100)])
"""
    python("-c", script)


@pytest.mark.parametrize(
    "work",
    ["negate(2**62)", "while True: negate(1)"],
    ids=["one endless run", "many short runs"],
)
def test_exit_while_daemon_threads_run(loop, python, work):
    script = f"""{OPENING}
def work():
    {work}

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)  # so that the runs meet an interpreter that is half gone

last = SlowToGo()
for _ in range(2):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
raise SystemExit(7)
"""
    python("-c", script, status=7)


def test_exit_waits_for_a_call_into_llvm_but_not_before_other_handlers_have_run(loop, python):
    script = f"""
import atexit

@atexit.register
def last_handler():
    linker.link_program.cache_clear()
    is_exiting.set()
    is_inside.wait()
{OPENING}
from onnxjit.runtime import linker, llvm_lock

def open_and_stay_in_llvm():
    is_exiting.wait()
    onnxjit.InferenceSession("loop.onnx")
    with llvm_lock._lock:
        is_inside.set()
        time.sleep(0.3)
        print("it returned")

is_exiting, is_inside = threading.Event(), threading.Event()
threading.Thread(target=open_and_stay_in_llvm, daemon=True).start()
"""
    assert python("-c", script) == "it returned"


def test_exit_waits_for_run_async(loop, python):
    script = "session.run_async(None, {'n': np.array(301), 'x': x}, lambda outputs, *_: print(outputs[0][5]), None)"
    assert python("-c", OPENING + script) == "-5.0"


@on_linux
def test_idle_workers_sleep_and_are_never_woken(loop, children):
    def workers():
        """The state and the counts of context switches, for each thread but this one."""
        others = (task for task in Path("/proc/self/task").iterdir() if task.name != str(threading.get_native_id()))
        lines = (line for task in others for line in (task / "status").read_text().splitlines())
        return [line.split()[1] for line in lines if line.startswith("State") or "ctxt_switches" in line]

    def child():
        loop.run(None, {"n": np.array(3), "x": noise(LARGE)})
        while workers()[0] != "S":
            time.sleep(0.01)
        time.sleep(0.05)
        asleep = workers()
        time.sleep(0.5)
        assert workers() == asleep

    assert children(child) == [0]
