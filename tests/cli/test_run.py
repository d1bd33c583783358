"""`onnxjit run`, and the inputs that all commands take."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import model, noise
from onnx import helper, numpy_helper

X, B, W = noise(2, 3), noise(2, 4), noise(3, 4)


@pytest.fixture
def files(cli, layer):
    cli.save(layer)
    for name, array in {"x": X, "b": B}.items():
        np.save(name, array)
        Path(f"{name}.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
    np.savez("both", x=X, b=B)
    np.savez_compressed("one", X)
    np.save("k=v", X)
    np.save("doubles", X.astype(float))
    np.save("pickle", np.array([{}]))
    np.savez("extra", x=X, typo=B)
    for name in ("bad.npz", "bad.pb"):
        Path(name).write_text("not what it seems")


@pytest.mark.parametrize(
    "inputs",
    ["x=x.npy b=b.pb", "both.npz", "b=both.npz x=one.npz", "x.pb b.npy", "b.npy x=k=v.npy", "k=v.npy b=b.npy"],
)
def test_inputs_come_from_files(cli, files, inputs):
    assert "[2, 4]" in cli("run", "m.onnx", *inputs.split(), "-o", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"], np.maximum(X @ W + B, 0), atol=1e-6, strict=True)


def test_made_up_inputs_follow_the_seed_and_the_named_sizes(cli, files):
    first, again, other = (cli.json("run", "m.onnx", "--shape", "x=5,3", "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other
    assert first["outputs"][0]["shape"] == [5, 4]


def test_fetch_summarises_any_tensor(cli, files):
    (found,) = cli.json("run", "m.onnx", "both.npz", "--fetch", "p")["outputs"]
    product = X @ W
    wanted = [product.min(), product.mean(), product.max(), *product[0]]
    assert [found["min"], found["mean"], found["max"], *found["first"]] == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "has shape [n, 3]: give its sizes with --shape"),
        ("z=x.npy", "inputs are ['x', 'b'], not 'z'"),
        ("x=missing.npy", "missing.npy"),
        ("x=.", "Is a directory"),
        ("x=doubles.npy", "must have type float32, got float64"),
        ("x=b.npy", "size 3 on axis 1"),
        ("x=pickle.npy", "not a .npy file"),
        ("bad.npz", "not a .npz file"),
        ("x=bad.pb", "not a serialised TensorProto"),
        ("extra.npz", "holds ['typo']"),
        ("b=extra.npz", "none of ['b']"),
        ("x=x.npy both.npz", "'x' is given twice"),
        ("x.npy b.npy b.npy", "no input is left"),
        ("both.npz --shape x=1,3", "its file has [2, 3]"),
        ("--shape x=99999999999,3", "an axis holds at most"),
        ("both.npz --fetch q", "not 'q'"),
        ("both.npz -o m.onnx", ".npz archive"),
        ("both.npz -o nowhere/out.npz", "nowhere/out.npz"),
    ],
)
def test_a_mistake_gets_one_line(cli, files, arguments, cause):
    assert cause in cli("run", "m.onnx", *arguments.split(), status=1)


def test_an_input_without_a_rank_needs_a_shape_that_fits_in_memory(cli):
    path = cli.save(model("y = Neg(x)", {"x": X}, shapes={"x": None}))
    assert "declares no shape" in cli("run", path, status=1)
    assert "cannot make up" in cli("run", path, "--shape", "x=" + ",".join(["2000000000"] * 3), status=1)
    assert cli.json("run", path, "--shape", "x=")["outputs"][0]["shape"] == []


def test_nan_and_empty_results_are_valid_json(cli):
    np.save("x", np.float32([-1, 0]))
    proto = model("y = Log(x) z = Slice(x, at, at)", {"x": noise(2)}, {"at": [1]}, ("y", "z"))
    y, z = cli.json("run", cli.save(proto), "x.npy")["outputs"]
    assert (y["first"], z["first"], z["shape"]) == (["NaN", "-Infinity"], [], [0])
    assert "nan, -inf" in cli("run", "m.onnx", "x.npy")


def test_types_that_numpy_cannot_save_are_widened(cli):
    np.save("x", np.float32([1.5, -2]))
    path = cli.save(model("y = Neg(x)", {"x": np.zeros(2, ml_dtypes.bfloat16)}))
    assert "bfloat16" in cli("run", path, "x.npy", "-o", "out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["y"], np.float32([-1.5, 2]), strict=True)


def test_strings_sequences_and_maps(cli):
    body = 'y = StringConcat(x, x) s = SequenceErase(q) m = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b"]>(p)'
    proto = model(body, {"x": np.array(["a", "b"], object), "p": noise(3, 2)}, outputs=("y", "s", "m"))
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    proto.graph.input.append(helper.make_tensor_sequence_value_info("q", onnx.TensorProto.FLOAT, None))
    assert "cannot make up a value of type tensor(string)" in cli("run", cli.save(proto), status=1)
    np.savez("in", x=["é", "no"], p=noise(3, 2))
    Path("q.pb").write_bytes(numpy_helper.from_list([X, B, W]).SerializeToString())
    cli("run", "m.onnx", "in.npz", "q=q.pb", "-o", "out.npz")
    wanted = {"y": ["éé", "nono"], "s.0": X.tolist(), "s.1": B.tolist(), "m.keys": ["a", "b"]}
    assert {k: x.tolist() for k, x in np.load("out.npz").items()} == wanted | {"m.values": noise(3, 2).tolist()}
    assert cli.json("check", "m.onnx", "in.npz", "q=q.pb")["ok"]
