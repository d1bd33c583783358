"""Preparing numeric features."""

import math

from onnxjit import ir
from onnxjit.ir import Tensor, dims, dtypes
from onnxjit.ops.arguments import meaning_of
from onnxjit.ops.ml.scores import DOMAIN, Floats, Ints, vector
from onnxjit.ops.registry import operator


def _per_feature(x: Tensor, values: Tensor, name: str) -> Tensor:
    """One value for all of x, or one for each position on its last axis."""
    if values.size == 1:
        return values[0]
    ir.require(x.rank > 0, "the input must not be a scalar")
    message = f"{name} must hold one value or one for each of the {{}} features, got {{}}"
    ir.require(dims.equal(x.shape[-1], values.size), message, x.shape[-1], values.size)
    return values


@operator("Scaler", domain=DOMAIN)
def scaler(x: Tensor, *, offset: Floats = None, scale: Floats = None) -> Tensor:
    """(x - offset) * scale, as float32."""
    x = x if x.dtype == dtypes.F64 else ir.cast(x, dtypes.F32)
    shift = _per_feature(x, ir.constant(vector(0 if offset is None else offset), x.dtype), "offset")
    factor = _per_feature(x, ir.constant(vector(1 if scale is None else scale), x.dtype), "scale")
    return ir.cast((x - shift) * factor, dtypes.F32)


@operator("Normalizer", domain=DOMAIN)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    """Each row divided by its MAX, L1 or L2 norm, unless that is 0. MAX is the largest value, not magnitude."""
    x, axes = ir.cast(x, dtypes.F32), [min(x.rank - 1, 1)]
    norms = {
        "MAX": lambda: ir.reduce("max", ir.where(ir.equal(x, x), x, -math.inf), axes),  # NaN is passed over
        "L1": lambda: ir.reduce("add", abs(x), axes),
        "L2": lambda: ir.apply("sqrt", ir.reduce("add", x * x, axes)),
    }
    size = meaning_of("norm", norm, norms)()
    return x / ir.where(ir.equal(size, 0), 1, size)


@operator("Binarizer", domain=DOMAIN)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    """1 where x is above the threshold, else 0."""
    return ir.cast((x if dtypes.is_float(x.dtype) else ir.cast(x, dtypes.F64)) > threshold, x.dtype)


@operator("Imputer", domain=DOMAIN)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Floats = None,
    imputed_value_int64s: Ints = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    """x with one value, which may be NaN, replaced in each feature."""
    if not dtypes.is_float(x.dtype):
        imputed = _per_feature(
            x, ir.constant(vector(imputed_value_int64s, dtypes.I64), x.dtype), "imputed_value_int64s"
        )
        return ir.where(ir.equal(ir.cast(x, dtypes.I64), replaced_value_int64), imputed, x)
    imputed = _per_feature(x, ir.constant(vector(imputed_value_floats), x.dtype), "imputed_value_floats")
    is_nan = replaced_value_float != replaced_value_float
    return ir.where(~ir.equal(x, x) if is_nan else ir.equal(x, replaced_value_float), imputed, x)


@operator("ArrayFeatureExtractor", domain=DOMAIN)
def array_feature_extractor(x: Tensor, y: Tensor) -> Tensor:
    """The positions `y` of the last axis. A vector is one row."""
    positions = ir.reshape(y, [y.size])
    return ir.take(x[None] if x.rank == 1 else x, positions, -1)


@operator("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(*inputs: Tensor, inputdimensions: Ints = None) -> Tensor:
    """The inputs' rows side by side as float32, each cut or padded with zeros to its given width."""
    widths, parts = vector(inputdimensions, dtypes.I64).tolist(), []
    ir.require(len(widths) == len(inputs), "inputdimensions has {} widths for {} inputs", len(widths), len(inputs))
    for x, width in zip(inputs, widths, strict=True):
        rows = x[None] if x.rank < 2 else x
        rows = ir.reshape(ir.cast(rows, dtypes.F32), [rows.shape[0], dims.product(rows.shape[1:])])
        parts.append(ir.pad(rows, [0, 0], [0, width - rows.shape[1]]))
    return ir.concat(parts, 1)
