"""InferenceSession's methods and options."""

import copy
import json
import queue
import threading

import numpy as np
import onnx
import pytest
from models import model, noise
from peer import onnxruntime

import onnxjit
from onnxjit import backend
from onnxjit.api import environment
from onnxjit.errors import Fail, InvalidArgument, Unsupported

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
NO_SUCH_GPU = (CUDA, {"device_id": 999})


def configured(key, value="1"):
    options = onnxjit.SessionOptions()
    options.add_session_config_entry(key, value)
    return options


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_model_is_a_string_a_path_or_bytes(affine, tmp_path, form):
    affine.check(onnxjit.InferenceSession(form(affine.save(tmp_path / "m.onnx")), None, [CPU], [{}], unknown=1))


def test_descriptions_match_onnxruntime(affine):
    affine.proto.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3, 4]))
    affine.proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["rows", "columns"]))
    affine.proto.producer_name, affine.proto.doc_string = "maker", "about"
    onnx.helper.set_model_props(affine.proto, {"labels": "a\nb"})
    ours, theirs = affine.open(), onnxruntime.InferenceSession(affine.proto.SerializeToString(), providers=[CPU])
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, method)()) == described(getattr(theirs, method)())
    for method in ("get_providers", "get_provider_options", "end_profiling", "get_profiling_start_time_ns"):
        assert getattr(ours, method)() == getattr(theirs, method)()
    for field, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(theirs.get_modelmeta(), field)


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_onnxruntimes_fields_and_defaults(name):
    ours, theirs = getattr(onnxjit, name)(), getattr(onnxruntime, name)()
    for field in (field for field in dir(theirs) if field[0] != "_" and not callable(getattr(theirs, field))):
        value = getattr(theirs, field)
        assert getattr(ours, field) == getattr(value, "value", value)
    with pytest.raises(AttributeError):
        ours.log_level = 1
    with pytest.raises(TypeError, match="log_severity_level"):
        ours.log_severity_level = "1"


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_match_onnxruntime(name):
    assert getattr(onnxjit, name).__members__ == {k: v.value for k, v in getattr(onnxruntime, name).__members__.items()}


def test_every_exception_of_onnxruntime_has_a_name_here():
    for name, value in vars(onnxruntime.capi.onnxruntime_pybind11_state).items():
        if isinstance(value, type) and issubclass(value, Exception):
            assert issubclass(getattr(onnxjit.capi._pybind_state, name), onnxjit.errors.Error)


def test_outputs_come_in_the_order_asked(affine):
    session = affine.open()
    assert [a.shape for a in session.run([], affine.feed)] == [(2, 4), (2, 3)]
    assert [a.shape for a in session.run(("z", "y", "z"), affine.feed)] == [(2, 3), (2, 4), (2, 3)]


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.array,
        onnxjit.OrtValue.ortvalue_from_numpy,
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),  # read-only and unaligned
    ],
)
def test_forms_of_feed(affine, form):
    session = affine.open()
    for value in (form(affine.x), affine.x, form(affine.x)):
        np.testing.assert_array_equal(session.run(["z"], {"x": value})[0], -affine.x, strict=True)


def test_scalars():
    session = onnxjit.InferenceSession(model("y = Neg(x)", {"x": noise()}).SerializeToString())
    for value in (np.float32(2), np.array(2, np.float32), np.float32(2)):
        (y,) = session.run(None, {"x": value})
        assert isinstance(y, np.ndarray) and y.shape == () and y == -2


def test_an_unavailable_provider_warns_and_the_next_is_used(affine):
    with pytest.warns(UserWarning, match=f"{CUDA}.*unavailable"):
        session = onnxjit.InferenceSession(affine.proto.SerializeToString(), providers=[NO_SUCH_GPU])
    assert session.get_providers() == [CPU] and CPU in onnxjit.get_available_providers()
    session.set_providers([CPU, CUDA])
    session.disable_fallback()
    affine.check(session)


@pytest.mark.parametrize(("providers", "options"), [([1], None), ([CPU], []), ([CPU], [1]), ({CPU}, None)])
def test_malformed_providers(affine, providers, options):
    with pytest.raises(ValueError, match="provider"):
        affine.open().set_providers(providers, options)
    data = affine.proto.SerializeToString()
    theirs = onnxruntime.InferenceSession(data, None, providers, options)
    with pytest.warns(UserWarning, match="provider.*falling back"):
        ours = onnxjit.InferenceSession(data, None, providers, options)
    assert (ours._providers, ours._provider_options) == (theirs._providers, theirs._provider_options)
    with pytest.raises(ValueError, match="provider"):
        onnxjit.InferenceSession(data, configured("session.disable_cpu_ep_fallback"), providers, options)


