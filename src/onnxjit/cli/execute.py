"""`onnxjit exec`."""

import os
import shutil
import sys
from typing import Annotated

import typer

from onnxjit.api.install import DROP_IN_FOLDER


def _command(name: str) -> str | None:
    """The executable that `name` stands for, unless it is something for this Python to run."""
    if not os.path.exists(name) or (os.path.isdir(name) and not os.path.exists(os.path.join(name, "__main__.py"))):
        return shutil.which(name)
    if name.endswith(".py") or not os.path.isfile(name) or not os.access(name, os.X_OK):
        return None
    with open(name, "rb") as file:
        start = file.readline(256)
    is_foreign = b"python" not in start if start.startswith(b"#!") else b"\0" in start and not start.startswith(b"PK")
    return os.path.abspath(name) if is_foreign else None


def execute(
    program: Annotated[list[str], typer.Argument(help="A script, -m and a module, or a command; then its arguments.")],
) -> None:
    """Run an unmodified Python program, and its children, with onnxjit in place of onnxruntime."""
    search_path = os.pathsep.join(filter(None, [DROP_IN_FOLDER, os.environ.get("PYTHONPATH")]))
    command = _command(program[0])
    # The program replaces this process, so its arguments, signals and exit status are its own.
    arguments = [command, *program[1:]] if command else [sys.executable, *program]
    os.execve(arguments[0], arguments, {**os.environ, "PYTHONPATH": search_path})
