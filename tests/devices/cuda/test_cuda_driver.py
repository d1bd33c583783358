"""The code that only a GPU could run, against a fake of the driver. Kernels are compiled, then interpreted."""

import functools
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver as cu
from devices.cuda.fake_driver import FakeDriver
from devices.cuda.tools import CUDA
from models import model, noise

import onnxjit
from onnxjit.api import providers
from onnxjit.backends.cuda import build
from onnxjit.errors import Fail, InvalidArgument
from onnxjit.runtime.gpu import program

TABLE = noise(6, 8)
FEED = {"x": noise(3, 8), "i": np.array([5, -1, 0])}
MODEL = model("r = Gather(t, i) s = Add(r, x) y = Softmax(s)", FEED, {"t": TABLE}, shapes={"x": ["n", 8], "i": ["n"]})


def expected(x, i):
    powers = np.exp(TABLE[i] + x)
    return powers / powers.sum(1, keepdims=True)


def session(proto=MODEL, **options):
    return onnxjit.InferenceSession(proto.SerializeToString(), providers=[(CUDA, options)])


@pytest.fixture
def fake(monkeypatch, tmp_path):
    gc.collect()  # what a real device still holds must not be released to the fake
    driver, compiled = FakeDriver(), build.compiled

    def recorded(code, target):
        kernel = compiled(code, target)
        driver.kernels[kernel.asm["cubin"]] = code, kernel.metadata
        return kernel

    for name, function in driver.functions().items():
        monkeypatch.setattr(cu, name, function)
    monkeypatch.setattr(build, "compiled", recorded)
    monkeypatch.setattr(providers, "_driver", functools.cache(providers._driver.__wrapped__))
    monkeypatch.setattr(program, "_resident", weakref.WeakValueDictionary())
    monkeypatch.delenv("ONNXJIT_CUDA_INTERPRETER", raising=False)
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", str(tmp_path))
    yield driver
    gc.collect()
    assert not driver.contexts


def test_a_repeated_shape_replays_a_graph(fake):
    ours = session()
    for seed in range(4):
        feed = FEED | {"x": noise(3, 8, seed=seed)}
        np.testing.assert_allclose(ours.run(None, feed)[0], expected(**feed), 1e-5)
    assert (fake.calls["cuGraphInstantiate"], fake.calls["cuGraphLaunch"]) == (1, 3)
    assert fake.calls["cuLaunchKernel"] == fake.calls["cuGraphAddKernelNode"] > 0
    shorter = {name: value[:2] for name, value in FEED.items()}
    np.testing.assert_allclose(ours.run(None, shorter)[0], expected(**shorter), 1e-5)
    with pytest.raises(InvalidArgument, match="index 6 is out of range for an axis of size 6"):
        ours.run(None, FEED | {"i": np.array([0, 6, 0])})


def test_a_graph_keeps_its_order_and_large_kernels_ask_for_their_shared_memory(fake):
    feed, w = {"x": noise(64, 512, dtype=np.float16)}, noise(512, 32, scale=0.05, dtype=np.float16)
    ours = session(model("p = MatMul(x, w) y = ReduceSum<keepdims=0>(p)", feed, {"w": w}))
    for _ in range(2):
        np.testing.assert_allclose(
            ours.run(None, feed)[0], np.float16(np.float64(feed["x"]) @ w).sum(dtype=float), 1e-3
        )
    assert fake.limits and fake.calls["cuGraphAddKernelNode"] == 2


def test_everything_is_released_with_the_session(fake):
    ours = session()
    for _ in range(2):
        ours.run(None, FEED)
    assert fake.blocks and fake.modules and fake.graphs
    del ours
    gc.collect()
    assert not (fake.blocks or fake.modules or fake.graphs)
    assert len(fake.streams) == 1  # the device's own, for transfers


def test_device_id_picks_the_device_in_every_thread(fake):
    ours = session(device_id=1)
    with ThreadPoolExecutor(2) as pool:
        for (y,) in pool.map(lambda _: ours.run(None, FEED), range(3)):
            np.testing.assert_allclose(y, expected(**FEED), 1e-5)
    assert set(fake.homes.values()) == {1}


