"""`onnxjit profile` and `onnxjit bench`. Times are only checked to be there."""

import json

import numpy as np
import onnx
import pytest
from models import model, noise
from typer.testing import CliRunner

from onnxjit.cli import app
from onnxjit.cli.contest import worst_error

MARKUP = "[bold]\x1b[2J"


@pytest.fixture
def path(tmp_path):
    proto = model("p = MatMul(x, w) y = Relu(p)", {"x": noise(1, 48)}, {"w": noise(48, 64)}, shapes={"x": ["n", 48]})
    proto.graph.node[0].name = MARKUP
    onnx.save(proto, tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


def invoke(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--seconds", "0"], catch_exceptions=False)


def test_profile_counts_work_and_writes_a_trace(path, tmp_path):
    report = json.loads(invoke("profile", path, "--shape", "x=5,48", "--json", "--trace", tmp_path / "t.json").stdout)
    (kernel,) = report["kernels"]
    assert (kernel["share"], len(kernel["nodes"])) == (1, 2)
    assert min(report["peaks"].values()) > 0
    (event,) = (event for event in json.loads((tmp_path / "t.json").read_text()) if event["cat"] == "Node")
    assert event["args"]["operations"] == 2 * 5 * 48 * 64
    assert event["args"]["bytes"] == 4 * (5 * 48 + 48 * 64 + 5 * 64)


def test_names_stay_text_in_the_table(path, tmp_path):
    np.save(tmp_path / "x.npy", noise(2, 48))
    table = invoke("profile", path, f"x={tmp_path / 'x.npy'}").stdout
    assert "[bold]" in table
    assert "\x1b" not in table


def test_bench_compares_with_onnxruntime(path):
    results = json.loads(invoke("bench", path, "--shape", "x=3,48", "--against", "onnxruntime", "--json").stdout)
    assert list(results) == ["onnxjit", "onnxruntime"]
    assert results["onnxjit"]["error"] < 1e-6
    assert all(0 < result["p50_ms"] <= result["p99_ms"] and result["warm_mb"] > 0 for result in results.values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give its sizes with --shape"),
        (["--shape", "x=2,a"], "takes a name and sizes"),
        (["--shape", "z=2"], "the inputs are ['x']"),
        (["--shape", "x=2,3"], "size 48"),
        (["x=missing.npy"], "missing.npy"),
        ([f"x={__file__}"], "not a .npy file"),
    ],
)
def test_a_mistake_gets_a_message(path, arguments, cause):
    result = invoke("profile", path, *arguments)
    assert result.exit_code == 1
    assert cause in result.stderr


def test_the_error_of_outputs_counts_nan_only_where_they_disagree():
    expected = [[np.float32([3, 4, np.nan, np.inf])]]
    assert worst_error([[np.float32([3, 5, np.nan, np.inf])]], expected) == pytest.approx(0.2)
    assert worst_error([[np.float32([3, 4, 0, np.inf])]], expected) == np.inf
