"""Whole networks as programs with no Python."""

import importlib
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from core.harness import assert_close, wide
from export import networks
from export.machines import CORTEX_A53, CORTEX_A76, HOST, NEHALEM, Example, needs_x86_linux

import onnxjit
from onnxjit.cli.contest import worst_error

pytestmark = needs_x86_linux

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
CASES = importlib.import_module("cases").CASES
MAX_MOBILENET_BYTES = 200_000


def reference(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(None, feed)


@pytest.mark.parametrize("machine", [CORTEX_A53, NEHALEM], ids=str)
@pytest.mark.parametrize("network", [networks.cnn, networks.transformer, networks.lstm])
def test_small_networks(network, machine, tmp_path):
    proto, feed = network()
    (y,) = Example(proto, tmp_path, machine).run(feed, threads=3)
    assert_close(y, wide(reference(proto.SerializeToString(), feed)[0]))


@pytest.mark.parametrize("machine", [CORTEX_A53, CORTEX_A76], ids=str)
def test_integer_products_are_exact_with_and_without_the_dot_product(machine, tmp_path):
    proto, feed = networks.quantized()
    expected = (feed["x"].astype(np.int32) - 3) @ np.frombuffer(proto.graph.initializer[0].raw_data, np.int8).reshape(
        70, 35
    )
    np.testing.assert_array_equal(Example(proto, tmp_path, machine).run(feed)[0], expected, strict=True)


def test_the_host_s_export_gives_the_jit_s_bits(tmp_path):
    (proto, feed), options = networks.transformer(), onnxjit.SessionOptions()
    options.intra_op_num_threads = 2
    (expected,) = onnxjit.InferenceSession(proto.SerializeToString(), options).run(None, feed)
    np.testing.assert_array_equal(Example(proto, tmp_path).run(feed, threads=2)[0], expected, strict=True)


@pytest.mark.parametrize(
    ("name", "machine"),
    [("mobilenetv3", CORTEX_A53), ("mobilenetv3", HOST), ("minilm-128", CORTEX_A76), ("piper", HOST)],
    ids=str,
)
def test_real_models(name, machine, tmp_path, request):
    if not request.config.getoption("full"):
        pytest.skip("needs a download; run with --full")
    case = CASES[name]
    example, expected = Example(Path(case.model()), tmp_path, machine), reference(case.model(), case.feeds[0])
    assert worst_error([example.run(case.feeds[0], len(expected))], [expected]) <= case.tolerance
    assert name != "mobilenetv3" or example.code.stat().st_size < MAX_MOBILENET_BYTES
