"""ONNX's own node tests on OpenCL."""

import pytest
import test_node_cases

QUICK_STEP = 200  # without --full, one case in so many


def pytest_generate_tests(metafunc):
    step = 1 if metafunc.config.getoption("full") else QUICK_STEP
    metafunc.parametrize("name", list(test_node_cases.cases())[::step])


@pytest.mark.usefixtures("opencl_by_default")
def test_case(name):
    test_node_cases.test_case(name)
