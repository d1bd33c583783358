"""The C interface of an export, called through ctypes with an allocator that keeps count."""

import ctypes
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, POINTER, byref, c_char, c_int64, c_size_t, c_void_p

import numpy as np
import pytest
from export.machines import command, exported, needs_x86_linux
from models import model, noise
from properties.guarded import fenced

from onnxjit.backends.cpu.export.interface import MESSAGE_BYTES, Status
from onnxjit.runtime import memory

pytestmark = needs_x86_linux

ALLOCATE, RELEASE = CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t), CFUNCTYPE(None, c_void_p, c_void_p)
TABLE, W = noise(20, 64), noise(64, 300)
# A product for the threads, an index to check, a size that depends on data, and a value that grows in a loop.
BODY = """
    rows = Gather(table, at)  y = MatMul(rows, w)  found = NonZero(at)
    counts = Loop(trips, "") <body = step (int64 i, bool going) => (bool again, int64 count) {
        again = Identity(going)  count = Identity(i)
    }>"""
OUTPUT_TYPES = [np.float32, np.int64, np.int64]


class Options(ctypes.Structure):
    _fields_ = (
        *[("allocate", ALLOCATE), ("release", RELEASE), ("user", c_void_p)],
        *[(name, c_int64) for name in ("threads", "seed", "flush_denormals")],
        ("stop", POINTER(c_int64)),
    )


class Tensor(ctypes.Structure):
    _fields_ = ("data", c_void_p), ("bytes", c_size_t), ("rank", c_int64), ("shape", c_int64 * 2)


class Failed(Exception):
    """Its text is the status's name, then the message."""


def call(function, *arguments):
    if status := function(*arguments, error := (c_char * MESSAGE_BYTES)()):
        raise Failed(f"{Status(status).name}: {error.value.decode()}")


def tensors(*arrays):
    return (Tensor * len(arrays))(*(Tensor(memory.address(x), x.nbytes, x.ndim, x.shape) for x in arrays))


class Opened:
    """An open model. Its blocks end at unreadable pages, and after `budget` of them it gets no more."""

    def __init__(self, library, weights, budget=10**9, **options):
        self.library, self.weights, self.budget, self.blocks = library, weights, budget, {}
        self.options = Options(ALLOCATE(self.allocate), RELEASE(self.release), **{"user": 7, "threads": 3, **options})
        self.handle, self.mistakes = c_void_p(1), []

    def allocate(self, user, alignment, size):
        self.budget -= 1
        if (user, size % alignment) != (7, 0) or not size:
            self.mistakes.append((user, alignment, size))
        if self.budget >= 0:
            block = fenced(size)
            self.blocks[memory.address(block)] = block
            return memory.address(block)

    def release(self, user, address):
        if user != 7 or self.blocks.pop(address, None) is None:
            self.mistakes.append((user, address))

    def __enter__(self):
        place = c_void_p(memory.address(self.weights)), c_size_t(self.weights.size)
        try:
            call(self.library.model_open, byref(self.handle), *place, byref(self.options))
        except Failed:
            assert not self.handle and not self.blocks
            raise
        return self

    def __exit__(self, *_):
        self.library.model_close(self.handle)
        assert not self.blocks and not self.mistakes

    def run(self, inputs, types=OUTPUT_TYPES):
        outputs = (Tensor * len(types))(*[Tensor(1)] * len(types))
        try:
            call(self.library.model_run, self.handle, inputs, outputs)
        except Failed:
            assert not any(y.data for y in outputs)
            raise
        blocks = [self.blocks.pop(y.data)[: y.bytes] for y in outputs]
        return [b.view(t).reshape(y.shape[: y.rank]) for b, t, y in zip(blocks, types, outputs, strict=True)]

    def check(self, count=200, trips=50):
        at, limit = np.arange(count) % 20, np.array(trips)
        y, found, counts = self.run(tensors(at, limit))
        np.testing.assert_allclose(y, TABLE[at] @ W, atol=1e-4)
        np.testing.assert_array_equal(found, np.nonzero(at), strict=True)
        np.testing.assert_array_equal(counts, np.arange(trips), strict=True)


def loaded(proto, folder):
    code, weights, *_ = exported(proto, folder)
    command(
        "cc", "-shared", "-Wl,-z,text,-z,defs,--fatal-warnings", code, "-lm", "-lpthread", "-o", folder / "model.so"
    )
    return ctypes.CDLL(str(folder / "model.so")), np.fromfile(weights, np.uint8)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    feed = {"at": np.zeros(1, np.int64), "trips": np.array(0)}
    proto = model(BODY, feed, {"table": TABLE, "w": W}, ("y", "found", "counts"), shapes={"at": ["n"]})
    return loaded(proto, tmp_path_factory.mktemp("export"))


def test_sizes_change_from_run_to_run(built):
    with Opened(*built) as opened:
        for count, trips in [(3, 2), (0, 0), (500, 1000), (1, 1)]:
            opened.check(count, trips)


def test_a_repeated_run_allocates_only_its_outputs(built):
    with Opened(*built) as opened:
        opened.check()
        opened.budget = len(OUTPUT_TYPES)
        opened.check()


def test_any_allocation_may_fail(built):
    for budget in range(100):
        try:
            with Opened(*built, budget) as opened:
                try:
                    opened.check()
                    break
                finally:
                    opened.budget = 100
                    opened.check()
        except Failed as failure:
            assert str(failure).startswith("OUT_OF_MEMORY: out of memory: could not allocate ")
    assert 8 < budget < 99


