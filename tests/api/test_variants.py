"""When a model is compiled again, and from what."""

import os
import pickle

import numpy as np
import onnx
import pytest
from models import model, noise

import onnxjit
from onnxjit.api import programs, source
from onnxjit.errors import Fail, InvalidArgument, InvalidGraph, NoSuchFile


def opened(*arguments, **options):
    return onnxjit.InferenceSession(model(*arguments, **options).SerializeToString())


def test_a_new_batch_size_or_length_compiles_nothing(compiled):
    w = noise(8, 8)
    body = "h = MatMul(x, w) y = Concat<axis = 1>(past, h)"
    shapes = {"x": ["batch", "length", 8], "past": ["batch", "seen", 8]}
    session = opened(body, dict.fromkeys(shapes, w), {"w": w}, shapes=shapes)
    for batch, length, seen in [(1, 5, 0), (1, 1, 5), (3, 70, 2), (0, 1, 1), (1, 1, 5)]:
        x, past = noise(batch, length, 8), noise(batch, seen, 8)
        (y,) = session.run(None, {"x": x, "past": past})
        np.testing.assert_allclose(y, np.concatenate([past, x @ w], axis=1), atol=1e-5, strict=True)
    assert len(compiled) == 1


def test_a_failed_assumption_gets_the_general_variant_once(compiled):
    session = opened("y = Add(a, b)", {"a": noise(), "b": noise()}, shapes={"a": ["n"], "b": ["n"]})
    for left, right in [(4, 4), (4, 1), (1, 9), (4, 4), (4, 1)]:
        a, b = noise(left), noise(right, seed=1)
        np.testing.assert_array_equal(session.run(None, {"a": a, "b": b})[0], a + b)
    with pytest.raises(InvalidArgument, match="Add"):
        session.run(None, {"a": noise(2), "b": noise(3)})
    assert [variant.optimistic for variant in compiled] == [True, False]


def test_an_input_without_a_rank_compiles_once_for_each_rank(compiled):
    session = opened("y = Neg(x)", {"x": noise()}, shapes={"x": None})
    for x in (noise(2), noise(2, 3), noise(7), noise(1, 1)):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x)
    assert len(compiled) == 2


@pytest.mark.parametrize("kept", [2, 32])
def test_axes_in_the_feed_are_pinned_by_value(compiled, monkeypatch, kept):
    monkeypatch.setattr(programs, "MAX_VARIANTS", kept)
    x, axes = noise(2, 3), np.array([0])
    session = opened("y = ReduceSum<keepdims = 0>(x, axes)", {"x": x, "axes": axes})
    for axes[0] in (0, 1, 0, 1):
        np.testing.assert_allclose(session.run(None, {"x": x, "axes": axes})[0], x.sum(axes[0]), atol=1e-6)
    assert len(compiled) == 2


def save_external(folder, value, count=1):
    """y = x + the sum of `count` weights, each in a file. With no rank declared, each new rank compiles."""
    folder.mkdir(exist_ok=True)
    weights = {f"w{number}": np.float32([value]) for number in range(count)}
    proto = model(f"y = Sum(x, {', '.join(weights)})", {"x": noise()}, weights, shapes={"x": None})
    for tensor in proto.graph.initializer:
        (folder / tensor.name).write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, tensor.name)
        tensor.ClearField("raw_data")
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def added(session, rank=1):
    return session.run(None, {"x": np.zeros([1] * rank, np.float32)})[0].item()


def test_a_session_outlives_its_files_and_their_replacement(tmp_path, own_cache):
    session = onnxjit.InferenceSession(path := save_external(tmp_path, 3))
    path.unlink()
    (tmp_path / "w0").unlink()
    assert added(session) == 3
    assert added(onnxjit.InferenceSession(save_external(tmp_path, 4)), rank=2) == 4
    assert added(session, rank=2) == added(pickle.loads(pickle.dumps(session)), rank=3) == 3


@pytest.mark.parametrize(("name", "content"), [("w0", b"1234"), ("w0", b""), ("m.onnx", b"")])
def test_a_file_overwritten_under_a_session_is_reported(tmp_path, own_cache, name, content):
    session = onnxjit.InferenceSession(save_external(tmp_path, 3))
    assert added(session) == 3
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Fail, match=f"{name}.*changed or deleted"):
        added(session, rank=2)
    assert added(session) == added(onnxjit.InferenceSession(save_external(tmp_path, 3)), rank=2) == 3


def test_changed_weights_are_never_served_from_the_cache(tmp_path):
    for value in (1, 2, 1):
        assert added(onnxjit.InferenceSession(save_external(tmp_path, value))) == value
    (tmp_path / "w0").unlink()
    with pytest.raises(NoSuchFile, match="w0"):
        onnxjit.InferenceSession(tmp_path / "m.onnx")


def test_a_link_to_the_weights_is_followed_anew(tmp_path):
    path = save_external(tmp_path, 0)
    for value in (5, 6):
        np.float32(value).tofile(tmp_path / f"blob{value}")
        (tmp_path / "w0").unlink()
        (tmp_path / "w0").symlink_to(f"blob{value}")
        assert added(onnxjit.InferenceSession(path)) == value


def test_weights_outside_the_folder_are_refused_on_opening(tmp_path, own_cache):
    path = save_external(tmp_path / "model", 1)
    (path.parent / "w0").rename(tmp_path / "w0")
    (path.parent / "w0").symlink_to(tmp_path / "w0")
    with pytest.raises(InvalidGraph, match="inside the model's folder"):
        onnxjit.InferenceSession(path)


def test_descriptors_are_few_and_are_given_back(tmp_path, own_cache):
    count, before = source.MAX_HELD_FILES + 1, len(os.listdir("/dev/fd"))
    session = onnxjit.InferenceSession(save_external(tmp_path, 1, count))
    assert added(session) == count
    assert len(os.listdir("/dev/fd")) <= before + 1
    (tmp_path / "w0").unlink()
    with pytest.raises(Fail, match=r"w0.*changed or deleted"):
        added(session, rank=2)
    del session
    assert len(os.listdir("/dev/fd")) <= before


def test_bytes_need_to_be_told_where_their_weights_are(tmp_path):
    data, by_folder, in_memory = save_external(tmp_path, 3).read_bytes(), *(onnxjit.SessionOptions() for _ in "ab")
    by_folder.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    in_memory.add_external_initializers_from_files_in_memory(["w0"], [np.float32(8).tobytes()], [4])
    assert [added(onnxjit.InferenceSession(data, options)) for options in (by_folder, in_memory)] == [3, 8]
    with pytest.raises(InvalidArgument, match="by its path"):
        onnxjit.InferenceSession(data)


def test_a_saved_model_takes_its_weights_along(tmp_path):
    options = onnxjit.SessionOptions()
    options.optimized_model_filepath = tmp_path / "saved.onnx"
    onnxjit.InferenceSession(save_external(tmp_path / "model", 3), options)
    assert added(onnxjit.InferenceSession(tmp_path / "saved.onnx")) == 3
