"""Detection of the processor, by the JIT and by an export, and the JIT itself under emulation."""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from core.harness import assert_close, wide
from export import networks
from export.machines import Example, arm, command, needs_x86_linux, x86
from models import model, noise

import onnxjit
from onnxjit.backends.cpu import targets
from onnxjit.backends.cpu.export import processor
from onnxjit.backends.cpu.export.platforms import Platform
from onnxjit.backends.cpu.language import Function, Module
from onnxjit.backends.cpu.machine import machine_code
from onnxjit.errors import InvalidArgument
from onnxjit.runtime import linker

pytestmark = needs_x86_linux

REPOSITORY = Path(__file__).parents[2]
NO_SYSTEM_SUPPORT = "Haswell,-xsave"  # has AVX2, but its system does not save the wide registers
FEED = {"x": noise(40, scale=3)}
RELU = model("y = Relu(x)", FEED)

# Runs model.onnx from many threads, after asking for a target that the processor lacks.
SCRIPT = """
import json, os, sys, threading
import numpy as np
import onnxjit
from onnxjit.backends.cpu import targets

os.chdir(sys.argv[1])
os.environ["ONNXJIT_CPU"] = sys.argv[2]
try:
    onnxjit.InferenceSession("model.onnx")
except onnxjit.errors.InvalidArgument as error:
    refusal = str(error)
del os.environ["ONNXJIT_CPU"]

options, feed, results = onnxjit.SessionOptions(), dict(np.load("feed.npz")), []
options.intra_op_num_threads = 3
session, before = onnxjit.InferenceSession("model.onnx", options), len(os.listdir("/proc/self/task"))
np.save("y", y := session.run(None, feed)[0])
workers = len(os.listdir("/proc/self/task")) - before
callers = [threading.Thread(target=lambda: results.extend(session.run(None, feed)[0] for _ in range(3))) for _ in "ab"]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, callers))
same = sum((result == y).all() for result in results)
print(json.dumps([targets.chosen().name, refusal, workers, int(same), "onnxjit.compiler" in sys.modules]))
""".strip()


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """`shared(lacking, *python)` runs SCRIPT with a cache in which this machine has left code for two targets."""
    proto, feed = networks.lstm()
    feed = {"x": noise(19, 16, 13)}
    onnx.save(proto, tmp_path / "model.onnx")
    np.savez(tmp_path / "feed.npz", **feed)
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
    for name in ("sse4.2", targets.supported()[0].name):
        with monkeypatch.context() as patch:
            patch.setenv("ONNXJIT_CPU", name)
            (expected,) = onnxjit.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    monkeypatch.delenv("ONNXJIT_CPU", raising=False)

    def run(lacking, *python, **environment):
        result = command(*python, "-c", SCRIPT, tmp_path, lacking, OPENBLAS_NUM_THREADS="1", **environment)
        chosen, refusal, workers, same, has_compiled = json.loads(result.stdout)
        assert_close(np.load(tmp_path / "y.npy"), wide(expected))
        assert f"ONNXJIT_CPU is {lacking!r}, but this machine can only run {chosen}" in refusal
        assert (workers, same) == (2, 6)
        return chosen, has_compiled

    return run


def test_the_jit_asks_the_system_too_and_takes_only_its_own_code_from_a_cache(shared):
    command(sys.executable, "-c", "from onnxjit.api import programs; programs._support()")
    assert shared("avx2", "qemu-x86_64", "-cpu", NO_SYSTEM_SUPPORT, sys.executable) == ("sse4.2", False)


def test_the_jit_on_aarch64(shared):
    command(REPOSITORY / ".ci/aarch64-python", PYTHON=sys.executable)
    root = REPOSITORY / "build/aarch64-python"
    python = "qemu-aarch64", "-cpu", "cortex-a76", "-L", root, root / "usr/bin/python3", "-S"
    paths = f"{Path(onnxjit.__file__).parents[1]}:{root}/wheels"
    assert shared("sse4.2", *python, PYTHONPATH=paths, PYTHONHOME=f"{root}/usr") == ("neon-dotprod", True)


@pytest.mark.parametrize(
    ("target", "able", "unable"),
    [
        ("sse4.2", ["Nehalem"], ["qemu64", "Nehalem,-popcnt"]),
        ("avx2", ["Haswell"], ["qemu64", "Nehalem", "IvyBridge", "Haswell,-fma", "Haswell,-abm", NO_SYSTEM_SUPPORT]),
        ("avx2-vnni", [], ["Haswell"]),
        ("avx512", [], ["qemu64", "Haswell"]),
        ("neon-dotprod", ["cortex-a76"], ["cortex-a53"]),
    ],
)
def test_an_export_refuses_a_processor_that_lacks_its_instructions(target, able, unable, tmp_path):
    machine = arm if target.startswith("neon") else x86
    example = Example(RELU, tmp_path, machine(target, ""))
    for name in able:
        example.machine = machine(target, name)
        np.testing.assert_array_equal(example.run(FEED)[0], np.maximum(FEED["x"], 0))
    for name in unable:
        example.machine = machine(target, name)
        with pytest.raises(InvalidArgument, match=f"exported for {target}, which this processor or system lacks"):
            example.run(FEED)


@pytest.mark.parametrize(
    "target",
    [target for target in targets.TARGETS.values() if target.architecture == "x86_64"],
    ids=lambda target: target.name,
)
def test_an_export_and_the_jit_agree_about_this_processor(target):
    module = Module(targets.supported()[-1])
    processor.is_supported(function := Function(module), Platform.named(target.name, None))
    module.define(function, export="ask")
    library = linker.link([machine_code(module)], "ask")
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library["ask"])() == (target in targets.supported())