def test_none_in_a_feed_is_left_out():
    x = noise(3)
    proto = model("y = Add(x, w)", {"x": x, "w": x})
    proto.graph.initializer.append(onnx.numpy_helper.from_array(2 * x, "w"))
    for engine in (onnxruntime, onnxjit):
        session = engine.InferenceSession(proto.SerializeToString())
        for _ in range(2):
            assert (session.run(None, {"x": x, "w": None, "unknown": None})[0] == x + 2 * x).all()


def test_output_names_may_be_any_iterable():
    feed = {"x": noise(3)}
    session = onnxjit.InferenceSession(model("h = Neg(x) y = Abs(h)", feed).SerializeToString())
    results = queue.Queue()
    session.run_async(dict.fromkeys("hy").keys(), feed, lambda outputs, *_: results.put(outputs), None)
    for outputs in (session.run(iter("hy"), feed), results.get(timeout=60)):
        assert np.array_equal(outputs, [-feed["x"], abs(feed["x"])])


def test_fallback_to_the_cpu_can_be_forbidden(affine):
    data, options = affine.proto.SerializeToString(), configured("session.disable_cpu_ep_fallback")
    with pytest.warns(UserWarning), pytest.raises(Fail, match=CUDA):
        onnxjit.InferenceSession(data, options, [NO_SUCH_GPU])
    with pytest.raises(InvalidArgument, match="disable_cpu_ep_fallback"):
        onnxjit.InferenceSession(data, options, [CPU])


def test_config_entries(affine):
    options = configured("session.intra_op.allow_spinning", "0")
    session = affine.open(options)
    options.add_session_config_entry("later", "1")
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="later"):
        session.get_session_options().get_session_config_entry("later")


def test_what_is_refused_says_what_to_do_instead(affine):
    with pytest.raises(Unsupported, match=r"\.onnx"):
        affine.open(configured("session.load_model_format", "ORT"))
    with pytest.raises(Unsupported, match=r"\.onnx"):
        onnxjit.InferenceSession(b"\x14\0\0\0ORTM\0\0")
    with pytest.raises(Unsupported, match="custom_op"):
        onnxjit.SessionOptions().register_custom_ops_library("custom.so")


@pytest.mark.parametrize(("kind", "key"), [("name", "batch"), ("denotation", "DATA_BATCH")])
def test_free_dimension_overrides(affine, kind, key):
    affine.proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = onnxjit.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{kind}")(key, 2)
    session = affine.open(options)
    assert (session.get_inputs()[0].shape, session.get_outputs()[0].shape) == ([2, 3], [2, 4])
    affine.check(session)
    with pytest.raises(InvalidArgument, match="size 2 on axis 0"):
        session.run(None, {"x": noise(5, 3)})
    affine.check(affine.open(), noise(5, 3))


def test_an_initializer_can_be_replaced(affine):
    affine.open()
    options, affine.w = onnxjit.SessionOptions(), noise(3, 4, seed=1)
    options.add_initializer("w", onnxjit.OrtValue.ortvalue_from_numpy(affine.w))
    affine.check(affine.open(options))
    options.add_initializer("w", onnxjit.OrtValue.ortvalue_from_numpy(noise(4, 3)))
    with pytest.raises(InvalidArgument, match=r"'w' must be float \[3, 4\]"):
        affine.open(options)


def test_an_overridable_initializer_can_be_fed(affine):
    affine.proto.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3, 4]))
    session = affine.open()
    for _ in range(2):
        affine.check(session)
        assert not session.run(["y"], affine.feed | {"w": affine.w * 0})[0].any()


def test_the_optimized_model_file_can_be_opened(affine, tmp_path):
    affine.open(optimized_model_filepath=tmp_path / "saved.onnx")
    affine.check(onnxjit.InferenceSession(tmp_path / "saved.onnx"))


def test_denormals_are_kept_unless_asked():
    tiny = np.full(4, 1e-40, np.float32)
    data = model("y = Add(x, x)", {"x": tiny}).SerializeToString()
    flushing = onnxjit.InferenceSession(data, configured("session.set_denormal_as_zero"))
    assert not flushing.run(None, {"x": tiny})[0].any()
    assert onnxjit.InferenceSession(data).run(None, {"x": tiny})[0].all()
    assert (tiny + tiny).all()


