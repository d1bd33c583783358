"""The arguments and options that several commands take."""

import enum
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from onnxjit.api import providers
from onnxjit.api.options import SessionOptions
from onnxjit.api.session import InferenceSession
from onnxjit.cli import terminal
from onnxjit.errors import InvalidArgument


class DeviceType(enum.StrEnum):
    cpu = "cpu"
    cuda = "cuda"
    opencl = "opencl"


Model = Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME=FILE",
        help="Inputs, from .npy, .npz or .pb files. Others are made up: seeded random floats, and integers that are 1.",
        show_default=False,
    ),
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", metavar="NAME=1,3,224,224", help="An input's shape. It may be repeated.")
]
Seed = Annotated[int, typer.Option(min=0, help="For made-up inputs and random operators.")]
Device = Annotated[DeviceType, typer.Option(help="Where the model runs.")]
Threads = Annotated[int, typer.Option(min=0, help="0 means as many as the process may use.")]
Seconds = Annotated[float, typer.Option(min=0, max=86400, help="How long to measure for.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")]
General = Annotated[
    bool, typer.Option(help="Add a second program, for dynamic sizes that break the first one's assumptions.")
]


def shapes(texts: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    """The values of `--shape`, by input name."""
    parsed = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        if not name or not all(size.isdecimal() for size in sizes.split(",") if sizes):
            raise InvalidArgument(f"--shape takes a name and sizes, such as image=1,3,224,224, got {text!r}")
        parsed[name] = tuple(int(size) for size in sizes.split(",") if sizes)
    return parsed


def open_model(path: Path, threads: int, device: DeviceType = DeviceType.cpu) -> InferenceSession:
    options = SessionOptions()
    options.intra_op_num_threads = threads
    chosen = [name for name, kind in providers.DEVICE_TYPES.items() if kind == device]
    if chosen:
        providers.driver_for(device, 0)  # it raises, where a session would warn and use the CPU
    with terminal.progress(f"Compiling {path}"):
        return InferenceSession(path, options, chosen)
