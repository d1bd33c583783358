"""The node tests that the `onnx` package generates, and those among them that onnxjit does not pass."""

import functools
import re
import warnings
from typing import NamedTuple

from onnx.backend.test.case.node import collect_testcases


class Exemption(NamedTuple):
    names: str  # a regular expression for the whole name, after `test_`
    is_refused: bool  # with `Unsupported`; otherwise the case runs, and only its values differ
    reason: str


EXEMPTIONS = [
    Exemption(
        r"bernoulli.*|training_dropout(_default)?(_mask)?",
        False,
        "The expected values are draws from NumPy's generator. ONNX leaves the generator open.",
    ),
    Exemption(
        r"dft_inverse(_opset19)?",
        False,
        "The expected values hold rounding noise of 1.9e-7 where the result is 0, and the tolerance is 1e-7.",
    ),
    Exemption(
        r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        False,
        "The test counts what `ceil_mode` adds beyond the padding as zeros. onnxjit leaves it out, like onnxruntime.",
    ),
]


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):  # some make their infinities by dividing by zero
        return {case.name.removeprefix("test_"): case for case in collect_testcases()}


def exemption_for(name):
    return next((exemption for exemption in EXEMPTIONS if re.fullmatch(exemption.names, name)), None)


def covered_by(exemption):
    return [name for name in cases() if exemption_for(name) is exemption]
