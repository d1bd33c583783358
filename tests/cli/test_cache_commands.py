"""`onnxjit cache`."""

import subprocess
import sys

import numpy as np
import pytest
from models import model, noise

import onnxjit
from onnxjit.api import programs


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_warmed_cache_serves_another_process_without_the_compiler(cli, layer):
    programs._support.cache_clear()  # as in a new process
    assert cli.json("cache", "warm", cli.save(layer))["programs"] == 2
    script = """
import sys
from onnxjit.cli import app
for bias in ("b=7,4", "b=1,4"):  # the second breaks the assumption that the batches are equal
    app(["run", "m.onnx", "--shape", "x=7,3", "--shape", bias], standalone_mode=False)
assert not {"onnx", "ml_dtypes", "onnxjit.compiler", "onnxjit.ir"} & sys.modules.keys()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("[7, 4]")) == (0, 2), result.stderr


def test_info_and_clear_touch_only_the_cache_s_own_files(cli, layer, folder):
    assert cli.json("cache", "info")["files"] == cli.json("cache", "clear")["files"] == 0
    session = onnxjit.InferenceSession(cli.save(layer))
    sizes = [path.stat().st_size for path in folder.iterdir()]
    (folder / "notes.txt").write_text("mine")
    usage = cli.json("cache", "info")
    assert (usage["folder"], usage["files"], usage["bytes"]) == (str(folder), len(sizes), sum(sizes))
    assert f"Deleted {len(sizes)} files" in cli("cache", "clear")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    assert session.run(None, {"x": noise(2, 3), "b": noise(2, 4)})[0].shape == (2, 4)


def test_a_model_that_waits_for_a_feed_is_warmed_with_one(cli):
    path = cli.save(model("y = ReduceSum(x, axes)", {"x": noise(2, 3), "axes": np.int64([0])}))
    for options in ([], ["--shape", "x=2,3"]):
        assert "NAME=FILE" in cli("cache", "warm", path, *options, status=1)
    np.save("axes", [0])
    assert "Cached 1 program " in cli("cache", "warm", path, "axes=axes.npy", "--no-general")


def test_warming_fails_if_nothing_was_kept(cli, layer, monkeypatch):
    monkeypatch.setenv("ONNXJIT_CACHE_MB", "0")
    assert "did not keep it" in cli("cache", "warm", cli.save(layer), "--no-general", status=1)