def test_set_seed_repeats_random_numbers(monkeypatch):
    def draws():
        session = onnxjit.InferenceSession(model("y = RandomUniform<shape = [8]>()", {}).SerializeToString())
        return [session.run(None, {})[0].tolist() for _ in range(2)]

    assert draws() != draws()
    monkeypatch.setattr(environment, "defaults", copy.copy(environment.defaults))
    onnxjit.set_seed(7)
    first, second = draws()
    assert [first, second] == draws() and first != second


def test_compilation_is_logged_at_the_info_level(affine, own_cache, capsys):
    affine.open()
    assert not capsys.readouterr().err
    affine.open(log_severity_level=1, graph_optimization_level=onnxjit.GraphOptimizationLevel.ORT_DISABLE_ALL)
    assert "compiled for" in capsys.readouterr().err


def test_profile(affine, tmp_path):
    session = affine.open(enable_profiling=True, profile_file_prefix=tmp_path / "trace")
    affine.check(session)
    with open(session.end_profiling()) as file:
        opening, *stages, run = json.load(file)
    assert (opening["name"], run["name"]) == ("session_initialization", "model_run")
    assert {stage["cat"] for stage in stages} == {"Node"}
    assert all(run["ts"] <= stage["ts"] <= run["ts"] + run["dur"] for stage in stages)
    assert session.end_profiling() == ""


def test_terminate_ends_a_running_loop():
    body = """y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] u) {
        d = Identity(c) u = Cos(v) }>"""
    feed = {"n": np.array(2**62), "x": noise(1)}
    session, options = onnxjit.InferenceSession(model(body, feed).SerializeToString()), onnxjit.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for count in (2**62, 0):
        with pytest.raises(Fail, match="terminate"):
            session.run(None, feed | {"n": np.array(count)}, options)
    options.terminate = False
    assert session.run(None, feed | {"n": np.array(1)}, options)[0] == pytest.approx(np.cos(feed["x"]))


def test_run_async(affine):
    session, calls = affine.open(), queue.Queue()
    session.run_async(["z"], affine.feed, lambda *arguments: calls.put(arguments), "tag")
    (z,), tag, problem = calls.get(timeout=60)
    assert (z == -affine.x).all() and (tag, problem) == ("tag", "")
    session.run_async(None, {"x": noise(3)}, lambda *arguments: calls.put(arguments), None)
    outputs, _, problem = calls.get(timeout=60)
    assert outputs == [] and "rank" in problem
    with pytest.raises(ValueError, match="lacks"):
        session.run_async(None, {}, print, None)


@pytest.mark.parametrize("runtime", [onnxjit, onnxruntime])
def test_io_binding_behaves_as_in_onnxruntime(affine, runtime):
    session, z = runtime.InferenceSession(affine.proto.SerializeToString()), np.zeros((2, 3), np.float32)
    binding, value = session.io_binding(), runtime.OrtValue.ortvalue_from_numpy(affine.x.copy())
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    binding.bind_input("x", "cpu", 0, np.float32, value.shape(), value.data_ptr())
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    binding.bind_output("y")
    for x in (affine.x, noise(2, 3, seed=1)):
        value.update_inplace(x)
        session.run_with_iobinding(binding)
        assert (z == -x).all() and binding.get_outputs()[0].data_ptr() == z.ctypes.data
        assert binding.copy_outputs_to_cpu()[1] == pytest.approx(x @ affine.w, abs=1e-5)
    assert (session.run_with_ort_values(["z"], {"x": value})[0].numpy() == z).all()


def test_a_bound_output_must_fit(affine):
    session = affine.open()
    binding = session.io_binding()
    binding.bind_cpu_input("x", affine.x)
    binding.bind_ortvalue_output("y", onnxjit.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32))
    with pytest.raises(InvalidArgument, match=r"'y' is float32 \[2, 4\]"):
        session.run_with_iobinding(binding)
    with pytest.raises(Unsupported, match="cuda"):
        binding.bind_output("y", "cuda", 999)


def test_the_backend_api(affine):
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    assert backend.is_compatible(affine.proto) and not backend.is_compatible(model("y = Nothing(x)", affine.feed))
    options = onnxjit.SessionOptions()
    options.intra_op_num_threads = 1
    assert backend.prepare(affine.proto, sess_options=options).session.get_session_options().intra_op_num_threads == 1
    for inputs in (affine.x, [affine.x], affine.feed):
        assert (backend.prepare(affine.proto).run(inputs)["z"] == -affine.x).all()
    assert (backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [affine.x])[0] == abs(affine.x)).all()
