"""Linear models, SVMs, feature preparation and encoders, against onnxruntime."""

import numpy as np
import pytest
from ml.harness import TRANSFORMS, assert_same, check, rows, run
from models import noise

from onnxjit.errors import InvalidArgument

X = noise(19, 4)
WORDS = np.array([["b", "", "new"], ["a", "é", "b"]], object)


def numbers(count, seed=0, scale=1.0):
    return noise(count, seed=seed, scale=scale).tolist()


@pytest.mark.grid(5, 30, count=[1, 2, 3], transform=TRANSFORMS, dtype=[np.float32, np.int64])
def test_linear_classifier(count, transform, dtype):
    count += count == 1 and transform == "PROBIT"  # onnxruntime leaves half of those scores unwritten
    scale, labels = 0.03 if transform == "PROBIT" else 1, [7, 3, 5][: max(count, 2)]
    weights = {"coefficients": numbers(4 * count, scale=scale), "intercepts": [0.3] * count}
    check(
        "LinearClassifier",
        X.astype(dtype),
        classlabels_ints=labels,
        post_transform=transform,
        **weights,
        tolerance=1e-4,
    )


@pytest.mark.grid(3, 12, targets=[1, 3], transform=TRANSFORMS[:3], biased=[False, True])
def test_linear_regressor(targets, transform, biased):
    weights = {"coefficients": numbers(4 * targets), "intercepts": numbers(targets) if biased else None}
    check("LinearRegressor", X, targets=targets, post_transform=transform, **weights)


def support(count, kernel):
    return {"support_vectors": numbers(4 * count), "kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0]}


KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


@pytest.mark.grid(4, 48, kernel=KERNELS, classes=[2, 4], probabilities=[False, True], transform=TRANSFORMS[:3])
def test_svm_classifier(kernel, classes, probabilities, transform):
    counts, pairs = [3, 1, 4, 2][:classes], classes * (classes - 1) // 2
    attributes = {"vectors_per_class": counts, "coefficients": numbers(sum(counts) * (classes - 1), 1)}
    attributes |= {"rho": numbers(pairs, 2), "classlabels_strings": list("wxyz")[:classes], "post_transform": transform}
    if probabilities:
        attributes |= {"prob_a": numbers(pairs, 3), "prob_b": numbers(pairs, 4)}
    check("SVMClassifier", X, **support(sum(counts), kernel), **attributes)


@pytest.mark.parametrize("classes", [2, 3])
def test_svm_classifier_without_vectors(classes):
    weights = {"coefficients": numbers(4 * classes), "rho": [0.1], "kernel_params": [0.0] * 3}
    check("SVMClassifier", X, classlabels_ints=[4, 2, 9][:classes], **weights)


@pytest.mark.grid(4, 16, kernel=KERNELS, count=[0, 5], one_class=[0, 1])
def test_svm_regressor(kernel, count, one_class):
    weights = {"coefficients": numbers(count or 4, 1), "rho": [0.1]}
    check("SVMRegressor", X, n_supports=count, one_class=one_class, **weights, **support(count or 1, kernel))


FEATURES = {
    "scaler": ("Scaler", [X], {"offset": numbers(4), "scale": numbers(4, 1)}),
    "scaler-integers": ("Scaler", [rows(3, dtype=np.int64)], {"offset": [0.5], "scale": [3.0]}),
    **{norm: ("Normalizer", [np.vstack([X, 0 * X[:1]])], {"norm": norm}) for norm in ("MAX", "L1", "L2")},
    "MAX-missing": ("Normalizer", [np.float32([[np.nan, 2, -4], [1, np.nan, 4]])], {"norm": "MAX"}),
    "binarizer": ("Binarizer", [X], {"threshold": 0.25}),
    "imputer": ("Imputer", [rows(19)], {"imputed_value_floats": numbers(4), "replaced_value_float": np.nan}),
    "imputer-integers": (
        "Imputer",
        [rows(9, dtype=np.int64)],
        {"imputed_value_int64s": [9], "replaced_value_int64": 1},
    ),
    "extractor": ("ArrayFeatureExtractor", [X[0], np.int64([[3], [0]])], {}),
    "extractor-strings": ("ArrayFeatureExtractor", [WORDS, np.int64([2, 0])], {}),
    "vectorizer": ("FeatureVectorizer", [X, noise(19, 2, 3)], {"inputdimensions": [5, 4]}),
    "one-hot": ("OneHotEncoder", [np.float32([[1.5, -2, 7, np.nan]])], {"cats_int64s": [1, 0, -2]}),
    "one-hot-strings": ("OneHotEncoder", [WORDS], {"cats_strings": ["é", "b", "a"]}),
    "mapper": ("CategoryMapper", [WORDS], {"cats_strings": ["b", "a", "b"], "cats_int64s": [1, 2, 3]}),
    "mapper-back": ("CategoryMapper", [np.int64([2, 0])], {"cats_strings": ["b", "a"], "cats_int64s": [1, 2]}),
    "encoder-1": ("LabelEncoder", [WORDS], {"opset": 1, "classes_strings": ["a", "b"], "default_int64": 9}),
    "encoder-floats": (
        "LabelEncoder",
        [rows(9)],
        {"opset": 4, "keys_floats": [0.0, np.nan, 2.0], "values_strings": list("abc")},
    ),
    "encoder-repeats": ("LabelEncoder", [WORDS], {"opset": 4, "keys_strings": list("bab"), "values_int64s": [1, 2, 3]}),
}


@pytest.mark.parametrize("case", FEATURES)
def test_features(case):
    name, inputs, attributes = FEATURES[case]
    check(name, *inputs, **attributes)


def test_large_table():
    step = 2**44
    keys = np.arange(-20000, 20000, 2) * step
    x = np.arange(-20003, 20003)
    tables = {"keys_tensor": keys, "values_tensor": np.arange(len(keys)) / 2, "default_tensor": np.float64([-1])}
    expected = np.where((x % 2 == 0) & (x >= -20000) & (x < 20000), (x + 20000) / 4, -1)
    assert_same(run("LabelEncoder", x * step, opset=4, **tables), [expected])


@pytest.mark.parametrize(
    ("name", "x", "attributes", "message"),
    [
        ("OneHotEncoder", np.int64([1, 5]), {"cats_int64s": [1, 2], "zeros": 0}, "in no category"),
        ("LabelEncoder", X, {"keys_int64s": [1], "values_int64s": [2]}, "the input must be int64"),
        ("LabelEncoder", X, {"keys_floats": [1.0], "values_int64s": [2, 3]}, "1 keys but 2 values"),
        ("Scaler", X, {"offset": [1.0, 2.0], "scale": [1.0]}, "each of the 4 features, got 2"),
        ("LinearRegressor", X, {"coefficients": [1.0] * 3}, "takes 3 features, got 4"),
        ("SVMClassifier", X, {"classlabels_ints": [0, 1], "vectors_per_class": [3, -1]}, "vectors_per_class"),
    ],
)
def test_bad_input(name, x, attributes, message):
    with pytest.raises(InvalidArgument, match=message):
        run(name, x, **attributes)
