"""Tree ensembles and other classical models, on one row and on many: `race.py --cases classical`."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case
from sources import CACHE

CASES: dict[str, Case] = {}
FEATURES, CATEGORIES = 28, 60


def table(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose last feature is a category, and a noisy function of them."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, FEATURES)).astype(np.float32)
    x[:, -1] = rng.integers(CATEGORIES, size=rows)
    return x, x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2:12]).sum(1) / 2 + x[:, -1] % 3 - 1 + rng.normal(0, 0.3, rows)


def fitted(kind: str, rows: int, classes: int, fitting: dict[str, Any] | None = None, **settings: Any) -> Any:
    """With no `classes` it is a regression."""
    (module, _, name), (x, y) = kind.rpartition("."), table(rows, 0)
    y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes)) if classes else y
    return getattr(importlib.import_module(module), name)(**settings).fit(x, y, **fitting or {})


def scikit_learn(kind: str, classes: int, rows: int = 5000, **settings: Any) -> Any:
    from skl2onnx import to_onnx

    model = fitted(f"sklearn.{kind}", rows, classes, random_state=0, **settings)
    options = {"zipmap": False} if classes else None
    return to_onnx(model, table(1, 0)[0], options=options, target_opset={"": 21, "ai.onnx.ml": 3})


def lightgbm(categorical: list[int], **settings: Any) -> Any:
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    model = fitted("lightgbm.LGBMRegressor", 20000, 0, {"categorical_feature": categorical}, verbose=-1, **settings)
    return convert_lightgbm(model, initial_types=[("X", FloatTensorType([None, FEATURES]))])


def five_million_nodes() -> Any:
    """Written from the trees' own arrays, since the converter would take minutes."""
    from onnx import TensorProto, helper

    model = fitted("sklearn.ensemble.ExtraTreesRegressor", 25000, 0, max_features=4, random_state=0)
    trees = [estimator.tree_ for estimator in model.estimators_]
    arrays = {"truenodeids": "children_left", "falsenodeids": "children_right", "featureids": "feature"}
    nodes = {key: np.concatenate([getattr(tree, name) for tree in trees]) for key, name in arrays.items()}
    is_leaf = nodes["featureids"] < 0
    nodes = {key: values.clip(0) for key, values in nodes.items()}
    nodes["values"] = np.concatenate([tree.threshold for tree in trees])
    nodes["nodeids"] = np.concatenate([np.arange(tree.node_count) for tree in trees])
    nodes["treeids"] = np.cumsum(nodes["nodeids"] == 0) - 1
    leaves = {key: nodes[key][is_leaf] for key in ("treeids", "nodeids")} | {"ids": np.zeros(is_leaf.sum(), int)}
    leaves["weights"] = np.concatenate([tree.value.ravel() for tree in trees])[is_leaf] / len(trees)
    node = helper.make_node("TreeEnsembleRegressor", ["X"], ["Y"], domain="ai.onnx.ml", n_targets=1)
    node.attribute.add(name="nodes_modes", type="STRINGS", strings=np.where(is_leaf, b"LEAF", b"BRANCH_LEQ").tolist())
    for prefix, columns in (("nodes", nodes), ("target", leaves)):
        for key, values in columns.items():
            field = "floats" if values.dtype.kind == "f" else "ints"
            node.attribute.add(name=f"{prefix}_{key}", type=field.upper(), **{field: values.tolist()})
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, n]) for name, n in (("X", FEATURES), ("Y", 1))
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(helper.make_graph([node], "forest", [x], [y]), opset_imports=opsets, ir_version=10)


def add(name: str, build: Callable[[], Any]) -> None:
    def fetch() -> Path:
        path = CACHE / "classical" / f"{name}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_bytes(build().SerializeToString())
            path.with_suffix(".part").rename(path)
        return path

    x = table(10000, 1)[0]
    # Many different rows, or the processor would learn one row's branches by heart.
    CASES[f"{name}-row"] = Case(fetch, [{"X": row[None]} for row in x[:200]])
    CASES[f"{name}-batch"] = Case(fetch, [{"X": x}])


# An odd number of trees, or several rows in each leaf, keeps votes from tying: rounding would decide the label.
add("forest-small", lambda: scikit_learn("ensemble.RandomForestClassifier", 2, n_estimators=11, max_depth=6))
add("forest", lambda: scikit_learn("ensemble.RandomForestClassifier", 2, n_estimators=101))
add("forest-classes", lambda: scikit_learn("ensemble.RandomForestClassifier", 8, min_samples_leaf=5))
add("boosting", lambda: scikit_learn("ensemble.GradientBoostingClassifier", 2, max_features=8))
add("boosting-classes", lambda: scikit_learn("ensemble.HistGradientBoostingClassifier", 4, max_iter=50))
add("lightgbm", lambda: lightgbm([], n_estimators=500))
add("lightgbm-categories", lambda: lightgbm([FEATURES - 1], num_leaves=12, max_cat_threshold=4))
add("forest-huge", five_million_nodes)
add("logistic", lambda: scikit_learn("linear_model.LogisticRegression", 4, max_iter=500))
add("svc", lambda: scikit_learn("svm.SVC", 3, rows=1000, probability=True))
