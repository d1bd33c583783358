"""Models that onnxruntime's own tools have quantised give onnxruntime's answers."""

import onnx
import pytest
from models import model, noise
from peer import assert_like_onnxruntime  # it turns telemetry off, so it comes first

# isort: split
from onnxruntime import quantization

BODY = "c = Conv<pads = [1, 1, 1, 1]>(x, filters, bias) r = Relu(c) f = Flatten(r) y = MatMul(f, matrix)"
FEED = {"x": noise(3, 4, 6, 6)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([FEED])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantised_model(tmp_path, form, per_channel):
    weights = {"filters": noise(8, 4, 3, 3, scale=0.2), "bias": noise(8), "matrix": noise(288, 5, scale=0.02)}
    paths = tmp_path / "float.onnx", tmp_path / "quantised.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(model(BODY, FEED, weights, opset=21)), paths[0])
    # With the full range, onnxruntime's sums saturate on some processors.
    options = {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, **options)
    else:
        kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(*paths, Calibration(), **kinds, **options)
    quantised = onnx.load(paths[1])
    assert any(stored.data_type == onnx.TensorProto.INT8 for stored in quantised.graph.initializer)
    assert_like_onnxruntime(quantised, FEED)
