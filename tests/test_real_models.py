"""The benchmark's pretrained models give onnxruntime's answers. They are downloaded, so only --full runs them."""

import importlib
import sys
from pathlib import Path

import onnxruntime
import pytest

import onnxjit

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
CASES, race = importlib.import_module("cases").CASES, importlib.import_module("race")


@pytest.mark.parametrize("name", CASES)
def test_model_agrees_with_onnxruntime(name, request):
    if not request.config.getoption("full"):
        pytest.skip("needs a download; run with --full")
    case, options = CASES[name], onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = onnxjit.InferenceSession(case.model()), onnxruntime.InferenceSession(case.model(), options)
    ours, theirs = ([session.run(None, feed) for feed in case.feeds] for session in sessions)
    assert race.worst_error(ours, theirs) <= case.tolerance