def test_device_tensors_are_used_in_place(fake):
    ours, x = session(), onnxjit.OrtValue.ortvalue_from_numpy(FEED["x"], "cuda")
    assert x.__dlpack_device__() == (2, 0)
    shared = onnxjit.OrtValue.from_dlpack(x)
    y = onnxjit.OrtValue.ortvalue_from_shape_and_type([3, 8], np.float32, "cuda")
    assert shared.data_ptr() == x.data_ptr() in fake.blocks
    del x
    binding = ours.io_binding()
    binding.bind_ortvalue_input("x", shared)
    binding.bind_ortvalue_input("i", onnxjit.OrtValue.ortvalue_from_numpy(FEED["i"], "cuda"))
    binding.bind_ortvalue_output("y", y)
    ours.run_with_iobinding(binding)
    fake.calls.clear()
    ours.run_with_iobinding(binding)
    assert not fake.calls["cuMemcpyHtoDAsync"] + fake.calls["cuMemcpyDtoDAsync"] + fake.calls["cuMemAlloc"]
    np.testing.assert_allclose(y.numpy(), expected(**FEED), 1e-5)


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        ("cuMemAlloc", "OUT_OF_MEMORY", "out of memory: could not allocate .* on Fake 0$"),
        ("cuGraphInstantiate", "OUT_OF_MEMORY", "out of memory on Fake 0$"),
        ("cuLaunchKernel", "LAUNCH_FAILED", "cuLaunchKernel failed with CUDA_ERROR_LAUNCH_FAILED"),
    ],
)
def test_a_failure_is_reported_and_the_session_survives_it(fake, call, status, message):
    ours = session()
    fake.failures[call] = getattr(cu.CUresult, f"CUDA_ERROR_{status}")
    with pytest.raises(Fail, match=message):
        for _ in range(2):
            ours.run(None, FEED)
    fake.failures.clear()
    np.testing.assert_allclose(ours.run(None, FEED)[0], expected(**FEED), 1e-5)


@pytest.mark.parametrize("call", ["cuDevicePrimaryCtxRetain", "cuModuleLoadData"])
def test_a_full_device_fails_clearly_when_a_model_is_opened(fake, call):
    fake.failures[call] = cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(Fail, match="out of memory on Fake 0"):
        session()


@pytest.mark.parametrize("reason", ["device_id is 2, but CUDA has 2", "CUDA_ERROR_NO_DEVICE", "no libcuda"])
def test_an_unavailable_provider_says_why(fake, monkeypatch, reason):
    def missing(flags):
        raise RuntimeError(reason)

    if reason == "no libcuda":
        monkeypatch.setattr(cu, "cuInit", missing)
    elif reason == "CUDA_ERROR_NO_DEVICE":
        fake.failures["cuInit"] = cu.CUresult.CUDA_ERROR_NO_DEVICE
    with pytest.warns(UserWarning, match=reason):
        assert session(device_id=2).get_providers() == ["CPUExecutionProvider"]


def test_listing_the_providers_takes_no_device_memory(fake):
    assert onnxjit.get_available_providers()[0] == CUDA
    assert not fake.calls["cuDevicePrimaryCtxRetain"]


WARM_START = """
import sys, unittest.mock, onnxjit
from onnxjit.backends.cuda import driver
from onnxjit.backends.cuda.target import H100

def opened(device, device_id, use_tf32):
    device.device_id, device.name, device.target, device._device = 0, "Fake 0", H100, 0

driver.Device._open, driver._Context = opened, unittest.mock.MagicMock()
session = onnxjit.InferenceSession(sys.stdin.buffer.read(), providers=["CUDAExecutionProvider"])
print(session.get_providers()[0], sorted({"triton", "onnx", "onnxjit.ir"} & sys.modules.keys()))
"""


def test_a_warm_start_imports_no_compiler(fake):
    session()
    found = subprocess.run([sys.executable, "-c", WARM_START], input=MODEL.SerializeToString(), capture_output=True)
    assert found.stdout.decode().strip() == f"{CUDA} []", found.stderr.decode()
