"""ONNX's own node tests, through compiled code."""

import random
from collections import defaultdict

import numpy as np
import onnx
import operators_page
import pytest
from node_cases import EXEMPTIONS, cases, covered_by, exemption_for

from onnxjit import InferenceSession
from onnxjit.errors import Unsupported
from onnxjit.ir import dtypes


def seeded_slice():
    """Every exempt case and, for each operator, two cases of it alone and one of it among others."""
    rng, groups = random.Random(0), defaultdict(list)
    for name, case in sorted(cases().items()):
        nodes = case.model.graph.node
        for operator in sorted({node.op_type for node in nodes}) * (not exemption_for(name)):
            groups[operator, 2 if len(nodes) == 1 else 1].append(name)
    chosen = {name for (_, count), names in groups.items() for name in rng.sample(names, min(count, len(names)))}
    return [name for name in cases() if name in chosen or exemption_for(name)]


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", list(cases()) if metafunc.config.getoption("full") else seeded_slice())


def as_array(value):
    """A tensor as an array. A sequence stays a list, and an empty optional stays None."""
    if value is None or isinstance(value, list):
        return value and list(map(as_array, value))
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def paired(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            yield from paired(*pair)
    elif expected is not None:
        dtype = object if expected.dtype.kind == "U" else expected.dtype
        assert (actual.dtype, actual.shape) == (dtype, expected.shape)
        yield actual, expected


def results(case):
    """Pairs of an actual and an expected array, whose types and shapes agree."""
    session = InferenceSession(case.model.SerializeToString())
    for inputs, outputs in case.data_sets:
        feed = {declared.name: as_array(value) for declared, value in zip(case.model.graph.input, inputs, strict=True)}
        yield from paired(session.run(None, feed), list(map(as_array, outputs)))


def assert_values_match(case, pairs):
    for actual, expected in pairs:
        if dtypes.is_float(expected.dtype):
            rtol = max(case.rtol, 2**-6) if expected.dtype == dtypes.BF16 else case.rtol  # as in ONNX's own runner
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def test_case(name):
    """An exempt case must fail, and in the way that its exemption says."""
    case, exemption = cases()[name], exemption_for(name)
    if exemption is None:
        assert_values_match(case, results(case))
    elif exemption.is_refused:
        with pytest.raises(Unsupported):
            InferenceSession(case.model.SerializeToString())
    else:
        pairs = list(results(case))
        with pytest.raises(AssertionError):
            assert_values_match(case, pairs)


def test_every_exemption_is_in_use():
    assert all(map(covered_by, EXEMPTIONS))


def test_the_operators_page_is_current():
    assert operators_page.PATH.read_text() == operators_page.text(), "run `python tests/operators_page.py`"
