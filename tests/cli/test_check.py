"""`onnxjit check`."""

import sys

import numpy as np
import onnx
import pytest
from models import model, noise

import onnxjit
from onnxjit.cli import references
from onnxjit.cli.comparison import difference
from onnxjit.ops import registry

ENGINES = ["onnxruntime", "reference"]


@pytest.mark.parametrize("against", ENGINES)
def test_a_sound_model_agrees_in_every_tensor(cli, layer, against):
    onnx.save(layer, "m.onnx", save_as_external_data=True, size_threshold=0)
    report = cli.json("check", "m.onnx", "--shape", "x=5,3", "--against", against)
    assert [row["tensor"] for row in report["tensors"]] == ["p", "s", "y"]
    assert (report["ok"], report["first_divergence"], report["first_nan"]) == (True, None, None)


@pytest.mark.parametrize("against", ENGINES)
def test_the_first_wrong_node_is_named(cli, monkeypatch, tmp_path, against):
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", str(tmp_path / "cache"))
    find, wrong = registry.find, {"Sin": "Cos"}
    monkeypatch.setattr(registry, "find", lambda domain, name, opset: find(domain, wrong.get(name, name), opset))
    path = cli.save(model("a = Neg(x) b = Sin(a) y = Abs(b)", {"x": noise(8)}, opset=20))
    printed = cli("check", path, "--against", against, "--all", status=3)
    assert f"The first to diverge from {against} is the Sin node 'b'" in printed
    assert [line.split()[-1] for line in printed.splitlines()[2:5]] == ["agrees", "DIVERGES", "DIVERGES"]
    cli("check", path, "--against", against, "--rtol", 10)


def test_a_fault_of_the_fused_program_alone_is_found(cli, layer, monkeypatch):
    run = onnxjit.InferenceSession.run
    monkeypatch.setattr(
        onnxjit.InferenceSession, "run", lambda self, names, feed: [y + (names is None) for y in run(self, names, feed)]
    )
    assert "diverges once nodes are fused" in cli("check", cli.save(layer), "--shape", "x=5,3", status=3)


@pytest.mark.parametrize(("ending", "status"), [("y = Neg(b)", 3), ("n = IsNaN(b) y = Where(n, x, b)", 0)])
def test_nan_is_traced_to_its_node_and_fails_if_it_reaches_an_output(cli, ending, status):
    path = cli.save(model(f"a = Neg(x) b = Sqrt(a) {ending}", {"x": noise(8)}, opset=20))
    assert "The first to give NaN is the Sqrt node 'b', in 'b'; onnxruntime does too" in cli(
        "check", path, status=status
    )


def test_what_follows_from_random_numbers_is_not_compared(cli):
    path = cli.save(model("a = Neg(x) r = RandomNormalLike(a) y = Add(r, a)", {"x": noise(8)}, opset=20))
    assert [row["random"] for row in cli.json("check", path)["tensors"]] == [False, True, True]


def test_half_floats_get_a_wider_tolerance(cli):
    path = cli.save(model("a = Exp(x) b = Mul(a, x) y = Tanh(b)", {"x": noise(64, dtype=np.float16)}, opset=20))
    assert cli.json("check", path, "--against", "reference")["rtol"] == 1e-2


@pytest.mark.parametrize("steps", [1, 2])
def test_a_quantised_value_that_is_one_step_away_is_explained(cli, monkeypatch, steps):
    monkeypatch.setitem(references.ENGINES, "reference", lambda *_: [np.uint8([1, 1 + steps])])
    path = cli.save(model("y = Identity(x)", {"x": np.uint8([1, 1])}))
    assert ("one step away" in cli("check", path, "--against", "reference", status=3)) == (steps == 1)


def test_without_onnxruntime_the_reference_evaluator_serves(cli, layer, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    arguments = ("check", cli.save(layer), "--shape", "x=1,3")
    assert cli.json(*arguments)["against"] == "reference"
    assert "try --against reference" in cli(*arguments, "--against", "onnxruntime", status=1)


def test_onnxjit_is_not_its_own_judge(cli, layer, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", onnxjit)
    assert "standing in" in cli("check", cli.save(layer), "--shape", "x=1,3", status=1)


@pytest.mark.parametrize(
    ("got", "expected", "diverges"),
    [
        ([1.0, np.nan, np.inf], [1.00001, np.nan, np.inf], False),
        ([1.0, np.inf], [1.0, -np.inf], True),
        ([1.0, 0.0], [1.0, np.nan], True),
        ([1e-9], [-1e-9], False),
        ([1e308], [-1e308], True),
        ([1.0], [0.0], True),
        ([2**62], [2**62 + 1], True),
        ([1.0], [[1.0]], True),
        (["a"], ["ab"], True),
        ([], [], False),
    ],
)
def test_what_counts_as_diverging(got, expected, diverges):
    assert difference(np.array(got), np.array(expected), rtol=1e-4, atol=1e-6).diverges is diverges
