"""The Python examples of the README and of every page in docs/.

A page's blocks run in order, in one namespace and a scratch folder. `reader` has the files and the names that pages
take for granted. A block that quotes a function of the package is not run. Nor is one that needs more, such as a
cluster: it has the line `<!-- tested in tests/PATH.py -->` before it.
"""

import functools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import model, noise

import onnxjit

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(?:<!-- tested in (\S+) -->\n+)?```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@functools.cache
def source_lines():
    return {line for path in ROOT.glob("src/**/*.py") for line in path.read_text().splitlines()}


def is_quotation(code):
    return "def " in code and source_lines().issuperset(code.splitlines())


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, image, target = noise(2, 4), noise(1, 3, 224, 224), noise(1, 5)
    onnx.save(model("h = Neg(x) y = Relu(h)", {"x": x}), "model.onnx")
    for name, fed in (("resnet50", "x0"), ("classifier", "image")):
        body = f'p = GlobalAveragePool({fed}) f = Flatten(p) logits = Gemm(f, "fc.weight", "fc.bias")'
        weights = {"fc.weight": noise(3, 5), "fc.bias": noise(5)}
        onnx.save(model(body, {fed: image}, weights, ["logits"]), f"{name}.onnx")
    arrays = {"x": x, "array": x, "image": image, "d_logits": target, "batches": [(image, target)]}
    return {"onnxjit": onnxjit, "np": np, "function": abs, **arrays}


@pytest.mark.filterwarnings("ignore:the provider .* is unavailable")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, reader):
    text = page.read_text()
    for block in BLOCK.finditer(text):
        elsewhere, code = block.groups()
        if elsewhere:
            assert (ROOT / elsewhere).is_file()
        elif not is_quotation(code):
            padding = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback has the page's line numbers
            exec(compile(padding + code, page, "exec"), reader)
