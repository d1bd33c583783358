"""Tree ensembles against onnxruntime, and malformed ones."""

import numpy as np
import pytest
from ml.harness import ORDERED, TRANSFORMS, assert_same, check, node_model, random_trees, rows, run, session
from peer import assert_like_onnxruntime, onnxruntime

import onnxjit
from onnxjit.errors import InvalidArgument

REGRESSOR, CLASSIFIER = "TreeEnsembleRegressor", "TreeEnsembleClassifier"
EVERY_MODE = (*ORDERED, "EQ", "NEQ")


def single(rng, tree):
    return [0]


def by_tree(rng, tree):
    return [tree % 5]


def dense(rng, tree):
    return range(5)


def sparse(rng, tree):
    return np.add([0, 2], tree % 3)


@pytest.mark.grid(
    5,
    80,
    targets=[single, by_tree, dense, sparse],
    function=["SUM", "AVERAGE", "MIN", "MAX"],
    modes=[ORDERED, EVERY_MODE, ("LEQ",), ("EQ",)],
    dtype=[np.float32, np.float64],
    transform=TRANSFORMS,
)
def test_regressor(targets, function, modes, dtype, transform):
    count, is_probit = 1 if targets is single else 5, transform == "PROBIT"
    trees = random_trees("target", targets, modes=modes, weights=(0.01, 0.05) if is_probit else (-1, 1))
    settings = {"aggregate_function": function, "post_transform": transform, "base_values": [0.25] * count}
    check(REGRESSOR, rows(45, dtype=dtype), n_targets=count, **settings, **trees, tolerance=1e-4 if is_probit else 1e-5)


@pytest.mark.grid(
    5,
    120,
    classes=[(0,), (1,), (0, 1)],
    bases=[None, [0.25], [0.25, -0.5]],
    weights=[(0, 0.09), (-1, 1)],
    transform=TRANSFORMS[:4],
)
def test_two_classes(classes, bases, weights, transform):
    trees = random_trees("class", lambda *_: classes, weights=weights)
    check(CLASSIFIER, rows(30), classlabels_int64s=[0, 1], base_values=bases, post_transform=transform, **trees)


@pytest.mark.grid(2, 12, targets=[by_tree, dense], dtype=[np.float32, np.int64], bases=[None, [0.5, 0, 0, -1, 0.25]])
def test_many_classes(targets, dtype, bases):
    settings = {"classlabels_strings": list("abcde"), "base_values": bases, "post_transform": "SOFTMAX"}
    check(CLASSIFIER, rows(30, dtype=dtype), **settings, **random_trees("class", targets))


def test_deep_trees(instruction_set):
    trees = random_trees("target", dense, count=3, depth=9, modes=("LT", "GT", "EQ"))
    check(REGRESSOR, rows(21), n_targets=5, **trees)


def test_every_batch_size_and_thread_count_gives_the_same_bits():
    """So many trees that threads share them when rows are few."""
    x, trees = rows(1500), random_trees("target", sparse, count=1700, depth=5, modes=("LEQ", "GT"))
    proto = node_model(REGRESSOR, x, n_targets=5, **trees)
    (whole,), threaded = session(proto).run(None, {"x0": x}), session(proto, threads=3)
    assert_same([whole], session(proto, onnxruntime).run(None, {"x0": x}), 1e-4)
    for count in (0, 1, 7, 8, 9, 17, 1500):
        np.testing.assert_array_equal(threaded.run(None, {"x0": x[:count]})[0], whole[:count])


@pytest.mark.grid(2, 4, count=[1, 21], targets=[single, by_tree])
def test_static_and_symbolic_sizes(count, targets):
    x, trees = rows(count), random_trees("target", targets, modes=EVERY_MODE)
    proto = node_model(REGRESSOR, x, n_targets=1 if targets is single else 5, **trees)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = count
    assert_like_onnxruntime(proto, {"x0": x})


@pytest.mark.parametrize("depth", [0, 4])
def test_constant_rows_and_bare_leaves(depth):
    """Constant rows are folded by the primitive's NumPy meaning."""
    x, trees = rows(9), random_trees("target", sparse, depth=depth, modes=EVERY_MODE)
    expected = run(REGRESSOR, x, n_targets=5, engine=onnxruntime, **trees)
    folded = onnxjit.jit(lambda zero: zero + onnxjit.ops.tree_ensemble_regressor(x, n_targets=5, **trees))
    assert_same([folded(np.zeros(1, np.float32))], expected)
    assert_same(run(REGRESSOR, x[0], n_targets=5, **trees), [expected[0][:1]])


def stump(**changes):
    nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [0] * 3, "values": [0.0] * 3}
    nodes |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    leaves = {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0], "target_weights": [1.0, 0.0]}
    return {f"nodes_{name}": value for name, value in nodes.items()} | leaves | {"n_targets": 1} | changes


@pytest.mark.parametrize("function", ["SUM", "MAX"])
def test_a_target_without_weights_has_its_base_value(function):
    attributes = stump(n_targets=2, target_ids=[0, 1], base_values=[2.0, 4.0], aggregate_function=function)
    assert_same(run(REGRESSOR, np.float32([[-1], [1]]), **attributes), [np.float32([[3, 4], [2, 4]])])


