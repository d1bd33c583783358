"""Models in ONNX's text syntax, compared with onnxruntime."""

import numpy as np
import onnx
import pytest
from peer import onnxruntime

import onnxjit

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "com.microsoft": 1]> g '


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, dict):
        assert got == pytest.approx(wanted, abs=1e-5)
        assert [*map(type, got), *map(type, got.values())] == [*map(type, wanted), *map(type, wanted.values())]
    elif isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def serialized(model):
    return (onnx.parser.parse_model(HEADER + model) if isinstance(model, str) else model).SerializeToString()


@pytest.fixture
def opened():
    return lambda model: onnxjit.InferenceSession(serialized(model))


@pytest.fixture
def compared(opened):
    """Check a model's types, and its outputs for each feed. Gives our session."""

    def check(model, *feeds):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        ours, theirs = opened(model), onnxruntime.InferenceSession(serialized(model), options)
        described = [[(x.name, x.type) for x in (*s.get_inputs(), *s.get_outputs())] for s in (ours, theirs)]
        assert described[0] == described[1]
        assert [x.shape for x in ours.get_inputs()] == [x.shape for x in theirs.get_inputs()]
        for feed in feeds:
            assert_same(ours.run(None, feed), theirs.run(None, feed))
        return ours

    return check
