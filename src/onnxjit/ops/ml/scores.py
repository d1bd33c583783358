"""What the classifiers and regressors share: rows of features in, labels and transformed scores out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import DType, Tensor, dims, dtypes
from onnxjit.ops import strings
from onnxjit.ops.arguments import check_option, meaning_of
from onnxjit.ops.reductions import extreme_position
from onnxjit.ops.strings import Strings

DOMAIN = "ai.onnx.ml"
Floats = Sequence[float] | None
Ints = Sequence[int] | None
Texts = Sequence[str] | None


def vector(values: Any, dtype: DType = dtypes.F32) -> np.ndarray:
    """An attribute that is a list of numbers, or absent."""
    return np.asarray(() if values is None else values, dtype).ravel()


def matrix(values: Floats, rows: int, name: str) -> np.ndarray:
    flat = vector(values)
    if rows < 1 or not flat.size or flat.size % rows:
        raise InvalidArgument(f"the {flat.size} values of {name} do not form {rows} rows")
    return flat.reshape(rows, -1)


def counted(values: Floats, count: int, name: str) -> Tensor:
    return ir.conform(ir.constant(vector(values)), [count], name)


def as_rows(x: Tensor, dtype: DType = dtypes.F32, features: int | None = None) -> Tensor:
    """[rows, features]. A vector is one row."""
    ir.require(x.rank in (1, 2), "the input must have rank 1 or 2, got {}", x.rank)
    x = ir.cast(x[None] if x.rank == 1 else x, dtype)
    if features is None:
        return x
    ir.require(dims.equal(x.shape[1], features), "the model takes {} features, got {}", features, x.shape[1])
    return ir.narrow(x, 1, 0, features)


class Labels:
    """A classifier's integers or strings."""

    def __init__(self, integers: Ints, texts: Texts) -> None:
        self.is_text = bool(texts)
        self.values = strings.ids(texts) if texts else vector(integers, dtypes.I64)
        self.count = len(self.values)
        ir.require(self.count > 0, "it has no class labels")

    def either(self, is_second: Tensor) -> Tensor | Strings:
        """For a column of conditions."""
        return strings.marked(ir.where(is_second[:, 0], *map(ir.constant, self.values[[-1, 0]])), self.is_text)

    def best(self, scores: Tensor) -> Tensor | Strings:
        """Of equal scores the first wins."""
        positions = extreme_position("max", scores, 1)[:, 0]
        return strings.marked(ir.gather(ir.constant(self.values), [positions]), self.is_text)


def _softmax_zero(scores: Tensor) -> Tensor:
    """A score of about 0 stays so, and takes no share."""
    is_zero, largest = abs(scores) <= 1e-7, ir.reduce("max", scores, [1])
    powers = ir.where(is_zero, 0, ir.apply("exp", scores - largest))
    return ir.where(is_zero, scores * ir.apply("exp", -largest), powers) / ir.reduce("add", powers, [1])


def _probit(p: Tensor) -> Tensor:
    """Winitzki's approximation, which is good to 0.2%, because that is what other engines give."""
    x, a = 2 * p - 1, 0.147
    log = ir.apply("log", (1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + log / 2
    # The root less `middle`, in a form that does not cancel near p = 0.5.
    root = ir.apply("sqrt", middle * middle - log / a)
    size = ir.apply("sqrt", 2 * ir.where(middle > 0, -log / a / (root + middle), root - middle))
    return ir.where(x < 0, -size, size)


# In the order in which TreeEnsemble numbers them.
TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: ir.softmax(scores, 1),
    "LOGISTIC": lambda scores: ir.apply("logistic", scores),
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    """As in onnxruntime, only PROBIT applies to a single score."""
    transform = meaning_of("post_transform", post_transform, TRANSFORMS)
    return scores if scores.shape[1] == 1 and post_transform != "PROBIT" else transform(scores)


def both_classes(score: Tensor, post_transform: str, is_probability: bool) -> Tensor:
    """The two scores of a classifier that computes only the second: a probability, or else a margin."""
    check_option("post_transform", post_transform, TRANSFORMS)
    first = 1 - score if is_probability and post_transform != "LOGISTIC" else -score
    both = ir.where(ir.constant([True, False]), first, score)
    return transformed(both, post_transform) if post_transform in ("LOGISTIC", "PROBIT") else both
