"""The wheel, as a user installs it. Building and installing need a package index, so those run only with --full."""

import ast
import email
import importlib.metadata
import os
import re
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import model, noise

import onnxjit

ROOT = Path(__file__).parents[1]
X, W = noise(2, 3), noise(3, 4)
APPLICATION = """
import numpy, onnxruntime
numpy.save("y", onnxruntime.InferenceSession("model.onnx").run(None, {"x": numpy.load("x.npy")})[0])
"""


def command(*words, folder=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def wheel(request, tmp_path_factory):
    if not request.config.getoption("full"):
        pytest.skip("needs a package index; run with --full")
    folder = tmp_path_factory.mktemp("wheel")
    command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return folder / f"onnxjit-{onnxjit.__version__}-py3-none-any.whl"


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
            yield from (name.partition(".")[0] for name in names)


def test_every_package_that_the_source_imports_is_declared():
    def distribution(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (x for extra, wanted in project["optional-dependencies"].items() if extra != "dev" for x in wanted)
    declared = {"protobuf", *map(distribution, [*project["dependencies"], *extras])}  # onnx's messages are protobuf's
    imported = {name for path in ROOT.glob("src/onnxjit/**/*.py") for name in imported_packages(path)}
    providers = importlib.metadata.packages_distributions()
    for name in imported - sys.stdlib_module_names - {"onnxjit"}:
        assert declared.intersection(map(distribution, providers.get(name, [name]))), name


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = (path for path in ROOT.glob("src/onnxjit/**/*") if path.is_file() and "__pycache__" not in path.parts)
    expected = {path.relative_to(ROOT / "src").as_posix() for path in files}
    about = f"onnxjit-{onnxjit.__version__}"
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        metadata = email.message_from_bytes(archive.read(f"{about}.dist-info/METADATA"))
    assert {name for name in names if not name.startswith(about)} == expected
    for name in ("py.typed", "ops/__init__.pyi", "backends/cpu/export/main.c.in", "dropin/onnxruntime/__init__.py"):
        assert f"onnxjit/{name}" in names
    assert {f"{about}.dist-info/licenses/LICENSE", f"{about}.dist-info/extra_metadata/CHANGELOG.md"} <= names
    assert (metadata["License-Expression"], metadata["Version"]) == ("Apache-2.0", onnxjit.__version__)
    assert f"\n## {onnxjit.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_it_runs_in_a_fresh_environment_and_names_the_missing_extras(wheel, tmp_path):
    venv.create(tmp_path / "environment", symlinks=True)
    python, program = (tmp_path / "environment/bin" / name for name in ("python", "onnxjit"))
    command(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", wheel)
    onnx.save(model("p = MatMul(x, w) y = Relu(p)", {"x": X}, {"w": W}), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "application.py").write_text(APPLICATION)

    command(program, "exec", "application.py", folder=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.maximum(X @ W, 0), atol=1e-6)
    command(program, "compile", "model.onnx", "-o", "export", folder=tmp_path)
    assert {path.name for path in tmp_path.glob("export/*")} == {"main.c", "model.h", "model.o", "model.weights"}

    opening = "import onnxjit; onnxjit.InferenceSession('model.onnx', providers=onnxjit.get_all_providers())"
    warnings = command(python, "-c", opening, folder=tmp_path).stderr
    assert "install onnxjit[cuda]" in warnings and "install onnxjit[opencl]" in warnings
