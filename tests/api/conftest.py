"""Fixtures for the tests of the public interface."""

import multiprocessing
import os
import subprocess
import sys
import warnings

import onnx
import pytest
from models import model, noise

import onnxjit
from onnxjit.compiler import Compiler


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """A cache folder that no other test has filled."""
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(own_cache, monkeypatch):
    """The variants that have been compiled, starting from an empty cache."""
    variants, program = [], Compiler.program

    def counted(self, variant, target):
        artifact = program(self, variant, target)
        variants.extend([variant] if artifact.code else [])
        return artifact

    monkeypatch.setattr(Compiler, "program", counted)
    return variants


class Affine:
    """y = x @ w and z = -x, with a dynamic batch."""

    def __init__(self):
        self.w, self.x = noise(3, 4), noise(2, 3)
        self.feed = {"x": self.x}
        body = "y = MatMul(x, w) z = Neg(x)"
        self.proto = model(body, self.feed, {"w": self.w}, ("y", "z"), opset=20, shapes={"x": ["batch", 3]})

    def open(self, options=None, **fields):
        options = options or onnxjit.SessionOptions()
        for name, value in fields.items():
            setattr(options, name, value)
        return onnxjit.InferenceSession(self.proto.SerializeToString(), options)

    def save(self, path):
        onnx.save(self.proto, path)
        return path

    def check(self, session, x=None):
        x = self.x if x is None else x
        y, z = session.run(None, {"x": x})
        assert y == pytest.approx(x @ self.w, abs=1e-5)
        assert (z == -x).all()


@pytest.fixture
def affine():
    return Affine()


@pytest.fixture
def children():
    """`children(*functions)` calls each in a process of its own, all at once, and gives their exit codes."""

    def children(*functions, method="fork"):
        processes = [multiprocessing.get_context(method).Process(target=function) for function in functions]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
            for process in processes:
                process.start()
        for process in processes:
            process.join(120)
            process.kill()
        return [process.exitcode for process in processes]

    return children


@pytest.fixture
def python(tmp_path):
    """`python(*arguments)` runs a fresh interpreter in `tmp_path` and gives what it printed."""

    def python(*arguments, status=0, **variables):
        command, environment = [sys.executable, *arguments], {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result.stdout.strip()

    return python
