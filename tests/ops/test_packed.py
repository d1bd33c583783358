import numpy as np
import pytest
from models import model, run_model
from onnx.reference import ReferenceEvaluator

from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ops.packed import _FORMATS


def packed(name, shape, size):
    feed = {"x": np.random.default_rng(0).integers(0, 256, size, np.uint8)}
    return model(f'y = DequantizePacked<format="{name}", shape={shape}>(x)', feed, opset=29), feed


@pytest.mark.parametrize("name", _FORMATS)
def test_formats(name):
    elements, size, _ = _FORMATS[name]
    proto, feed = packed(name, [20, 3 * elements], 60 * size)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(proto).run(None, feed)
    np.testing.assert_allclose(run_model(proto, feed, dynamic=True)[0], expected, rtol=1e-6, strict=True)


def test_refuses():
    with pytest.raises(InvalidArgument, match=r"must have shape \[18\], got \[17\]"):
        run_model(*packed("gguf:q4_0", [32], 17))
    with pytest.raises(Unsupported, match="iq1_s"):
        run_model(*packed("gguf:iq1_s", [256], 50))
