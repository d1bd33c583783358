import onnx
import pytest
from models import noise
from numpy.testing import assert_allclose, assert_array_equal

from onnxjit import InferenceSession, custom_op, ops
from onnxjit.api import custom
from onnxjit.errors import InvalidArgument, InvalidGraph, Unsupported
from onnxjit.ops import registry

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21, "org.example": 1]>
scaled (float[N, 4] x) => (float[N, 4] y) {
    h = org.example.Scale<by = 3.0>(x)
    y = Neg(h)
}""").SerializeToString()


@pytest.fixture(autouse=True)
def no_custom_operators(monkeypatch):
    monkeypatch.setattr(custom, "_registered", set())
    monkeypatch.setattr(registry, "OPERATORS", dict(registry.OPERATORS))


def test_it_fuses_and_differentiates(compilations):
    with pytest.raises(Unsupported, match="Scale"):
        InferenceSession(MODEL)

    @custom_op("org.example", "Scale")
    def scale(x, *, by=1.0):
        return ops.relu(x.reshape(x.shape[0], -1)) * by

    session, x, dy = InferenceSession(MODEL), noise(2, 4), noise(2, 4, seed=1)
    for rows in (x, x[:1]):
        assert_array_equal(session.run(None, {"x": rows})[0], -3 * rows.clip(0))
    assert [sum(hasattr(step, "kernels") for step in plan.steps) for plan in compilations] == [1]
    assert_allclose(session.vjp({"x": x}, {"y": dy}, wrt=["x"])["x"], -3 * dy * (x > 0))


def test_the_cache_never_serves_an_older_definition():
    x, extra = noise(2, 4), [0]
    custom_op("org.example", "Scale")(lambda x, *, by: x * by + extra[0])
    for extra[0] in (0, 1):
        assert_allclose(InferenceSession(MODEL).run(None, {"x": x})[0], -(3 * x + extra[0]), atol=1e-6)
    custom_op("org.example", "Scale")(lambda x, *, by: x)
    assert_array_equal(InferenceSession(MODEL).run(None, {"x": x})[0], -x)


def test_mistakes_are_explained():
    with pytest.raises(InvalidArgument, match="reserved"):
        custom_op("", "Relu")
    custom_op("org.example", "Scale")(lambda x: x)
    with pytest.raises(InvalidGraph, match="unknown attribute 'by'"):
        InferenceSession(MODEL)
