"""Converted scikit-learn and LightGBM models give their sources' answers."""

import lightgbm
import numpy as np
import onnxmltools
import pytest
import skl2onnx
from ml.harness import session
from models import noise
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common.data_types import StringTensorType
from sklearn import compose, ensemble, impute, linear_model, neighbors, pipeline, preprocessing, svm

X = noise(360, 5)
X[:, 4] = np.random.default_rng(0).integers(0, 40, len(X))
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2] + X[:, 4] % 3 - 1
TWO, THREE = (
    (SIGNAL > 0).astype(np.int64),
    np.array(["low", "middle", "high"], object)[np.digitize(SIGNAL, [-0.6, 0.6])],
)
HOLES = np.where(np.random.default_rng(1).random(X.shape) < 0.15, np.float32("nan"), X)
TRAIN, TEST = slice(240), slice(240, None)
SMALL = {"n_estimators": 10, "random_state": 0}


def columns():
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    categories = preprocessing.OneHotEncoder(handle_unknown="ignore")
    return compose.make_column_transformer((numbers, [0, 1, 2]), (categories, [4]), sparse_threshold=0)


def scaled(model):
    return pipeline.make_pipeline(preprocessing.StandardScaler(), model)


MODELS = {
    "forest": (pipeline.make_pipeline(impute.SimpleImputer(), ensemble.RandomForestClassifier(**SMALL)), HOLES, TWO),
    "forest-classes": (ensemble.ExtraTreesClassifier(**SMALL), X, THREE),
    "forest-targets": (ensemble.RandomForestRegressor(**SMALL), X, np.stack([SIGNAL, X[:, 3]], 1)),
    "boosting": (ensemble.GradientBoostingClassifier(**SMALL), X, TWO),
    "boosting-classes": (ensemble.GradientBoostingClassifier(**SMALL), X, THREE),
    "histograms": (ensemble.HistGradientBoostingClassifier(max_iter=10), HOLES, TWO),
    "histograms-regressor": (ensemble.HistGradientBoostingRegressor(max_iter=10), HOLES, SIGNAL),
    "isolation": (ensemble.IsolationForest(n_estimators=3, random_state=0), X, None),
    "logistic": (
        pipeline.make_pipeline(columns(), linear_model.LogisticRegression()),
        np.hstack([HOLES[:, :4], X[:, 4:]]),
        THREE,
    ),
    "svc": (scaled(svm.SVC(probability=True, random_state=0)), X, THREE),
    "svc-two": (scaled(svm.SVC(kernel="poly", probability=True, random_state=0)), X, TWO),
    "svr": (scaled(svm.SVR()), X, SIGNAL),
    "neighbours": (neighbors.KNeighborsClassifier(), X, THREE),
}


QUICK = ("forest", "boosting-classes", "histograms", "logistic", "svc")


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", MODELS if metafunc.config.getoption("full") else QUICK)


def assert_like_source(model, proto, x):
    ours = session(proto)
    prediction, *scores = ours.run(None, {ours.get_inputs()[0].name: x})
    expected = model.predict(x)
    if not scores:
        np.testing.assert_allclose(prediction.reshape(expected.shape), expected, atol=1e-5)
        return
    np.testing.assert_array_equal(prediction.ravel(), expected)
    expected = (model.predict_proba if hasattr(model, "predict_proba") else model.decision_function)(x)
    np.testing.assert_allclose(scores[0].reshape(expected.shape), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_scikit_learn(name):
    model, x, y = MODELS[name]
    model.fit(x[TRAIN], None if y is None else y[TRAIN])
    options = {"zipmap": False} if hasattr(model, "predict_proba") else None
    proto = skl2onnx.to_onnx(model, x[:1], options=options, target_opset={"": 21, "ai.onnx.ml": 3})
    assert_like_source(model, proto, x[TEST])


def test_string_categories():
    words = np.array([f"kind {n:.0f}" for n in X[:, 4]], object)[:, None]
    encoders = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), preprocessing.OrdinalEncoder()
    model = pipeline.make_pipeline(pipeline.make_union(*encoders), linear_model.Ridge()).fit(words, SIGNAL)
    proto = skl2onnx.to_onnx(model, initial_types=[("x", StringTensorType([None, 1]))], target_opset=21)
    assert_like_source(model, proto, words[TEST])


@pytest.mark.parametrize("y", [THREE, SIGNAL], ids=["classes", "regression"])
def test_lightgbm_with_categories_and_missing_values(y):
    kind = lightgbm.LGBMRegressor if y is SIGNAL else lightgbm.LGBMClassifier
    model = kind(**SMALL, n_jobs=1, verbose=-1, num_leaves=6, min_data_per_group=2, cat_smooth=1)
    model.fit(HOLES[TRAIN], y[TRAIN], categorical_feature=[4])
    assert "||" in str(model.booster_.dump_model())
    proto = onnxmltools.convert_lightgbm(model, initial_types=[("x", FloatTensorType([None, 5]))], zipmap=False)
    assert_like_source(model, proto, HOLES[TEST])
