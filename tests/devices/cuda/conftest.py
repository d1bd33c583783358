"""These tests use Triton's interpreter, or the GPU under `--provider CUDAExecutionProvider`."""

import pytest
from devices.cuda.tools import CUDA

from onnxjit.api import providers


@pytest.fixture(autouse=True)
def cuda(provider, monkeypatch, tmp_path_factory):
    """The provider, as a session takes it. It is also the default of those that name none."""
    options = {} if provider == CUDA else {"interpreter": "1"}
    chosen = providers.choose([(CUDA, options)], None, may_fall_back=False)
    monkeypatch.setattr(providers, "default", lambda: chosen)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    return CUDA, options
