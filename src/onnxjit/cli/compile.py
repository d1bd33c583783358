"""`onnxjit compile`."""

from pathlib import Path
from typing import Annotated

import typer

from onnxjit.backends.cpu import targets
from onnxjit.cli import arguments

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
    general: Annotated[
        bool, typer.Option(help="Add a second program, for dynamic sizes that break the first one's assumptions.")
    ] = True,
) -> None:
    """Write a model as an object file, weights, a C header and an example, which need no Python."""
    from onnxjit.api.export import export

    with arguments.reported():
        for path in export(model, folder, target, triple, arguments.shapes(shape), name, general):
            typer.echo(f"{path.stat().st_size:>15,}  {path}")
