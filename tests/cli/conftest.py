"""Calling the command line in this process, from an empty folder."""

import json

import onnx
import pytest
from models import model, noise
from typer.testing import CliRunner

from onnxjit.cli import app


class CommandLine:
    def __call__(self, *arguments, status=0):
        """What the command printed: its result, or its error if it failed."""
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        if status == 1:
            assert (result.stdout, result.stderr.count("\n")) == ("", 1)
        return result.stderr if status in (1, 2) else result.stdout

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status), parse_constant=pytest.fail)

    def save(self, proto, path="m.onnx"):
        onnx.save(proto, path)
        return path


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("onnxjit.api.environment.defaults.seed", None)  # so that it is put back
    return CommandLine()


@pytest.fixture
def layer():
    """y = relu(x @ w + b), with a dynamic batch."""
    feed, shapes = {"x": noise(2, 3), "b": noise(2, 4)}, {"x": ["n", 3], "b": ["n", 4]}
    return model("p = MatMul(x, w) s = Add(p, b) y = Relu(s)", feed, {"w": noise(3, 4)}, opset=20, shapes=shapes)
