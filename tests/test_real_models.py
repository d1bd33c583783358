"""The benchmark's pretrained models give onnxruntime's answers. They are downloaded, so only --full runs them."""

import importlib
import sys
from pathlib import Path

import onnxruntime
import pytest

import onnxjit
from onnxjit.cli.contest import worst_error

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
CASES = importlib.import_module("cases").CASES
ON_OPENCL = ["resnet50", "mobilenetv3", "minilm-mixed", "bilstm", "vae-decoder"]


@pytest.mark.parametrize(
    ("name", "providers"),
    [*((name, None) for name in CASES), *((name, ["OpenCLExecutionProvider"]) for name in ON_OPENCL)],
    ids=[*CASES, *(f"opencl-{name}" for name in ON_OPENCL)],
)
@pytest.mark.filterwarnings("error:the provider")
def test_model_agrees_with_onnxruntime(name, providers, request):
    if not request.config.getoption("full"):
        pytest.skip("needs a download; run with --full")
    case, options = CASES[name], onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = (
        onnxjit.InferenceSession(case.model(), None, providers),
        onnxruntime.InferenceSession(case.model(), options),
    )
    ours, theirs = ([session.run(None, feed) for feed in case.feeds] for session in sessions)
    assert worst_error(ours, theirs) <= case.tolerance
