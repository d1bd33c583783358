"""How far one value is from another."""

import math
from typing import Any, NamedTuple

import numpy as np

from onnxjit.cli import files

# A rounding error may move these by a step. Other integers are indices or sizes, and must be exact.
QUANTISED = ("int8", "uint8")


class Difference(NamedTuple):
    """`relative` is the norm of the difference over that of the expected value. `mismatch` is what else differs."""

    relative: float = 0.0
    largest: float = 0.0
    diverges: bool = False
    mismatch: str | None = None


def _mismatch(text: str) -> Difference:
    return Difference(math.inf, math.inf, True, text)


def _form(array: np.ndarray) -> str:
    return f"{'string' if array.dtype.kind == 'U' else array.dtype.name} {list(array.shape)}"


def _of_arrays(got: np.ndarray, expected: np.ndarray, rtol: float, atol: float) -> Difference:
    if _form(got) != _form(expected):
        return _mismatch(f"it is {_form(got)}, not {_form(expected)}")
    if got.dtype.kind != "f" and got.dtype.name not in QUANTISED:
        wrong = np.count_nonzero(got != expected)
        return _mismatch(f"{wrong:,} of its {got.size:,} elements differ") if wrong else Difference()
    got, expected = got.astype(float).ravel(), expected.astype(float).ravel()
    finite = np.isfinite(got) & np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return _mismatch("it has NaN or infinity in other places")
    got, expected = got[finite], expected[finite]
    # Scaled, so that neither a difference nor a square overflows.
    scale = float(max(np.abs(got).max(initial=0), np.abs(expected).max(initial=0)))
    if not scale:
        return Difference()
    errors = np.abs(got / scale - expected / scale)
    error, size = (math.sqrt(np.mean(np.square(x))) for x in (errors, expected / scale))
    relative = error / size if size else math.inf
    return Difference(relative, float(errors.max()) * scale, diverges=error > atol / scale + rtol * size)


def difference(got: Any, expected: Any, rtol: float, atol: float) -> Difference:
    """Values diverge if the root mean square of their difference passes `atol` + `rtol` times that of `expected`."""
    ours, theirs = files.arrays_of("", got), files.arrays_of("", expected)
    if ours.keys() != theirs.keys():
        return _mismatch(f"it holds {len(ours)} tensors, not {len(theirs)}")
    parts = (_of_arrays(ours[key], theirs[key], rtol, atol) for key in ours)
    return max(parts, key=lambda part: (part.diverges, part.relative), default=Difference())


def has_nan(value: Any) -> bool:
    return any(x.dtype.kind == "f" and np.isnan(x).any() for x in files.arrays_of("", value).values())
