"""Memory stays flat in a long-lived process. `pytest -s --full` prints the figures."""

import ctypes
import gc
import itertools
import os
import sys
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import model, noise

import onnxjit
from onnxjit.api import programs
from onnxjit.runtime import linker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

NO_HUGE_PAGES = 41  # PR_SET_THP_DISABLE
ONE_OFF_KB = 1536  # Python's table of interned strings, for one, doubles at some point


def usage():
    """Resident kilobytes, mappings and open files."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or a leak could hide in what earlier tests freed
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    return np.array([pages * os.sysconf("SC_PAGE_SIZE") // 1024, mappings, len(os.listdir("/proc/self/fd"))])


def assert_flat(step, warm_up, count, kb_each=0):
    ctypes.CDLL(None).prctl(NO_HUGE_PAGES, 1, 0, 0, 0)  # or touching one new page may add 2 MB
    for number in range(warm_up):
        step(number)
    before = usage()
    for number in range(warm_up, warm_up + count):
        step(number)
    kilobytes, mappings, files = usage() - before
    print(f"{count:,} times: {kilobytes:+} kB on {before[0]:,}, {mappings:+} mappings, {files:+} files")
    assert kilobytes < ONE_OFF_KB + kb_each * count and mappings < 20 and files == 0


def test_runs_with_changing_shapes(request, children):
    x, is_full = noise(400, 300), request.config.getoption("full")
    body = "y = Softmax(x) z = ReduceSum(y) above = Greater(x, z) where = NonZero(above)"
    proto = model(body, {"x": x}, outputs=["y", "where"], shapes={"x": ["rows", "columns"]})
    session = onnxjit.InferenceSession(proto.SerializeToString())
    sizes = list(itertools.product(range(1, 401, 2), range(1, 301, 6)))
    assert len(sizes) > 2 * programs.MAX_CALLS

    def run(number):
        rows, columns = sizes[number * 7919 % len(sizes)]
        y, _ = session.run(None, {"x": x[:rows, :columns]})
        assert y.shape == (rows, columns)

    # The session forgets the shapes it has seen after each MAX_CALLS, so both readings are at one point of that cycle.
    count = programs.MAX_CALLS * (25 if is_full else 1)
    assert children(lambda: assert_flat(run, programs.MAX_CALLS * (3 if is_full else 1), count)) == [0]


def save_adding(size, folder):
    x, path = noise(size), folder / f"{size}.onnx"
    onnx.save(model("y = Add(x, x0)", {"x": x}, {"x0": x}), path)
    return path, x


def open_run_and_drop(path, x):
    assert (onnxjit.InferenceSession(path).run(None, {"x": x})[0] == 2 * x).all()


def test_models_opened_from_the_cache_and_dropped(request, tmp_path, children):
    models = [save_adding(size, tmp_path) for size in (3, 300_000)]  # the large one's weights are mapped

    def reopen(number):
        linker.link_program.cache_clear()
        open_run_and_drop(*models[number % 8 == 0])

    assert children(lambda: assert_flat(reopen, 64, 1024 if request.config.getoption("full") else 256)) == [0]


def test_models_compiled_and_dropped(request, tmp_path, children):
    def compile_another(number):
        open_run_and_drop(*save_adding(number + 1, tmp_path))

    count = 1024 if request.config.getoption("full") else 32
    # llvmlite never frees a part of each pass builder.
    assert children(lambda: assert_flat(compile_another, linker.LINKS_PER_JIT, count, kb_each=2)) == [0]


def test_dropping_a_session_frees_it_without_the_cycle_collector(affine):
    gc.disable()
    try:
        affine.check(session := affine.open())
        (program,) = map(weakref.ref, session._engine._programs.values())
        del session
        assert program() is None
    finally:
        gc.enable()
