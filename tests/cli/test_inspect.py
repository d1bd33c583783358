"""`onnxjit inspect`."""

import numpy as np
import pytest
from models import model, noise
from onnx import helper

X = noise(2, 3)


def test_it_shows_the_interface_the_fusion_and_the_memory(cli, layer):
    report = cli.json("inspect", cli.save(layer), "--shape", "x=5,3")
    assert report["outputs"] == [{"name": "y", "type": "tensor(float)", "shape": ["n", 4]}]
    (kernel,) = report["program"]["steps"]
    assert kernel["nodes"] == ["MatMul node 'p'", "Add node 's'", "Relu node 'y'"]
    memory = report["program"]["memory"]
    assert (memory["intermediates"], memory["outputs"]) == (0, 5 * 4 * 4)
    assert memory["weights"] >= 3 * 4 * 4
    printed = cli("inspect", "m.onnx")
    assert "MatMul, Add, Relu" in printed
    assert "outputs depend on --shape" in printed


def test_products_of_one_tensor_each_keep_their_own_name(cli):
    weights = {"v": noise(8, 4), "w": noise(8, 5)}
    proto = model("y = MatMul(x, v) z = MatMul(x, w)", {"x": noise(2, 3, 8)}, weights, ("y", "z"))
    steps = cli.json("inspect", cli.save(proto))["program"]["steps"]
    assert [step["nodes"] for step in steps] == [["MatMul node 'y'"], ["MatMul node 'z'"]]


def test_intermediates_share_memory(cli):
    body = "a = MatMul(x, w) b = MatMul(a, w) c = MatMul(b, w) y = MatMul(c, w)"
    report = cli.json("inspect", cli.save(model(body, {"x": noise(5, 32)}, {"w": noise(32, 32)})))
    assert report["program"]["memory"]["intermediates"] == 2 * 5 * 32 * 4


def test_control_flow_host_steps_and_sizes_that_depend_on_data(cli):
    branches = "then_branch = a () => (p) { p = Abs(x) }, else_branch = b () => (q) { q = Neg(x) }"
    feed = {"x": X, "c": np.array(True), "s": np.array(["a"], object)}
    body = f"r = If(c) <{branches}> y = NonZero(r) t = StringConcat(s, s)"
    program = cli.json("inspect", cli.save(model(body, feed, outputs=("y", "t"))))["program"]
    steps = [(step["step"], step["depth"], *step["nodes"]) for step in program["steps"]]
    assert {("if", 0, "If node 'r'"), ("kernel", 1, "Abs node 'p'"), ("host", 0, "StringConcat node 't'")} <= {*steps}
    assert program["memory"]["outputs"] == "data"
    assert "1 host step." in cli("inspect", "m.onnx", "--all")


def test_every_unsupported_operator_is_listed(cli):
    proto = model("a = acme.Warp(x) b = acme.Warp(a) y = acme.Weft(b)", {"x": X})
    proto.opset_import.append(helper.make_opsetid("acme", 1))
    report = cli.json("inspect", cli.save(proto), status=3)
    assert report["unsupported"] == {
        "Warp (acme)": ["Warp node 'a'", "Warp node 'b'"],
        "Weft (acme)": ["Weft node 'y'"],
    }
    assert (report["inputs"][0]["shape"], report["program"]) == ([2, 3], None)
    assert "Weft (acme)" in cli("inspect", "m.onnx", "--show", "plan", status=1)


def test_a_model_that_waits_for_a_feed_says_what_it_needs(cli):
    path = cli.save(model("y = Neg(x)", {"x": X}, shapes={"x": None}))
    assert "give --shape" in cli("inspect", path)
    assert cli.json("inspect", path, "--shape", "x=2,5")["program"]["memory"]["outputs"] == 40
    cli.save(model("y = ReduceSum(x, axes)", {"x": X, "axes": np.int64([0])}))
    assert "the values of ['axes']" in cli("inspect", path)


@pytest.mark.parametrize(
    ("form", "text"), [("graph", "= matmul("), ("plan", "contract("), ("llvm", "define "), ("assembly", ".globl")]
)
def test_listings(cli, layer, form, text):
    printed = cli("inspect", cli.save(layer), "--show", form)
    assert text in printed
    assert cli.json("inspect", "m.onnx", "--show", form) == {form: printed[:-1]}
