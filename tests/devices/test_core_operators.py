"""A slice of the core operators' own tests on each GPU back end. `--provider` runs the whole of them."""

import pytest
from core import suite

from onnxjit.api import providers

QUICK_STEP = 4  # without --full, one test in so many


def pytest_generate_tests(metafunc):
    tests = suite.functions(suite.FAMILIES)[:: 1 if metafunc.config.getoption("full") else QUICK_STEP]
    metafunc.parametrize("test", tests, ids=lambda test: test.__name__)


@pytest.fixture(params=["opencl", "cuda-interpreter"])
def back_end(request, monkeypatch):
    if request.param == "opencl":
        request.getfixturevalue("opencl_by_default")
    else:
        chosen = providers.choose([("CUDAExecutionProvider", {"interpreter": "1"})], None, may_fall_back=False)
        monkeypatch.setattr(providers, "default", lambda: chosen)


def test_first_case(back_end, test, request):
    suite.run(test, suite.cases_of(test)[0], request)
