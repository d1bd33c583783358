"""`onnxjit exec`."""

import os
import shutil
import sys
from typing import Annotated

import typer

from onnxjit.api.install import DROP_IN_FOLDER


def execute(
    program: Annotated[list[str], typer.Argument(help="A script, -m and a module, or a command; then its arguments.")],
) -> None:
    """Run an unmodified Python program, and its children, with onnxjit in place of onnxruntime."""
    search_path = os.pathsep.join(filter(None, [DROP_IN_FOLDER, os.environ.get("PYTHONPATH")]))
    command = None if os.path.exists(program[0]) else shutil.which(program[0])
    # The program replaces this process, so its arguments, signals and exit status are its own.
    arguments = [command, *program[1:]] if command else [sys.executable, *program]
    os.execve(arguments[0], arguments, {**os.environ, "PYTHONPATH": search_path})
