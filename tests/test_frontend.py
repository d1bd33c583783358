"""Reading models: functions, untidy files, stored tensors and the errors for bad ones."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import model, noise, run_model
from onnx import helper, numpy_helper

from onnxjit import ir
from onnxjit.errors import InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile, Unsupported
from onnxjit.frontend import reader, tensors
from onnxjit.frontend.translate import Translator

X = {"x": noise(2, 3)}


def with_functions(body, *functions, feed=X, **options):
    proto = model(body, feed, **options)
    proto.opset_import.append(helper.make_opsetid("local", 1))
    for text in functions:
        header = "" if text.startswith("<") else '<domain: "local", opset_import: ["": 24, "local": 1]>'
        proto.functions.append(onnx.parser.parse_function(header + text))
    return proto


def constant_output(proto, folder):
    with ir.Trace():
        return ir.known_value(Translator(proto, folder).outputs({})[0])


@pytest.mark.parametrize("dynamic", [False, True])
def test_schema_body_with_optional_inputs_and_outputs(dynamic):
    feed = {"x": noise(4, 5), "labels": np.array([1, 0, 4, 2])}
    logs = feed["x"] - np.log(np.exp(feed["x"]).sum(1, keepdims=True))
    picked, weights = -logs[range(4), feed["labels"]], np.abs(noise(5))
    (y,) = run_model(model("y = SoftmaxCrossEntropyLoss(x, labels)", feed), feed, dynamic)
    np.testing.assert_allclose(y, picked.mean(), 1e-5)
    body = 'y, z = SoftmaxCrossEntropyLoss<reduction="none", ignore_index=4>(x, labels, w)'
    y, z = run_model(model(body, feed, {"w": weights}, ("y", "z"), opset=13), feed, dynamic)
    np.testing.assert_allclose(y, picked * weights[feed["labels"]] * [1, 1, 0, 1], 1e-5)
    np.testing.assert_allclose(z, logs, 1e-5)


def test_error_inside_a_schema_body_names_the_models_node():
    feed = {"x": noise(2, 5), "labels": np.array([1, 5])}
    with pytest.raises(InvalidArgument, match=r"^NegativeLogLikelihoodLoss node 'y': index 5 is out of range"):
        run_model(model("y = NegativeLogLikelihoodLoss(x, labels)", feed), feed)


def test_function_attributes_defaults_and_nesting():
    leak = "Leak<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
    outer = "Outer<rate: float = 0.5>(x) => (y) { y = local.Leak<slope: float = @rate>(x) }"
    body = "y = local.Outer(x) z = local.Outer<rate=2.0>(x) w = local.Leak(x)"
    outputs = run_model(with_functions(body, leak, outer, outputs="yzw"), X)
    for actual, slope in zip(outputs, (0.5, 2, 0.01), strict=True):
        np.testing.assert_allclose(actual, np.where(X["x"] < 0, slope * X["x"], X["x"]), 1e-6)


def test_function_reference_inside_a_subgraph():
    function = """F<slope>(a, c) => (b) { b = If(c) <
        then_branch = g () => (r) { r = LeakyRelu<alpha: float = @slope>(a) },
        else_branch = g () => (r) { r = Identity(a) }> }"""
    feed = X | {"c": np.array(True)}
    (y,) = run_model(with_functions("y = local.F<slope=0.0>(x, c)", function, feed=feed), feed)
    np.testing.assert_array_equal(y, np.maximum(X["x"], 0))


def test_function_overloads_and_own_opsets():
    header = '<domain: "local", overload: "{}", opset_import: ["": {}]>'
    old = header.format("old", 11) + "F(a) => (b) { b = Unsqueeze<axes=[0]>(a) }"
    new = header.format("new", 24) + "F(a) => (b) { b = Neg(a) }"
    y, z = run_model(with_functions("y = local.F:old(x) z = local.F:new(x)", old, new, outputs="yz"), X)
    np.testing.assert_array_equal(y, X["x"][None], strict=True)
    np.testing.assert_array_equal(z, -X["x"])


def test_function_inputs_and_outputs_may_be_left_out():
    function = "F(a, low, high) => (b, c) { b = Clip(a, low, high) c = Neg(a) }"
    proto = with_functions('y = local.F(x, "", top) z = local.F(x)', function, weights={"top": np.float32(0)})
    np.testing.assert_array_equal(run_model(proto, X)[0], np.minimum(X["x"], 0))


def test_recursion_is_refused():
    proto = with_functions("y = local.F(x)", "F(a) => (b) { b = local.G(a) }", "G(a) => (b) { b = local.F(a) }")
    with pytest.raises(InvalidGraph, match="recursive, got F -> G -> F"):
        Translator(proto, None).check_supported()


def test_everything_unsupported_is_named_at_once():
    body = """a = Nonesuch(x) b = local.F(a) y = If(b) <
        then_branch = g () => (r) { r = vendor.Deep(x) }, else_branch = g () => (r) { r = Nonesuch(x) }>"""
    proto = with_functions(body, "F(a) => (b) { b = other.Inner(a) }", "Unused(a) => (b) { b = other.Never(a) }")
    floats = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(onnx.TensorProto.INT64, floats))
    proto.graph.input.append(helper.make_tensor_value_info("wave", onnx.TensorProto.COMPLEX64, [1]))
    proto.graph.input.append(helper.make_value_info("maps", maps))
    proto.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(helper.make_sequence_type_proto(floats)))
    with pytest.raises(Unsupported) as caught:
        Translator(proto, None).check_supported()
    assert str(caught.value) == (
        "unsupported operators: Deep (vendor), Inner (other), Nonesuch (ai.onnx); "
        "unsupported inputs: 'wave' of type tensor(complex64), 'maps' of type seq(map(int64,tensor(float))); "
        "unsupported outputs: 'y' of type seq(seq(tensor(float)))"
    )


def test_nodes_stored_out_of_order():
    feed = X | {"c": np.array(True)}
    body = """y = If(c) <then_branch = g () => (r) { r = Abs(s) s = Identity(b) }, else_branch = g () => (x) {}>
        b = Add(a, a) a = Neg(x)"""
    np.testing.assert_array_equal(run_model(model(body, feed), feed)[0], 2 * np.abs(X["x"]))


def test_long_chain_stored_backwards():
    body = " ".join(f"v{i + 1} = Identity(v{i})" for i in reversed(range(3000)))
    proto = model(f"y = Neg(v3000) {body} v0 = Identity(x)", X)
    np.testing.assert_array_equal(run_model(proto, X)[0], -X["x"])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", "cycle through Add node 'a', Neg node 'y'"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice: by Neg node 'y' and by Abs node 'y'"),
        ("y = Neg(x) x = Abs(y)", "'x' is defined twice"),
        ("y = Neg(z)", "nothing produces 'z', which Neg node 'y' needs"),
        ("z = Neg(x)", "nothing produces 'y', which an output needs"),
        ("y = Concat(x, x)", "^Concat node 'y': the attribute 'axis' is missing"),
        ("y = Softmax<axes=1>(x)", "^Softmax node 'y': unknown attribute 'axes'; expected axis"),
        ("y = Softmax<axis=1.5>(x)", "^Softmax node 'y': the attribute 'axis' must be of type int, got float"),
        ("y = Add(x)", "^Add node 'y': expected 2 inputs, got 1"),
        ("y = Neg(x, x)", "^Neg node 'y': expected 1 input, got 2"),
        ('y = Add("", x)', "^Add node 'y': the input A is missing"),
        ('y = Sum(x, "", x)', "^Sum node 'y': the input data_0 is missing"),
        ("y, z = Neg(x)", "^Neg node 'y': expected 1 output, got 2"),
        ("y = local.F(x, x)", "^F node 'y': expected 0 to 1 inputs, got 2"),
    ],
)
def test_malformed_graphs_are_refused_on_opening(body, message):
    with pytest.raises(InvalidGraph, match=message):
        Translator(with_functions(body, "F(a) => (b) { b = Neg(a) }"), None).check_supported()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Sqrt(n)", r"^Sqrt node 'y': the input X must be one of .*float32.*, got int64\[3\]"),
        ("y = Add(x, n)", r"^Add node 'y': the inputs A and B must have one type, got float32\[2, 3\] and int64"),
    ],
)
def test_types_that_the_schema_forbids(body, message):
    with pytest.raises(InvalidGraph, match=message):
        run_model(model(body, X, {"n": np.arange(3)}), X)


def test_only_the_innermost_node_is_named():
    function = "F(a) => (b) { b = MatMul(a, a) }"
    body = 'y = Loop(n, "", x) <body = g (i, c, s) => (c, r) { r = local.F(s) }>'
    with pytest.raises(InvalidArgument, match=r"^MatMul node 'b' in the function 'F': cannot multiply"):
        run_model(with_functions(body, function, weights={"n": 2}), X)


def test_untidy_file():
    feed = {"x": noise(2, 3, 4, 5)}
    proto = model("y = Add(x, w)", feed, {"w": np.float32(1), "listed": np.float32(2)}, opset=9)
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [-1, "n", "?", "?"]))
    proto.graph.input.append(helper.make_tensor_value_info("listed", onnx.TensorProto.FLOAT, []))
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [7]))
    proto.graph.node[0].domain = proto.opset_import[0].domain = "ai.onnx"
    proto.graph.node[0].attribute.append(helper.make_attribute("__note", "from a tool"))
    proto.opset_import.append(helper.make_opsetid("com.unused", 3))
    for version, overridable in ((3, []), (99, ["listed"])):
        proto.ir_version = version
        parsed = reader.parse(proto.SerializeToString())
        signature = reader.signature(parsed)
        assert [(x["shape"], x["sizes"]) for x in signature["inputs"]] == [
            ([None, "n", "?", "?"], [None, "n", None, None])
        ]
        assert [value["name"] for value in signature["overridable"]] == overridable
        np.testing.assert_array_equal(run_model(parsed, feed)[0], feed["x"] + 1)


def test_a_feed_overrides_an_initializer():
    feed = X | {"w": np.array(5, np.float32)}
    np.testing.assert_array_equal(run_model(model("y = Add(x, w)", feed, {"w": np.float32(1)}), feed)[0], X["x"] + 5)


def test_metadata():
    proto = model("y = Neg(x)", X)
    proto.producer_name, proto.domain, proto.doc_string, proto.graph.doc_string = "maker", "org", "a model", "a graph"
    proto.model_version = 4
    helper.set_model_props(proto, {"labels": "a,b"})
    assert json.loads(json.dumps(reader.signature(proto)))["metadata"] == {
        "producer_name": "maker",
        "graph_name": "g",
        "graph_description": "a graph",
        "domain": "org",
        "description": "a model",
        "version": 4,
        "custom_metadata_map": {"labels": "a,b"},
    }


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (b"", InvalidProtobuf, "lacks a graph"),
        (model("y = Neg(x)", X).SerializeToString()[:30], InvalidProtobuf, "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", InvalidProtobuf, "git lfs pull"),
        (b"\x14\0\0\0ORTM\0\0", Unsupported, r"\.onnx file"),
    ],
    ids=["empty", "truncated", "pointer", "ort"],
)
def test_files_that_are_no_model(data, error, message):
    with pytest.raises(error, match=message):
        reader.parse(data)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    proto = model("y = Identity(w)", {})
    values, at = numpy_helper.from_array(np.float32([7, 9]), "w"), numpy_helper.from_array(np.array(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, at, [2, 3]))
    np.testing.assert_array_equal(run_model(proto, {})[0], [[0, 7, 0], [0, 0, 9]])
    proto.graph.sparse_initializer[0].dims[0] = 1
    with pytest.raises(InvalidGraph, match="cannot read the tensor 'w'"):
        run_model(proto, {})


def test_only_used_initializers_are_read(tmp_path):
    proto = model("y = Identity(w)", {}, {"w": noise(3), "damaged": noise(3), "elsewhere": noise(3)})
    proto.graph.initializer[1].raw_data = b"short"
    point_at(proto.graph.initializer[2], location="missing.bin")
    assert external_files(proto, tmp_path) == []
    np.testing.assert_array_equal(constant_output(proto, tmp_path), noise(3))
    proto.graph.node[0].input[0] = "damaged"
    with pytest.raises(InvalidGraph, match="Identity node 'y': cannot read the tensor 'damaged'"):
        constant_output(proto, tmp_path)


def external_files(proto, folder):
    return [tensors.external_path(tensor, folder) for tensor in reader.external_tensors(proto)]


def point_at(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def external(value, **entries):
    proto = model("y = Identity(w)", {}, {"w": value})
    point_at(proto.graph.initializer[0], **entries)
    return proto


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize("offset", [0, 3])
def test_external_data(tmp_path, dtype, offset):
    value = np.arange(-7, 8).reshape(3, 5).astype(dtype)
    (tmp_path / "w.bin").write_bytes(b"\0" * offset + numpy_helper.from_array(value).raw_data + b"more")
    proto = external(value, location="w.bin", offset=offset)
    assert external_files(proto, tmp_path) == [tmp_path / "w.bin"]
    np.testing.assert_array_equal(constant_output(proto, tmp_path), value, strict=True)


def test_external_data_over_2_gb_is_mapped(tmp_path):
    with (tmp_path / "w.bin").open("wb", buffering=0) as file:
        file.truncate(3 << 30)
        proto = external(np.zeros(1, np.uint8), location="w.bin", length=3 << 30)
        proto.graph.initializer[0].dims[:] = [3 << 30]
        mapped = constant_output(proto, tmp_path)
        file.seek((3 << 30) - 1)
        file.write(b"\7")
    (tmp_path / "w.bin").unlink()
    assert (mapped.size, mapped[-1], mapped.flags.writeable) == (3 << 30, 7, False)


def test_external_files_in_subgraphs_functions_and_attributes(tmp_path):
    function = "F() => (b) { b = Constant<value = float[1] {1}>() }"
    body = "y = If(c) <then_branch = g () => (w) <float[1] w = {2}> {}, else_branch = g () => (r) { r = local.F() }>"
    proto = with_functions(body, function, feed={"c": np.array(True)})
    point_at(proto.graph.node[0].attribute[0].g.initializer[0], location="a")
    point_at(proto.functions[0].node[0].attribute[0].t, location="b")
    for name in "ab":
        noise(1).tofile(tmp_path / name)
    assert external_files(proto, tmp_path) == [tmp_path / "a", tmp_path / "b"]


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"location": "missing.bin"}, NoSuchFile, "missing.bin"),
        ({"location": "../outside.bin"}, InvalidGraph, "inside the model's folder"),
        ({"location": "link.bin"}, InvalidGraph, "inside the model's folder"),
        ({"location": "{root}/outside.bin"}, InvalidGraph, "inside the model's folder"),
        ({"location": "w.bin", "offset": 4}, InvalidGraph, "needs 12 bytes at offset 4, but w.bin has 12"),
        ({"location": "w.bin", "offset": -4}, InvalidGraph, "offset -4"),
        ({"location": "w.bin", "offset": "far"}, InvalidGraph, "cannot read the tensor 'w'"),
        ({"location": "w.bin", "length": 8}, InvalidGraph, "needs 12 bytes, but its length is given as 8"),
    ],
)
def test_bad_external_data(tmp_path, entries, error, message):
    folder = tmp_path / "model"
    folder.mkdir()
    noise(3).tofile(folder / "w.bin")
    noise(3).tofile(tmp_path / "outside.bin")
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    proto = external(noise(3), **entries | {"location": entries["location"].format(root=tmp_path)})
    with pytest.raises(error, match=message):
        constant_output(proto, folder)


def test_external_data_needs_a_folder():
    with pytest.raises(InvalidArgument, match="opened by its path"):
        constant_output(external(noise(3), location="w.bin"), None)


def test_external_data_in_a_hugging_face_cache(tmp_path):
    folder, blob = tmp_path / "snapshots" / "revision" / "onnx", tmp_path / "blobs" / "hash"
    folder.mkdir(parents=True)
    blob.parent.mkdir()
    noise(3).tofile(blob)
    (folder / "w.bin").symlink_to(blob)
    np.testing.assert_array_equal(constant_output(external(noise(3), location="w.bin"), folder), noise(3))
