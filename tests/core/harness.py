"""What the tests of the core families share."""

import ml_dtypes
import numpy as np
from models import model

from onnxjit.frontend.tensors import DTYPES
from onnxjit.ir import dtypes

bfloat16 = ml_dtypes.bfloat16
TYPES = list(DTYPES.values())
FLOATS = [np.float32, np.float16, bfloat16, np.float64]
# Two axes for a grid: whether weights are fed or constant, and whether sizes are declared as dynamic.
STYLES = {"fed": [False, True], "dynamic": [False, True]}
# Narrow types may be off by one rounding of the result, and by nothing else.
_TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-11 + 1e-5, "bfloat16": 2**-8 + 1e-5}


def case(body, data, weights=None, fed=False, shapes=None, **options):
    """A model and its feed. `weights` are initializers unless `fed`."""
    feed = data | (weights or {}) if fed else data
    return model(body, feed, None if fed else weights, shapes=shapes or None, **options), feed


def attributes(**values):
    """Attributes in ONNX's text syntax, without those that are None."""
    listed = ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in values.items() if value is not None)
    return f"<{listed}>" if listed else ""


def bit_patterns(dtype, count):
    """Every value of a type of up to 16 bits, or else `count` random ones."""
    if dtype == np.bool_:
        return np.array([False, True])
    bits, raw = (ml_dtypes.finfo if dtypes.is_float(dtype) else ml_dtypes.iinfo)(dtype).bits, f"u{dtype.itemsize}"
    patterns = (
        np.arange(2**bits, dtype=raw) if bits <= 16 else np.random.default_rng(0).integers(0, 2**bits, count, raw)
    )
    return patterns.view(dtype)


def image_axes(x):
    """A declared shape in which all but the channels is dynamic."""
    return ["batch", x.shape[1], *(f"side{axis}" for axis in range(x.ndim - 2))]


def wide(x):
    return x.astype(np.float64)


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def assert_close(actual, expected, dtype=np.float32, tolerance=None):
    """`actual` has this type and matches float64 `expected`, in norm and in its worst element."""
    assert (actual.dtype, actual.shape) == (np.dtype(dtype), expected.shape)
    tolerance, error = tolerance or _TOLERANCES[actual.dtype.name], wide(actual) - expected
    assert np.linalg.norm(error) <= tolerance * max(np.linalg.norm(expected), 1)
    assert np.abs(error).max(initial=0) <= 4 * tolerance * np.abs(expected).max(initial=1)
