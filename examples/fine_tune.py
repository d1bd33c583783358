"""Fine-tuning the last layer of an ONNX classifier. The new weights are fed, so no step after the first compiles."""

import numpy as np
import onnx

import onnxjit
from onnxjit import ops

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
classifier (float[N, 1, 12, 12] image) => (float[N, 3] logits) {
    edges = Conv(image, filters)
    active = Relu(edges)
    pooled = GlobalAveragePool(active)
    features = Flatten(pooled)
    logits = Gemm(features, weight, bias)
}"""


def stripes(rng, count):
    """Noisy pictures of horizontal, vertical or diagonal stripes, and which each is."""
    rows, columns = np.indices((12, 12))
    labels = rng.integers(3, size=count)
    phases = np.stack([rows, columns, rows + columns])[labels] * 1.5 + rng.uniform(0, 6, (count, 1, 1))
    return (np.sin(phases) + rng.normal(0, 0.3, phases.shape))[:, None].astype(np.float32), labels


def main():
    rng = np.random.default_rng(0)
    shapes = {"filters": (16, 1, 3, 3), "weight": (16, 3), "bias": (3,)}
    stored = {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in stored.items())
    session = onnxjit.InferenceSession(model.SerializeToString())

    tuned = session.get_weights(["weight", "bias"])
    loss_and_slope = onnxjit.value_and_grad(ops.softmax_cross_entropy_loss)
    losses = []
    for step in range(101):
        images, labels = stripes(rng, 32)
        feed = {"image": images, **tuned}
        (logits,) = session.run(None, feed)
        loss, d_logits = loss_and_slope(logits, labels)
        for name, gradient in session.vjp(feed, {"logits": d_logits}, wrt=list(tuned)).items():
            tuned[name] -= 0.5 * gradient
        losses.append(float(loss))
        if step % 20 == 0:
            print(f"step {step:3}: loss {loss:.3f}, accuracy {(logits.argmax(1) == labels).mean():.0%}")
    return losses[0], losses[-1]


if __name__ == "__main__":
    main()
