"""Files that were cut short, corrupted or pointed elsewhere, opened as a user opens them."""

import contextlib
import os
import shutil

import onnx
import pytest
from models import model, noise

import onnxjit
from onnxjit.errors import Error, InvalidGraph, InvalidProtobuf, NoSuchFile

FEED, W = {"x": noise(2, 3)}, noise(3)
SOUND = model("s = Add(x, w) y = Softmax<axis=1>(s)", FEED, {"w": W}, shapes={"x": ["n", 3]}).SerializeToString()


def test_a_file_cut_at_any_byte_is_refused():
    for end in range(len(SOUND)):
        with pytest.raises(InvalidProtobuf, match="not an ONNX model, or a damaged one"):
            onnxjit.InferenceSession(SOUND[:end])


@pytest.mark.parametrize("bit", range(8))
def test_a_flipped_bit_gives_a_model_or_one_of_our_errors(bit, request):
    places, ran = range(len(SOUND)) if request.config.getoption("full") else range(bit, len(SOUND), 8), 0
    for at in places:
        data = bytearray(SOUND)
        data[at] ^= 1 << bit
        with contextlib.suppress(Error):
            ran += len(onnxjit.InferenceSession(bytes(data)).run(None, FEED))
    assert ran < len(places)


def test_a_cycle_through_a_subgraph():
    branch = "g () => (r) { r = Neg(y) }"
    proto = model(f"y = If(c) <then_branch = {branch}, else_branch = {branch}>", {}, {"c": True})
    with pytest.raises(InvalidGraph, match="cycle through If node 'y'"):
        onnxjit.InferenceSession(proto.SerializeToString())


@pytest.mark.parametrize("shape", [[4], [2], [-3], [2**40], [2**20, 2**20]])
def test_a_tensor_whose_shape_does_not_match_its_data(shape):
    proto = onnx.ModelProto.FromString(SOUND)
    proto.graph.initializer[0].dims[:] = shape
    with pytest.raises(InvalidGraph, match="cannot read the tensor 'w'"):
        onnxjit.InferenceSession(proto.SerializeToString())


def saved(folder, location):
    """A model in `folder` whose weights are said to be at `location`."""
    proto = model("y = Add(x, w)", FEED, {"w": W})
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location)
    proto.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "up/w.bin", "down/../../w.bin", "down/../link"])
def test_no_mix_of_links_and_dots_leaves_the_folder(tmp_path, location):
    path = saved(folder := tmp_path / "model", location)
    (folder / "a" / "b").mkdir(parents=True)
    for file in (tmp_path / "w.bin", folder / "w.bin", folder / "a" / "link"):
        W.tofile(file)
    for link, target in {"up": "..", "down": "a/b", "link": "../w.bin"}.items():
        (folder / link).symlink_to(target)
    with pytest.raises(InvalidGraph, match="inside the model's folder"):
        onnxjit.InferenceSession(path)


def test_a_cached_program_does_not_excuse_a_link_out_of_the_folder(tmp_path):
    path = saved(tmp_path / "model", "w.bin")
    W.tofile(weights := path.with_name("w.bin"))
    assert (onnxjit.InferenceSession(path).run(None, FEED)[0] == FEED["x"] + W).all()
    weights.symlink_to(shutil.move(weights, tmp_path))
    with pytest.raises(InvalidGraph, match="inside the model's folder"):
        onnxjit.InferenceSession(path)


@pytest.mark.parametrize("location", ["", ".", "pipe", "loop", "a\0b", "w" * 5000], ids=lambda name: ascii(name[:5]))
def test_external_data_that_is_no_file(tmp_path, location):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises((InvalidGraph, NoSuchFile), match="the tensor 'w' is stored in"):
        onnxjit.InferenceSession(saved(tmp_path, location))