def test_many_threads_run_one_model_while_others_open_and_close(built):
    def work(count):
        opened.check(count)
        with Opened(*built) as own:
            own.check(count)

    with Opened(*built) as opened, ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(100, 400, 10)))


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds


@pytest.mark.parametrize("threads", [1, 3, 0])
def test_closing_ends_the_workers(built, threads):
    before = thread_ids()
    with Opened(*built, threads=threads) as opened:
        opened.check(20_000)
        workers = thread_ids() - before
    assert len(workers) + 1 == (threads or len(os.sched_getaffinity(0)))
    assert eventually(lambda: not workers & thread_ids())


def test_a_forked_child_starts_workers_of_its_own(built):
    feed = np.zeros(200, np.int64), np.array(0)
    with Opened(*built) as opened:
        opened.check()
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                opened.run(tensors(*feed))
                count = len(thread_ids())
                opened.library.model_close(opened.handle)
                os._exit(count)
            finally:
                os._exit(100)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rank": 2}, "BAD_SHAPE: input 'at' must have rank 1, got 2"),
        ({"bytes": 23}, "BAD_SHAPE: input 'at' has 23 bytes, but its shape needs 24"),
        ({"shape": (-1,)}, "BAD_SHAPE: input 'at' must have a size from 0 to 2147483647 on axis 0, got -1"),
        ({"shape": (2**61 + 3,)}, "BAD_SHAPE: input 'at' must have a size from 0 to"),
        ({"data": None}, "BAD_ARGUMENT: input 'at' has NULL for its data"),
        ({"data": 4}, "BAD_ARGUMENT: input 'at' must be aligned to 8 bytes"),
        ({}, "BAD_INDEX: Gather node 'rows': index 20 is out of range for an axis of size 20"),
    ],
)
def test_a_bad_input_is_named_and_leaves_the_model_usable(built, change, message):
    arrays = np.array([1, 20, 2]), np.array(1)
    inputs = tensors(*arrays)
    for field, value in change.items():
        setattr(inputs[0], field, value)
    with Opened(*built) as opened:
        with pytest.raises(Failed, match=message):
            opened.run(inputs)
        opened.check()


def flipped(at):
    return lambda weights: weights ^ (np.arange(weights.size) == at % weights.size)


def swapped(weights):
    words = weights.view(np.int64).copy()
    words[[8, 9]] = words[[9, 8]]
    return words.view(np.uint8)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda weights: weights[:10], "BAD_WEIGHTS: not a weights file: it has only 10 bytes"),
        (flipped(0), "BAD_WEIGHTS: not a weights file"),
        (flipped(9), "BAD_WEIGHTS: the weights file has version 257, not 1"),
        (flipped(24), "BAD_WEIGHTS: the weights file comes from another model"),
        (lambda weights: weights[:-64], r"BAD_WEIGHTS: the weights file has \d+ bytes, but should have"),
        (flipped(64), "BAD_WEIGHTS: the weights file is damaged"),
        (flipped(-1), "BAD_WEIGHTS: the weights file is damaged"),
        (swapped, "BAD_WEIGHTS: the weights file is damaged"),
        (lambda weights: np.append(np.uint8(0), weights)[1:], "BAD_ARGUMENT: the weights must be aligned"),
    ],
)
def test_wrong_weights(built, damage, message):
    with pytest.raises(Failed, match=message), Opened(built[0], damage(built[1])):
        pass


def test_null_pointers(built):
    (library, weights), handle, outputs = built, c_void_p(), (Tensor * 3)()
    place = c_void_p(memory.address(weights)), c_size_t(weights.size)
    refused = [
        library.model_open(None, *place, None, None),
        library.model_open(byref(handle), None, place[1], None, None),
        library.model_open(byref(handle), *place, byref(Options(ALLOCATE(print))), None),
        library.model_open(byref(handle), *place, byref(Options(threads=-1)), None),
        library.model_run(None, outputs, outputs, None),
    ]
    library.model_close(None)
    assert library.model_open(byref(handle), *place, None, None) == Status.OK
    refused += [library.model_run(handle, None, outputs, None), library.model_run(handle, outputs, None, None)]
    library.model_close(handle)
    assert set(refused) == {Status.BAD_ARGUMENT}


def test_a_loop_can_be_stopped(built):
    stop = c_int64(1)
    with Opened(*built, stop=ctypes.pointer(stop)) as opened:
        with pytest.raises(Failed, match="STOPPED"):
            opened.check()
        stop.value = 0
        opened.check()


def test_the_floating_point_mode_and_the_seed(tmp_path):
    x, libm, toward_zero = np.array([[2**-130, 1]], np.float32), ctypes.CDLL("libm.so.6"), 0xC00
    built = loaded(
        model("y = Div(x, three) z = RandomUniform<shape=[9]>()", {"x": x}, {"three": np.float32(3)}, "yz"), tmp_path
    )

    def run(**options):
        with Opened(*built, **options) as opened:
            libm.fesetround(toward_zero)
            try:
                outputs, mode = opened.run(tensors(x), [np.float32] * 2), np.float32(1) / np.float32(3)
            finally:
                libm.fesetround(0)
        assert mode < np.float32(1) / np.float32(3), "the caller's mode is gone"
        return [y.tolist() for y in outputs]

    (y, z), (flushed, again), (_, other) = run(), run(flush_denormals=1), run(seed=1)
    assert y == (x / np.float32(3)).tolist() and flushed == [[0, y[0][1]]]
    assert z == again != other
