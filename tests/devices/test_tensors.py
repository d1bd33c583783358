"""Tensors that stay on a device: OrtValue, IOBinding, DLPack and jit."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from devices.comparison import session_on
from models import model, noise

import onnxjit
from onnxjit import OrtValue
from onnxjit.api.providers import CPU
from onnxjit.errors import InvalidArgument, Unsupported

X = noise(4, 4)


@pytest.fixture
def kind(device):
    return device.driver().device_type


@pytest.fixture
def session(device):
    return session_on(device.name, model("y = Transpose(x) z = Neg(x)", {"x": X}, outputs="yz"))


@pytest.fixture
def transfers(device, monkeypatch):
    """The sizes of the copies between the host and the device, and within the device."""
    sizes, stream = [], type(device.driver().stream())

    def count(name, size):
        method = getattr(stream, name)
        monkeypatch.setattr(stream, name, lambda *given: sizes.append(size(given[-1])) or method(*given))

    count("upload", len), count("download", len), count("copy", int)
    return sizes


def test_a_value_goes_there_and_back(kind):
    value = OrtValue.ortvalue_from_numpy(X.T, kind)
    assert (value.device_name(), value.shape(), value.data_type()) == (kind, [4, 4], "tensor(float)")
    np.testing.assert_array_equal(value.numpy(), X.T, strict=True)
    value.update_inplace(OrtValue.ortvalue_from_numpy(-X, kind))
    np.testing.assert_array_equal(value.numpy(), -X)
    assert OrtValue.ortvalue_from_shape_and_type([0, 2], np.int8, kind).numpy().shape == (0, 2)
    with pytest.raises(InvalidArgument, match="only numbers"):
        OrtValue.ortvalue_from_numpy(np.array(["text"], object), kind)
    with pytest.raises(Unsupported, match=f"{kind}:99 is unavailable"):
        OrtValue.ortvalue_from_numpy(X, kind, 99)


def test_a_bound_run_copies_nothing(session, kind, transfers):
    x, z = OrtValue.ortvalue_from_numpy(X, kind), OrtValue.ortvalue_from_shape_and_type([4, 4], np.float32, kind)
    binding, kept = session.io_binding(), []
    binding.bind_input("x", kind, 0, np.float32, [4, 4], x.data_ptr())
    binding.bind_output("y", kind)
    binding.bind_ortvalue_output("z", z)
    for scale in range(1, 7):
        x.update_inplace(X * scale)
        transfers.clear()
        session.run_with_iobinding(binding)
        assert transfers == [] and binding.get_outputs()[1] is z
        np.testing.assert_array_equal(z.numpy(), -X * scale)
        kept += [(binding.get_outputs()[0], scale)] * (scale % 2)
    for y, scale in kept:  # later runs reuse only the outputs that were dropped
        assert y.device_name() == kind and (y.numpy() == X.T * scale).all()


def test_a_repeated_binding_sees_every_change(device, kind):
    proto = model("g = Gather(x, at) s = Softmax(g) y = Add(s, g)", {"x": X, "at": np.arange(2)}, shapes={"at": ["n"]})
    session, cpu = session_on(device.name, proto), session_on(CPU, proto)
    x, at, y, other = (OrtValue.ortvalue_from_numpy(array, kind) for array in (X, np.arange(2), X[:2], X[:2]))
    binding = session.io_binding()
    binding.bind_ortvalue_input("at", at)

    def check(x, y):
        for scale in (1, 2, 3):
            x.update_inplace(X * scale)
            session.run_with_iobinding(binding)
            assert binding.get_outputs() == [y]
            np.testing.assert_allclose(y.numpy(), cpu.run(None, {"x": X * scale, "at": at.numpy()})[0], 1e-5, 1e-6)

    binding.bind_ortvalue_input("x", x), binding.bind_ortvalue_output("y", y)
    check(x, y)
    binding.bind_ortvalue_output("y", other)
    check(x, other)
    binding.bind_ortvalue_input("x", x := OrtValue.ortvalue_from_numpy(X, kind))
    check(x, other)
    session.run(None, {"x": X, "at": np.zeros(300, np.int64)})  # the intermediates move
    check(x, other)
    at.update_inplace(np.array([0, 4]))
    with pytest.raises(InvalidArgument, match="index 4 is out of range"):
        session.run_with_iobinding(binding)
    at.update_inplace(np.array([3, 1]))
    check(x, other)


def test_an_output_may_be_bound_to_an_input(session, kind):
    x, binding = OrtValue.ortvalue_from_numpy(X, kind), session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", x)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    y, z = binding.copy_outputs_to_cpu()
    assert (y == X.T).all() and (x.numpy() == X.T).all() and (z == -X).all()


def test_device_tensors_are_checked(session, kind):
    wrong, binding = OrtValue.ortvalue_from_numpy(X[:2], kind), session.io_binding()
    with pytest.raises(InvalidArgument, match="size 4 on axis 0"):
        session.run(None, {"x": wrong})
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", wrong)
    with pytest.raises(InvalidArgument, match=r"'y' is float32 \[4, 4\]"):
        session.run_with_iobinding(binding)
    assert (wrong.numpy() == X[:2]).all()


def test_the_cpu_provider_copies_device_tensors(kind):
    session = session_on(CPU, model("y = Neg(x)", {"x": X}))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(X, kind))
    binding.bind_output("y", kind)
    session.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert y.device_name() == kind and (y.numpy() == -X).all()


def test_a_session_does_not_keep_its_inputs_alive(session, kind):
    x = OrtValue.ortvalue_from_numpy(X, kind)
    for _ in range(3):
        session.run(None, {"x": x})
    tensor = weakref.ref(x.tensor)
    del x
    assert tensor() is None


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int64, np.bool_])
def test_dlpack_shares_memory_and_keeps_it_alive(kind, dtype):
    value = OrtValue.ortvalue_from_numpy(X.astype(dtype), kind)
    shared, tensor = OrtValue.from_dlpack(value), weakref.ref(value.tensor)
    assert (shared.data_ptr(), shared.__dlpack_device__()) == (value.data_ptr(), value.__dlpack_device__())
    with pytest.raises((RuntimeError, BufferError), match="device"):
        np.from_dlpack(value)
    value.update_inplace(X.T.astype(dtype))
    del value
    gc.collect()
    assert tensor() is not None
    np.testing.assert_array_equal(shared.numpy(), X.T.astype(dtype), strict=True)
    del shared
    gc.collect()
    assert tensor() is None


def test_jit_and_grad_leave_results_where_the_arguments_are(device, kind):
    gradient = onnxjit.grad(lambda x, scale: onnxjit.ops.reduce_sum(x * x * scale), provider=device.name)
    on_host, on_device = gradient(X, 2.0), gradient(OrtValue.ortvalue_from_numpy(X, kind), 2.0)
    assert isinstance(on_host, np.ndarray) and on_device.device_name() == kind
    assert (on_host == 4 * X).all() and (on_device.numpy() == 4 * X).all()
