"""One small graph of the core operators, compiled and checked against ONNX's reference evaluator."""

import time

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import onnxjit

GRAPH = """
<ir_version: 10, opset_import: ["": 21]>
demo (float[N, 8, 16, 16] image, int64[N, 2, 1] picks) => (float[N, 2] picked)
<int64[3] as_rows = {0, 16, 256}, int64[2] flat = {-1, 32}> {
    features = Conv<group = 2, pads = [1, 1, 1, 1]>(image, filters)
    normal = GroupNormalization<num_groups = 4>(features, scale, bias)
    gate = Sigmoid(normal)
    swish = Mul(normal, gate)
    rows = Reshape(swish, as_rows)
    steps = Transpose<perm = [1, 0, 2]>(rows)
    all, last = LSTM<hidden_size = 32>(steps, input_weights, state_weights)
    state = Reshape(last, flat)
    logits = Gemm<transB = 1>(state, classes)
    scores = HardSigmoid(logits)
    picked = GatherND<batch_dims = 1>(scores, picks)
}
"""
WEIGHTS = {
    "filters": (16, 4, 3, 3),
    "scale": (16,),
    "bias": (16,),
    "input_weights": (1, 128, 256),
    "state_weights": (1, 128, 32),
    "classes": (10, 32),
}


def main() -> None:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(GRAPH)
    for name, shape in WEIGHTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.3, shape).astype("f"), name))

    start = time.perf_counter()
    session = onnxjit.InferenceSession(model.SerializeToString())
    print(f"Conv, GroupNorm, Swish, LSTM, Gemm, HardSigmoid and GatherND: ready in {time.perf_counter() - start:.2f} s")
    for batch in (1, 3, 8):
        image = random.normal(size=(batch, 8, 16, 16)).astype("f")
        feed = {"image": image, "picks": random.integers(-10, 10, (batch, 2, 1))}
        start = time.perf_counter()
        (picked,) = session.run(None, feed)
        seconds = time.perf_counter() - start
        error = np.abs(picked - ReferenceEvaluator(model).run(None, feed)[0]).max()
        print(f"  batch {batch}: first run {seconds * 1e3:.2f} ms, differs from the reference by {error:.0e}")


if __name__ == "__main__":
    main()
