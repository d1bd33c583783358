"""Writes src/onnxjit/ops/__init__.pyi, from which editors learn the functions that `onnxjit.ops` makes on demand."""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

from onnxjit import ops

PATH = Path(ops.__file__).with_suffix(".pyi")
HEADER = """# Written by tests/library/ops_stub.py.
# ruff: noqa
from typing import Any

"""


def _annotated(parameter):
    kind = type(parameter.default)
    return parameter.replace(annotation={bool: int}.get(kind, kind) if kind in (bool, int, float, str) else "Any")


def _definition(name):
    function = getattr(ops, name)
    parameters = map(_annotated, inspect.signature(function).parameters.values())
    signature = str(inspect.Signature([p.replace(annotation="Any") if "type" in p.name else p for p in parameters]))
    doc = "\n".join(textwrap.fill(line, 110) for line in function.__doc__.splitlines())
    return f"def {name}{signature.replace(repr('Any'), 'Any')} -> Any:\n" + textwrap.indent(f'"""{doc}"""\n', "    ")


def text():
    source = HEADER + "\n".join(map(_definition, ops.__all__))
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(PATH)]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    PATH.write_text(text())
