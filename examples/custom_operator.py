"""A model with a node that ONNX does not define. A Python function serves it, and gives it a gradient."""

import numpy as np
import onnx

import onnxjit
from onnxjit import ops

MODEL = """
<ir_version: 10, opset_import: ["": 21, "org.vocoder": 1]>
doubled_snake (float[N] x) => (float[N] y) {
    h = org.vocoder.Snake<frequency = 3.0>(x)
    y = Add(h, h)
}"""


@onnxjit.custom_op("org.vocoder", "Snake")
def snake(x, *, frequency=1.0):
    return x + ops.sin(frequency * x) ** 2 / frequency


def main():
    session = onnxjit.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString())
    x = np.linspace(-1, 1, 5, dtype=np.float32)
    (y,) = session.run(None, {"x": x})
    dx = session.vjp({"x": x}, {"y": np.ones_like(y)}, wrt=["x"])["x"]
    print(f"x     {x}\ny     {y}\ndy/dx {dx}")
    return x, y, dx


if __name__ == "__main__":
    main()
