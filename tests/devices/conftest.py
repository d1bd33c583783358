import pytest

from onnxjit.api import providers
from onnxjit.runtime.gpu.driver import Unavailable


@pytest.fixture(scope="session")
def opencl():
    chosen = providers.Provider("OpenCLExecutionProvider")
    try:
        chosen.driver()
    except Unavailable as reason:
        pytest.skip(str(reason))
    return chosen


@pytest.fixture(scope="session")
def device(request, provider):
    """The provider that --provider names, or else OpenCL."""
    return request.getfixturevalue("opencl") if provider == providers.CPU else providers.Provider(provider)


@pytest.fixture
def opencl_by_default(opencl, monkeypatch):
    """For many small models, on which PoCL would spend nearly all the time optimising."""
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    monkeypatch.setattr(providers, "default", lambda: opencl)
