"""`run` with names that are not the model's outputs."""

import pickle

import numpy as np
import onnx
import pytest
from models import model, noise

import onnxjit
from onnxjit.api import intermediates
from onnxjit.errors import InvalidArgument

X, W = noise(2, 3), noise(3, 4)
FEED = {"x": X}


def layer():
    return model("product = MatMul(x, w) y = Relu(product)", FEED, {"w": W}, shapes={"x": ["n", 3]})


def opened(proto):
    return onnxjit.InferenceSession(proto.SerializeToString())


def test_any_tensor_comes_in_the_order_asked_for():
    session = opened(layer())
    found = session.run(["y", "product", "w", "x", "product"], FEED)
    for got, wanted in zip(found, [np.maximum(X @ W, 0), X @ W, W, X, X @ W], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6, strict=True)
    assert [output.name for output in session.get_outputs()] == ["y"]
    assert len(session.run(None, FEED)) == 1


def test_a_set_of_names_compiles_once_and_ordinary_runs_keep_their_program(compiled, monkeypatch):
    monkeypatch.setattr(intermediates, "MAX_SELECTIONS", 1)
    session = opened(layer())
    for names in (["product", "y"], ["y", "product"], ["y"], None, ["product"], ["product", "y"]):
        session.run(names, {"x": noise(len(names or ()) + 1, 3)})
    assert len(compiled) == 3
    assert len(session._intermediates._selections) == 1


def test_external_weights_fed_weights_and_pickles(tmp_path):
    onnx.save(layer(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    session = onnxjit.InferenceSession(tmp_path / "m.onnx")
    np.testing.assert_allclose(session.run(["product"], FEED)[0], X @ W, atol=1e-6)
    session.get_weights()
    for one in (session, pickle.loads(pickle.dumps(session))):
        np.testing.assert_allclose(one.run(["product"], {"x": X, "w": -W})[0], X @ -W, atol=1e-6)


def test_strings_and_sequences():
    feed = {"x": np.int64([1, 2])}
    body = "text = Cast<to=8>(x) both = SequenceConstruct(x, x) y = ConcatFromSequence<axis=0>(both)"
    text, both = opened(model(body, feed)).run(["text", "both"], feed)
    assert text.tolist() == ["1", "2"]
    assert [item.tolist() for item in both] == [[1, 2], [1, 2]]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("produce", "no other tensor has that name; did you mean 'product'"),
        ("", "no other tensor has that name$"),
        ("inner", "only inside the If node 'y'"),
        (b"y", "must be a string"),
    ],
)
def test_other_names_are_refused(name, cause):
    feed = {"x": X, "c": np.array(True)}
    branches = (
        "then_branch = a () => (inner) { inner = Abs(product) }, else_branch = b () => (other) { other = Neg(x) }"
    )
    with pytest.raises(InvalidArgument, match=cause):
        opened(model(f"product = Mul(x, x) y = If(c) <{branches}>", feed)).run([name], feed)
