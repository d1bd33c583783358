"""Writing an export's four files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from onnxjit.backends.cpu.export import sources
from onnxjit.backends.cpu.export.interface import Interface
from onnxjit.backends.cpu.export.library import Library
from onnxjit.backends.cpu.export.platforms import Platform
from onnxjit.backends.cpu.export.program import Program
from onnxjit.errors import InvalidArgument
from onnxjit.ir.plan import Plan


def _replace(path: Path, parts: Sequence[Any]) -> None:
    """By renaming, since a running program may have the old file mapped."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(folder: Path, plans: Iterable[Plan], described: Interface, platform: Platform) -> list[Path]:
    name = described.name
    texts = {f"{name}.h": sources.header(described, platform), "main.c": sources.example(described)}
    for path in map(folder.joinpath, texts):
        if path.exists() and not path.read_bytes().startswith(sources.BANNER.encode()):
            raise InvalidArgument(
                f"{str(path)!r} is not from an earlier export, and would be lost: choose another folder"
            )
    library = Library(Program(platform.target, plans), described, platform)
    files: dict[str, Sequence[Any]] = {
        f"{name}.o": [library.object_file()],
        f"{name}.weights": [library.header, library.constants],
        **{file_name: [text.encode()] for file_name, text in texts.items()},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file_name, parts in files.items():
        _replace(folder / file_name, parts)
    return [folder / file_name for file_name in files]
