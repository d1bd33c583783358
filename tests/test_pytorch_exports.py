"""Models from both of PyTorch's exporters match their source. They need PyTorch, so only --full runs them."""

import importlib

import numpy as np
import pytest

import onnxjit
from onnxjit import compiler
from onnxjit.ir.printer import plan_text

# The kernels that each model's chains of small nodes must become.
KERNELS = {
    "encoder": {"attention": 1, "normalize": 2},
    "decoder": {"attention": 2, "normalize": 3},
    "causal_attention": {"attention": 1, "normalize": 1},
    "masked_attention": {"attention": 1},
    "handwritten_attention": {"attention": 1, "normalize": 1},
    "half_precision": {"attention": 1, "normalize": 1},
    "recurrent": {"recurrent": 3},
}
OTHERS = [
    "convolutions",
    "pooling",
    "padding",
    "upsampling",
    "boolean_indexing",
    "detection",
    "splits",
    "embedding_bags",
]
EXPORTS = [
    *((name, exporter) for name in (*KERNELS, *OTHERS) for exporter in ("torchscript", "dynamo")),
    ("scripted", "torchscript"),
    ("lists", "torchscript"),
    ("conditional", "dynamo"),
]
# These exports hold the example's length as a constant, so no engine runs them at another.
FIXED_LENGTH = {("encoder", "torchscript"), ("decoder", "torchscript"), ("recurrent", "dynamo")}


@pytest.fixture
def torch(request):
    if not request.config.getoption("full"):
        pytest.skip("needs PyTorch; run with --full")
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def plans(monkeypatch, tmp_path):
    """The text of each plan that is compiled."""
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", str(tmp_path / "cache"))
    texts, compile_plan = [], compiler.compile_plan

    def recorded(plan, *arguments):
        texts.append(plan_text(plan))
        return compile_plan(plan, *arguments)

    monkeypatch.setattr(compiler, "compile_plan", recorded)
    return texts


def export(torch, example, exporter, path):
    """Write the model and give its inputs' names. The dynamo exporter puts the weights in a second file."""
    axes = [{axis: letter for axis, letter in enumerate(letters) if letter != "."} for letters in example.axes]
    names = [f"x{number}" for number in range(len(axes))]
    if exporter == "dynamo":
        options = {"dynamic_shapes": (tuple(dict.fromkeys(given, torch.export.Dim.DYNAMIC) for given in axes),)}
    else:
        options = {"dynamic_axes": dict(zip(names, axes, strict=True))}
    module, inputs = example.module.eval(), example.inputs(3, 7)
    torch.onnx.export(module, inputs, path, input_names=names, dynamo=exporter == "dynamo", **options)
    return names


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_export_matches_its_source_at_each_size_with_one_program(torch, plans, tmp_path, name, exporter):
    example = getattr(importlib.import_module("pytorch_models"), name)()
    names = export(torch, example, exporter, tmp_path / "model.onnx")
    session = onnxjit.InferenceSession(tmp_path / "model.onnx")
    for batch, length in (3, 7), (2, 12), (1, 2), (5, 33):
        inputs = example.inputs(batch, 7 if (name, exporter) in FIXED_LENGTH else length)
        outputs = session.run(None, {key: x.numpy() for key, x in zip(names, inputs, strict=True)})
        expected = example.module(*inputs)
        for got, wanted in zip(outputs, [expected] if torch.is_tensor(expected) else expected, strict=True):
            tolerance = 2e-3 if got.dtype == np.float16 else 5e-5
            np.testing.assert_allclose(got, wanted.detach().numpy(), tolerance, tolerance, strict=True)
    (plan,) = plans
    for kernel, count in KERNELS.get(name, {}).items():
        assert plan.count(f" {kernel}(") == count