def test_tied_votes_go_to_the_first_class():
    """Added in float32, ten twentieths come to more than a half."""
    trees = {name: value * 20 for name, value in stump().items() if name.startswith("nodes")}
    trees |= {"nodes_treeids": [n // 3 for n in range(60)], "nodes_featureids": [n // 30 for n in range(60)]}
    votes = {"class_treeids": list(range(20)), "class_nodeids": [1] * 20, "class_ids": [0] * 20}
    results = run(
        CLASSIFIER, np.float32([[-1, 1]]), **trees, **votes, class_weights=[1 / 20] * 20, classlabels_int64s=[4, 6]
    )
    assert_same(results, [np.int64([4]), np.float32([[0.5, 0.5]])], tolerance=0)


@pytest.mark.grid(6, 12, mode=EVERY_MODE, dtype=[np.float32, np.float64])
def test_double_thresholds_are_exact(mode, dtype):
    x = np.array([np.nextafter(dtype(0.1), dtype(side)) for side in (0, 0.1, 1)])[:, None]
    attributes = stump(
        nodes_values=None, nodes_values_as_tensor=np.full(3, 0.1), nodes_modes=[f"BRANCH_{mode}", "LEAF", "LEAF"]
    )
    tests = np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal
    expected = tests[EVERY_MODE.index(mode)](x.astype(np.float64), 0.1)
    assert_same(run(REGRESSOR, x, **attributes), [expected.astype(np.float32)])


def ladder(count, sets=(), **changes):
    """A TreeEnsemble in which branch n leads to leaf n if its test holds, and else to the next branch."""
    numbers = list(range(count))
    return {
        "opset": 5,
        "n_targets": 2,
        "tree_roots": [0, count // 2],
        "nodes_modes": np.uint8([6] * len(sets) + [0] * (count - len(sets))),
        "nodes_featureids": [n % 3 for n in numbers],
        "nodes_splits": np.arange(count, dtype=np.float32),
        "nodes_missing_value_tracks_true": [int(n % 4 == 1) for n in numbers],
        "nodes_truenodeids": numbers,
        "nodes_trueleafs": [1] * count,
        "nodes_falsenodeids": [n + 1 for n in numbers],
        "nodes_falseleafs": [0] * (count - 1) + [1],
        "leaf_targetids": [n % 2 for n in range(count + 1)],
        "leaf_weights": np.arange(1, count + 2, dtype=np.float32),
        "membership_values": np.float32([member for one in sets for member in (*one, np.nan)]) if sets else None,
    } | changes


def test_large_sets():
    rng = np.random.default_rng(0)
    attributes = ladder(9, [rng.choice(150, size, replace=False) for size in (1, 40, 3, 70, 33)])
    x = rng.choice(np.append(np.arange(-2, 160), [np.nan] * 20), (300, 3)).astype(np.float32)
    check("TreeEnsemble", x, **attributes)


def test_half_precision():
    x = rows(20, dtype=np.float16)
    halves = {name: ladder(5)[name].astype(np.float16) for name in ("nodes_splits", "leaf_weights")}
    (expected,) = run("TreeEnsemble", x.astype(np.float32), engine=onnxruntime, **ladder(5))
    assert_same(run("TreeEnsemble", x, **ladder(5, **halves)), [expected.astype(np.float16)])


def test_links_too_long_for_32_bits():
    """70,000 columns leave 15 bits for the distance to a child. The forest is larger than any L2 too."""
    count = 70000
    numbers = np.arange(count)
    attributes = ladder(
        count,
        tree_roots=[0],
        nodes_featureids=numbers.tolist(),
        nodes_splits=np.zeros(count, np.float32),
        nodes_falsenodeids=np.minimum(2 * numbers + 1, count).tolist(),
        nodes_falseleafs=(2 * numbers + 1 >= count).astype(int).tolist(),
        nodes_truenodeids=np.where(2 * numbers + 2 < count, 2 * numbers + 2, numbers).tolist(),
        nodes_trueleafs=(2 * numbers + 2 >= count).astype(int).tolist(),
    )
    check("TreeEnsemble", rows(41, count), **attributes)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (stump(nodes_truenodeids=[0, 0, 0]), "cycle"),
        (stump(nodes_truenodeids=[3, 0, 0]), "node 3 of tree 0, which does not exist"),
        (stump(nodes_falsenodeids=[-1, 0, 0]), "node -1 of tree 0 cannot exist"),
        (stump(nodes_nodeids=[0, 1, 1]), "two nodes with the id 1"),
        (stump(nodes_featureids=[4, 0, 0]), "feature 4, but the input has 4"),
        (stump(nodes_featureids=[-1, 0, 0]), "feature -1"),
        (stump(nodes_values=[0.0]), "nodes_values must have 3 values, got 1"),
        (stump(nodes_modes=["BRANCH", "LEAF", "LEAF"]), "mode must be one of"),
        (stump(target_ids=[0, 1]), "target 1, but there are 1"),
        (stump(target_nodeids=[1, 7]), "node 7 of tree 0"),
        (stump(n_targets=0), "at least one target"),
        (stump(base_values=[1.0, 2.0]), "2 base values for 1"),
        (stump(post_transform="TANH"), "post_transform must be one of"),
        (ladder(3, nodes_falsenodeids=[1, 0, 3]), "cycle"),
        (ladder(3, nodes_truenodeids=[0, 1, 4]), "leaf 4"),
        (ladder(3, tree_roots=[3]), "node 3"),
        (ladder(3, nodes_modes=np.uint8([6, 0, 0])), "must hold 1 sets, got 0"),
    ],
)
def test_malformed_trees_are_refused_on_opening(attributes, message):
    with pytest.raises(InvalidArgument, match=message):
        session(node_model("TreeEnsemble" if "opset" in attributes else REGRESSOR, rows(1), **attributes))
