"""Exporting a model, building its example, and running that here or under emulation."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from onnxjit.api.export import export
from onnxjit.errors import InvalidArgument
from onnxjit.runtime.program import dtype_named

needs_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the emulators are set up for Linux on x86"
)


def command(*words, check=True, timeout=600, **environment):
    result = subprocess.run(
        list(map(os.fspath, words)), capture_output=True, timeout=timeout, env={**os.environ, **environment}
    )
    result.stdout, result.stderr = (data.decode(errors="replace") for data in (result.stdout, result.stderr))
    assert not (check and result.returncode), f"{words} ended with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result


class Machine(NamedTuple):
    target: str
    compiler: str = "cc"
    emulator: tuple[str, ...] = ()

    def __str__(self):
        return self.target


def arm(target, processor):
    return Machine(target, "aarch64-linux-gnu-gcc", ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", processor))


def x86(target, processor):
    return Machine(target, "cc", ("qemu-x86_64", "-cpu", processor))


HOST, NEHALEM = Machine("host"), x86("sse4.2", "Nehalem")
CORTEX_A53, CORTEX_A76 = arm("aarch64", "cortex-a53"), arm("neon-dotprod", "cortex-a76")


def exported(model, folder, target="host", **options):
    """`model` is a path or a ModelProto."""
    if not isinstance(model, Path):
        folder.mkdir(exist_ok=True)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        model = folder / "model.onnx"
    return export(model, folder, target, **{"name": "model", **options})


class Example:
    """An export's example program."""

    def __init__(self, model, folder, machine=HOST, flags=(), **options):
        self.folder, self.machine, self.program = folder, machine, folder / "a.out"
        self.code, self.weights, _, source = exported(model, folder, machine.target, **options)
        command(machine.compiler, *flags, source, self.code, "-lm", "-lpthread", "-o", self.program)

    def call(self, *arguments):
        return command(*self.machine.emulator, self.program, *arguments, check=False)

    def run(self, feed, output_count=1, gives_shapes=True, threads=2):
        """The outputs for `feed`, which is in the order of the model's inputs."""
        inputs = [self.folder / f"in{number}" for number in range(len(feed))]
        outputs = [self.folder / f"out{number}" for number in range(output_count)]
        options = ["--threads", str(threads)]
        for path, (name, array) in zip(inputs, feed.items(), strict=True):
            path.write_bytes(array.tobytes())
            options += ["--shape", f"{name}={','.join(map(str, array.shape))}"] * gives_shapes
        result = self.call(*options, self.weights, *inputs, *outputs)
        if result.returncode == 1 and re.search("^error: ", result.stderr, re.MULTILINE):
            raise InvalidArgument(result.stderr)
        assert result.returncode == 0, result
        forms = re.findall(r": (\w+) \[([\d, ]*)\]$", result.stdout, re.MULTILINE)
        return [
            np.fromfile(path, dtype_named(dtype)).reshape([int(size) for size in sizes.split(",") if size])
            for path, (dtype, sizes) in zip(outputs, forms, strict=True)
        ]


class Session:
    """Stands in for InferenceSession."""

    def __init__(self, machine, data):
        self.machine, self.data = machine, data

    def run(self, _, feed):
        with tempfile.TemporaryDirectory() as folder:
            (model := Path(folder, "model.onnx")).write_bytes(self.data)
            example = Example(model, Path(folder), self.machine)
            return example.run(feed, int(re.search(r"OUTPUT_COUNT = (\d+)", Path(folder, "model.h").read_text())[1]))
