"""Choosing an OpenCL device, and kernels for devices unlike the one at hand."""

import subprocess
import sys

import numpy as np
import pytest
from devices.comparison import assert_like_the_cpu, session_on
from devices.test_kernels import CASES
from models import model, noise

import onnxjit
from onnxjit.api.providers import CPU
from onnxjit.backends.opencl.kernels import attention
from onnxjit.errors import InvalidArgument, Unsupported

NEGATION = model("y = Neg(x)", {"x": noise(2)}).SerializeToString()


@pytest.fixture
def modest(opencl, monkeypatch):
    """The least that a device may offer."""
    driver = opencl.driver()
    monkeypatch.setattr(driver, "limits", driver.limits._replace(group=64, has_float64=False))
    monkeypatch.setattr(driver, "identity", [*driver.identity, "modest"])
    return opencl


def test_only_a_gpu_comes_before_the_cpu(opencl, monkeypatch):
    for is_gpu in (False, True):
        monkeypatch.setattr(opencl.driver(), "is_gpu", is_gpu)
        names = onnxjit.get_available_providers()
        assert (names.index(opencl.name) < names.index(CPU)) == is_gpu
    assert onnxjit.get_device() == "GPU"


def test_options_choose_the_device(opencl):
    options = {"device_id": 0, "device_name": opencl.driver().name[1:6].upper()}
    session = onnxjit.InferenceSession(NEGATION, providers=[(opencl.name, options)])
    assert session.get_provider_options() == {opencl.name: options | {"device_id": "0"}, CPU: {}}
    for absent in ({"device_id": 99}, {"device_name": "no such device"}):
        with pytest.warns(UserWarning, match="no OpenCL device fits .* the devices are"):
            assert onnxjit.InferenceSession(NEGATION, providers=[(opencl.name, absent)]).get_providers() == [CPU]
    for name, value in {"device_id": -1, "device_type": "toaster", "use_tf32": 2}.items():
        with pytest.raises(InvalidArgument, match=name):
            onnxjit.InferenceSession(NEGATION, providers=[(opencl.name, {name: value})])


def test_a_missing_package_is_the_reason_in_the_warning():
    script = (
        "import sys, onnxjit; sys.modules['pyopencl'] = None; onnxjit.api.providers.choose(sys.argv[1], None, True)"
    )
    result = subprocess.run([sys.executable, "-c", script, "OpenCLExecutionProvider"], capture_output=True, check=True)
    assert b"pyopencl" in result.stderr and b"install onnxjit[opencl]" in result.stderr


@pytest.mark.parametrize("name", ["group-norm", "conv-float16"])
def test_small_groups_and_no_float64(modest, name):
    body, feed, weights = CASES[name]
    assert_like_the_cpu(modest, model(body, feed, weights), feed)


def test_float64_is_refused_by_name_where_the_device_lacks_it(modest):
    proto = model("y = Neg(x)", {"x": noise(2, dtype=np.float64)})
    proto.graph.node[0].name = "wide"
    with pytest.raises(Unsupported, match=r"wide.*float64"):
        session_on(modest.name, proto)


def test_attention_in_several_bands(modest, monkeypatch):
    monkeypatch.setattr(attention, "BAND_SCORES", 1)
    body, feed, weights = CASES["attention"]
    assert_like_the_cpu(modest, model(body, feed, weights), feed)
