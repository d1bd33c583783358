"""Each mistake gets an error that names it, and leaves the session usable."""

import collections

import numpy as np
import pytest
from models import model, noise

import onnxjit
from onnxjit.errors import InvalidArgument, InvalidProtobuf, NoSuchFile, Unsupported


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, r"lacks \['x'\]"),
        (collections.defaultdict(list), r"lacks \['x'\]"),
        ({"x": noise(2, 3), "w": noise(3, 4)}, r"unknown \['w'\]"),
        ({"x": noise(2, 3, dtype=np.float64)}, "'x' must have type float32, got float64"),
        ({"x": noise(2, 3, dtype=np.int32)}, "'x' must have type float32, got int32"),
        ({"x": noise(6)}, "'x' must have rank 2.*got rank 1"),
        ({"x": noise(3, 2)}, r"'x' must have size 3 on axis 1.*\[3, 2\]"),
        ({"x": [[1, 2, 3], [4]]}, "'x' cannot be read as float32"),
        ({"x": None}, "'x' must be a NumPy array or a list, got NoneType"),
        ([noise(2, 3)], "must be a dict"),
    ],
)
def test_a_bad_feed(affine, feed, message):
    session, before = affine.open(), repr(feed)
    for _ in range(2):
        with pytest.raises(InvalidArgument, match=message):
            session.run(None, feed)
        affine.check(session)
    assert repr(feed) == before


def test_bad_output_names(affine):
    with pytest.raises(InvalidArgument, match=r"\['y', 'z'\], not 'q'"):
        affine.open().run(["y", "q"], affine.feed)
    with pytest.raises(TypeError, match="list of names"):
        affine.open().run("y", affine.feed)


def test_a_bad_index_names_its_node():
    feed = {"x": noise(4), "i": np.array([1])}
    session = onnxjit.InferenceSession(model("[pick] y = Gather(x, i)", feed).SerializeToString())
    for _ in range(2):
        with pytest.raises(InvalidArgument, match="pick"):
            session.run(None, feed | {"i": np.array([2**40])})
        assert session.run(None, feed)[0] == feed["x"][1]


def test_a_bad_file(affine, tmp_path):
    with pytest.raises(NoSuchFile, match=r"absent\.onnx"):
        onnxjit.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(InvalidArgument, match="not a regular file"):
        onnxjit.InferenceSession(tmp_path)
    with pytest.raises(TypeError, match="ModelProto"):
        onnxjit.InferenceSession(affine.proto)
    for data in (b"", b"<html>", affine.proto.SerializeToString()[:60]):
        with pytest.raises(InvalidProtobuf):
            onnxjit.InferenceSession(data)


def test_all_unsupported_operators_are_named_on_opening():
    proto = model("t = Foo(x) y = Bar(t)", {"x": noise(1)}, shapes={"x": None})
    with pytest.raises(Unsupported, match=r"(?s)Foo.*Bar|Bar.*Foo"):
        onnxjit.InferenceSession(proto.SerializeToString())
