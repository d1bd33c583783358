"""Models of one `ai.onnx.ml` node, and random trees for them."""

import numpy as np
import onnx
from onnx import helper
from peer import onnxruntime

import onnxjit

ORDERED = ("LEQ", "LT", "GTE", "GT")
POINTS = np.float32([-np.inf, -2, -1, -0.0, 0, 1e-45, 0.1, 1, 2, 3, np.inf, np.nan])
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def node_model(name, *inputs, opset=3, **attributes):
    """Its inputs are x0, x1, ..., with any number of rows. An attribute that is None is left out."""
    names, outputs = [f"x{at}" for at in range(len(inputs))], ["y", "z"][: 1 + name.endswith("Classifier")]
    node = helper.make_node(name, names, outputs, domain="ai.onnx.ml")
    for key, value in attributes.items():
        if isinstance(value, np.ndarray):
            value = onnx.numpy_helper.from_array(value)
        if value is not None:
            node.attribute.append(helper.make_attribute(key, value))
    declared = [
        helper.make_tensor_value_info(
            n, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * (x.ndim > 1) + [*x.shape[x.ndim > 1 :]]
        )
        for n, x in zip(names, inputs, strict=True)
    ]
    graph = helper.make_graph([node], name, declared, [onnx.ValueInfoProto(name=y) for y in outputs])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def session(proto, engine=onnxjit, threads=1):
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return engine.InferenceSession(proto.SerializeToString(), options)


def run(name, *inputs, engine=onnxjit, **attributes):
    feed = {f"x{at}": x for at, x in enumerate(inputs)}
    return session(node_model(name, *inputs, **attributes), engine).run(None, feed)


def assert_same(results, expected, tolerance=1e-5):
    for got, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def check(name, *inputs, tolerance=1e-5, **attributes):
    assert_same(run(name, *inputs, **attributes), run(name, *inputs, engine=onnxruntime, **attributes), tolerance)


def rows(count, features=4, dtype=np.float32):
    """Values that fall exactly on the thresholds of `random_trees`."""
    points = POINTS if np.dtype(dtype).kind == "f" else np.arange(-2, 4)
    return np.random.default_rng(count).choice(points, (count, features)).astype(dtype)


def random_trees(prefix, targets, count=11, depth=5, modes=ORDERED, weights=(-1, 1), features=4):
    """Attributes for the older operators. `targets(rng, tree)` gives those of a leaf. Ids are not positions."""
    rng, nodes, leaves = np.random.default_rng(depth), [], []

    def grow(tree, number, left):
        if not left or rng.random() < 0.15:
            nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
            leaves.extend((tree, number, int(target), rng.uniform(*weights)) for target in targets(rng, tree))
            return
        test = f"BRANCH_{rng.choice(modes)}", int(rng.integers(features)), float(rng.choice(POINTS))
        nodes.append((tree, number, *test, int(rng.integers(2)), 2 * number + 2, 2 * number + 1))
        grow(tree, 2 * number + 1, left - 1)
        grow(tree, 2 * number + 2, left - 1)

    for tree in range(count):
        grow(tree, 0, depth)
    columns = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in columns.split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]), strict=True))
