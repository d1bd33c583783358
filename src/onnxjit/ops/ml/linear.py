"""Linear models."""

from onnxjit import ir
from onnxjit.ir import Tensor
from onnxjit.ops.ml.scores import (
    DOMAIN,
    Floats,
    Ints,
    Labels,
    Texts,
    as_rows,
    both_classes,
    counted,
    matrix,
    transformed,
    vector,
)
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings


def linear_scores(x: Tensor, coefficients: Floats, intercepts: Floats, count: int) -> Tensor:
    weights = matrix(coefficients, count, "coefficients")
    scores = as_rows(x, features=weights.shape[1]) @ ir.constant(weights.T)
    return scores + counted(intercepts, count, "intercepts") if vector(intercepts).size else scores


@operator("LinearRegressor", domain=DOMAIN)
def linear_regressor(
    x: Tensor, *, coefficients: Floats = None, intercepts: Floats = None, post_transform: str = "NONE", targets: int = 1
) -> Tensor:
    """Each row's product with each target's coefficients, plus its intercept."""
    return transformed(linear_scores(x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier", domain=DOMAIN)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = None,
    classlabels_ints: Ints = None,
    classlabels_strings: Texts = None,
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor | Strings, Tensor]:
    """The label with the best linear score, and the scores. Two classes may share one row of coefficients."""
    labels = Labels(classlabels_ints, classlabels_strings)
    count = vector(intercepts).size or labels.count
    scores = linear_scores(x, coefficients, intercepts, count)
    if (count, labels.count) == (1, 2):
        return labels.either(scores > 0), both_classes(scores, post_transform, is_probability=True)
    ir.require(count == labels.count, "it has {} intercepts for {} classes", count, labels.count)
    return labels.best(scores), transformed(scores, post_transform)
