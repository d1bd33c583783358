"""Threads, pickles, and who owns an output."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import model, noise

import onnxjit
from onnxjit.runtime import linker


class Labelled(onnxjit.InferenceSession):
    def __init__(self, path, label):
        super().__init__(path)
        self.label = label


def test_eight_threads_run_one_session(affine):
    session = affine.open(intra_op_num_threads=2)
    inputs = [noise(rows, 3, seed=seed) for seed in range(8) for rows in (1, 7, 300)] * 2
    large = noise(100_000, 3)

    def work(x):
        affine.check(session, x)
        np.testing.assert_allclose(session.run(["y"], {"x": large})[0], large @ affine.w, atol=1e-5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, inputs))


def test_threads_that_need_one_variant_compile_it_once(compiled):
    session = onnxjit.InferenceSession(model("y = Neg(x)", {"x": noise()}, shapes={"x": None}).SerializeToString())
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda number: session.run(None, {"x": [number]})[0].item(), range(4))
    assert list(results) == [0, -1, -2, -3] and len(compiled) == 1


def test_a_model_that_is_opened_again_is_not_linked_again(affine, monkeypatch):
    affine.check(affine.open())
    monkeypatch.delattr(linker, "link")
    affine.check(affine.open())


def test_a_subclass_is_pickled_with_its_model(affine, tmp_path):
    path = affine.save(tmp_path / "m.onnx")
    data = pickle.dumps(Labelled(path, "mine"))
    path.unlink()
    session = pickle.loads(data)
    assert isinstance(session, Labelled) and session.label == "mine"
    affine.check(session)


def test_a_pickle_keeps_the_options(affine):
    options = onnxjit.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = pickle.loads(pickle.dumps(affine.open(options, intra_op_num_threads=3)))
    assert session.get_inputs()[0].shape == [2, 3] and session.get_session_options().intra_op_num_threads == 3


@pytest.mark.parametrize("size", [3, 100_000])
def test_outputs_are_fresh_and_writable(size):
    x, w = noise(size), noise(size, seed=1)
    proto = model("a = Identity(x) b = Identity(w) c = Neg(x) d = Identity(c)", {"x": x}, {"w": w}, "abcd")
    session, seen = onnxjit.InferenceSession(proto.SerializeToString()), [x]
    for _ in range(6):
        for output, expected in zip(session.run(None, {"x": x}), (x, w, -x, -x), strict=True):
            assert (output == expected).all() and not any(np.shares_memory(output, other) for other in seen)
            output[...] = 0
            seen.append(output[1:])  # a view alone must keep the memory


def test_a_dropped_output_is_recycled(affine):
    session, feed = affine.open(), {"x": noise(100_000, 3)}
    addresses, ballast = set(), []
    session.run(None, feed)
    for _ in range(4):
        addresses.add(session.run(["y"], feed)[0].ctypes.data)
        ballast.append(np.empty(6 << 20, np.uint8))  # it would take over memory that was given back
    assert len(addresses) == 1
