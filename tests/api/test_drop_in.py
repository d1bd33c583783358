"""`onnxjit.install()` and `onnxjit exec`."""

import os
import subprocess
import sys
import venv

import pytest

import onnxjit
from onnxjit.api.install import DROP_IN_FOLDER

EXEC = ("-m", "onnxjit", "exec")
PROGRAM = """
import multiprocessing, subprocess, sys
import onnxruntime

def engine():
    print(onnxruntime.InferenceSession.__module__.split(".")[0], flush=True)

if __name__ == "__main__":
    engine()
    child = multiprocessing.get_context("spawn").Process(target=engine)
    child.start()
    child.join()
    subprocess.run([sys.executable, "-c", "import program; program.engine()"])
    print(*sys.argv[1:])
    sys.exit(3)
"""


@pytest.mark.parametrize(
    "target",
    [["program.py"], ["-m", "program"], ["command"], ["./start.sh"], [sys.executable, "program.py"]],
    ids=["script", "module", "command", "shell script", "interpreter"],
)
def test_exec_reaches_the_program_and_its_children(tmp_path, python, target):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "start.sh").write_text('#!/bin/sh\nexec bin/command "$@"\n')
    (tmp_path / "start.sh").chmod(0o755)
    (tmp_path / "command").mkdir()  # a folder of the same name must not hide it
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "command").write_text(f"#!{sys.executable}\n{PROGRAM}")
    (tmp_path / "bin" / "command").chmod(0o755)
    arguments = ["--help", "-m", "--", "-xyz"]
    printed = python(*EXEC, *target, *arguments, status=3, PATH=str(tmp_path / "bin"))
    assert printed.split() == ["onnxjit"] * 3 + arguments


def test_install(python):
    script = """
import importlib.metadata, importlib.util, onnxjit
onnxjit.install()
import onnxruntime, onnxruntime.backend, onnxruntime.datasets
from onnxruntime.capi._pybind_state import InvalidArgument
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
onnxjit.install()
assert importlib.import_module("onnxruntime") is onnxruntime and importlib.util.find_spec("onnxruntime")
assert InferenceSession is onnxruntime.InferenceSession is onnxjit.InferenceSession
assert (InvalidArgument, Fail) == (onnxjit.errors.InvalidArgument, onnxjit.errors.Fail)
assert onnxruntime.backend.prepare is onnxjit.backend.prepare
onnxruntime.preload_dlls(cuda=True), onnxruntime.disable_telemetry_events(), onnxruntime.set_default_logger_severity(3)
ours = importlib.metadata.distribution("onnxruntime")
print(onnxruntime.get_device(), onnxruntime.__version__ == ours.version, "onnxjit" in ours.metadata["Summary"])
"""
    assert python("-c", script) == f"{onnxjit.get_device()} True True"


def test_a_late_install_warns(python):
    script = """
import warnings, onnxruntime, onnxjit
warnings.showwarning = lambda message, *where: print(message)
onnxjit.install()
import onnxruntime
assert onnxruntime.InferenceSession is onnxjit.InferenceSession
"""
    assert "imported before" in python("-c", script)


def test_a_child_in_an_environment_without_onnxjit_keeps_its_own(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "onnxruntime.py").write_text("owner = 'its own'")
    command = [tmp_path / "other/bin/python", "-c", "import onnxruntime; print(onnxruntime.owner)"]
    environment = {"PYTHONPATH": os.pathsep.join([DROP_IN_FOLDER, str(tmp_path)])}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout == "its own\n" and "onnxjit is not installed" in result.stderr
