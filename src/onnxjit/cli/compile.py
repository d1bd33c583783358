"""`onnxjit compile`."""

from pathlib import Path
from typing import Annotated

import typer

from onnxjit.backends.cpu import targets
from onnxjit.cli import arguments, terminal

_TARGET_HELP = f"host, aarch64 (which is neon), {', '.join(targets.TARGETS)}."


def compile_model(
    model: arguments.Model,
    folder: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where the files go.")],
    target: Annotated[
        str | None, typer.Option(help=_TARGET_HELP, show_default="host, or the triple's plainest")
    ] = None,
    triple: Annotated[
        str | None, typer.Option(help="The platform, such as aarch64-linux-android24 or arm64-apple-ios14.")
    ] = None,
    shape: arguments.Shapes = None,
    name: Annotated[
        str | None,
        typer.Option(help="The prefix of the files and of the C names.", show_default="the model's file name"),
    ] = None,
    general: arguments.General = True,
    as_json: arguments.Json = False,
) -> None:
    """Write a model as an object file, weights, a C header and an example, which need no Python."""
    with terminal.progress(f"Compiling {model}"):
        from onnxjit.api.export import export

        paths = export(model, folder, target, triple, arguments.shapes(shape), name, general)
    if as_json:
        terminal.say_json({"files": [{"path": str(path), "bytes": path.stat().st_size} for path in paths]})
        return
    for path in paths:
        terminal.say(f"{path.stat().st_size:>15,}  {path}")
