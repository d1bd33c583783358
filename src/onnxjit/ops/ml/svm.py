"""Support vector machines, in libsvm's layout."""

from collections.abc import Sequence

import numpy as np

from onnxjit import ir
from onnxjit.ir import Tensor, dtypes
from onnxjit.ops.arguments import meaning_of
from onnxjit.ops.ml.linear import linear_scores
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

MAX_SWEEPS = 100
LEAST_PROBABILITY = 1e-7


def _similarities(x: Tensor, support_vectors: Floats, count: int, kernel_type: str, kernel_params: Floats) -> Tensor:
    """The kernel between each row and each of `count` support vectors."""
    gamma, offset, degree = map(float, np.append(vector(kernel_params), [0, 0, 0])[:3])
    vectors = matrix(support_vectors, count, "support_vectors").T
    x, columns = as_rows(x, features=len(vectors)), ir.constant(vectors)

    def radial() -> Tensor:
        gaps = x[:, :, None] - columns  # expanding the square would lose the distances between near points
        return ir.apply("exp", -gamma * ir.reduce("add", gaps * gaps, [1], keepdims=False))

    def polynomial() -> Tensor:
        base = gamma * (x @ columns) + offset
        return base * base if degree == 2 else base * base * base if degree == 3 else base**degree

    kernels = {
        "LINEAR": lambda: x @ columns,
        "POLY": polynomial,
        "RBF": radial,
        "SIGMOID": lambda: ir.apply("tanh", gamma * (x @ columns) + offset),
    }
    return meaning_of("kernel_type", kernel_type, kernels)()


@operator("SVMRegressor", domain=DOMAIN)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Floats = None,
    kernel_params: Floats = None,
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats = None,
    support_vectors: Floats = None,
) -> Tensor:
    """A weighted sum of kernels, or its sign with `one_class`. As in onnxruntime, `post_transform` is ignored."""
    if n_supports:
        x = _similarities(x, support_vectors, n_supports, kernel_type, kernel_params)
    score = linear_scores(x, coefficients, rho, 1)
    return ir.where(score > 0, ir.constant(1, dtypes.F32), -1) if one_class else score


def _margins(similarities: Tensor, coefficients: Floats, counts: np.ndarray) -> Tensor:
    """For each pair of classes, the sum over both one's support vectors. Each vector has a weight for each rival."""
    classes, ends = len(counts), np.cumsum(counts).tolist()
    weights = ir.conform(
        ir.constant(matrix(coefficients, classes - 1, "coefficients").T), [ends[-1], classes - 1], "coefficients"
    )
    if classes == 2:
        return similarities @ weights
    own = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    sums = ir.concat([similarities[:, vectors] @ weights[vectors] for vectors in own], 1)
    i, j = np.triu_indices(classes, 1)
    first, second = (ir.take(sums, ir.constant(at), 1) for at in (i * (classes - 1) + j - 1, j * (classes - 1) + i))
    return first + second


def _duels(wins: Tensor, classes: int) -> Tensor:
    """From the first class's share in each pair, [rows, i, j]: the share of i against j, and 0 against itself."""
    numbers, (i, j) = np.zeros((classes, classes), np.int64), np.indices((classes, classes))
    numbers[i < j] = np.arange(classes * (classes - 1) // 2)
    shares = ir.take(wins, ir.constant(numbers + numbers.T), 1)
    return ir.where(ir.constant(i < j), shares, ir.where(ir.constant(i > j), 1 - shares, 0))


def _coupled(duels: Tensor, classes: int) -> Tensor:
    """Each class's probability, by Wu, Lin and Weng's second method. Each row stops early exactly where libsvm does.

    It minimises p Q p over the p that sum to 1, one coordinate at a time. Rows lie last, so that lanes hold rows.
    """
    wins, losses = ir.transpose(duels, [1, 2, 0]), ir.transpose(duels, [2, 1, 0])
    diagonal, numbers = ir.reduce("add", losses * losses, [1]), ir.iota(classes)[:, None]
    q = ir.where(ir.constant(np.eye(classes, dtype=bool)[..., None]), diagonal, -wins * losses)

    def sweep(_: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        (p,) = states
        slopes = ir.reduce("add", q * p, [1], keepdims=False)
        value = ir.reduce("add", p * slopes, [0])
        is_open = ir.reduce("max", abs(slopes - value), [0]) >= 0.005 / classes

        def improve(i: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
            (p, slopes, value), row = states, ir.take(q, i, 0)
            slope, curvature = ir.take(slopes, i, 0), ir.take(row, i, 0)
            step = ir.where(is_open, (value - slope) / curvature, 0)
            total = 1 + step
            p, slopes = ir.where(ir.equal(numbers, i), p + step, p) / total, (slopes + step * row) / total
            return ir.constant(True), [p, slopes, (value + step * (step * curvature + 2 * slope)) / total / total], []

        return ir.reduce("max", is_open, [1]), ir.loop(classes, None, [p, slopes, value], improve)[:1], []

    (p,) = ir.loop(MAX_SWEEPS, None, [ir.full((classes, duels.shape[0]), 1 / classes, dtypes.F32)], sweep)
    return ir.transpose(p, [1, 0])


@operator("SVMClassifier", domain=DOMAIN)
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: Ints = None,
    classlabels_strings: Texts = None,
    coefficients: Floats = None,
    kernel_params: Floats = None,
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = None,
    prob_b: Floats = None,
    rho: Floats = None,
    support_vectors: Floats = None,
    vectors_per_class: Ints = None,
) -> tuple[Tensor | Strings, Tensor]:
    """The class that wins most pairs, and each pair's margin, or with `prob_a` each class's probability."""
    labels, counts = Labels(classlabels_ints, classlabels_strings), vector(vectors_per_class, dtypes.I64)
    classes, pairs = labels.count, labels.count * (labels.count - 1) // 2
    if not counts.any():
        scores = linear_scores(x, coefficients, None, classes) + counted(vector(rho)[:1].tolist(), 1, "rho")
        label = labels.best(scores)
        if classes == 2 and not vector(prob_a).size:  # onnxruntime gives the second whenever the best score is high
            best = ir.reduce("max", scores, [1])
            is_high = best >= 0.5 if (vector(coefficients) >= 0).all() else best > 0
            label = labels.either(is_high | (scores[:, 1:] > scores[:, :1]))
        return label, transformed(scores, post_transform)
    fits = len(counts) == classes > 1 and bool((counts >= 0).all())
    ir.require(
        fits, "vectors_per_class must hold a count for each of the {} classes, and they must be several", classes
    )
    similarities = _similarities(x, support_vectors, sum(counts.tolist()), kernel_type, kernel_params)
    margins = _margins(similarities, coefficients, counts) + counted(rho, pairs, "rho")
    label = labels.best(ir.reduce("add", _duels(ir.cast(margins > 0, dtypes.F32), classes), [2], keepdims=False))
    if vector(prob_a).size:
        wins = ir.apply("logistic", -(margins * counted(prob_a, pairs, "prob_a") + counted(prob_b, pairs, "prob_b")))
        duels = _duels(ir.clamp(wins, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY), classes)
        return label, transformed(_coupled(duels, classes), post_transform)
    if classes == 2:
        return label, both_classes(margins, post_transform, is_probability=post_transform != "NONE")
    return label, transformed(margins, post_transform)
