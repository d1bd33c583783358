"""What the commands share: their common options, feeds for a model, and the reporting of users' mistakes."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from onnxjit.api.options import SessionOptions
from onnxjit.api.session import InferenceSession
from onnxjit.errors import Error, InvalidArgument
from onnxjit.runtime.program import dtype_named

Model = Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME=FILE.npy ...]", help="Inputs. Those not given are seeded random numbers."),
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", metavar="NAME=1,3,224,224", help="An input's shape. It may be repeated.")
]
Threads = Annotated[int, typer.Option(min=0, help="0 means as many as the process may use.")]
Seconds = Annotated[float, typer.Option(min=0, help="How long to measure for.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """End the command with a message and status 1, but no traceback, on an error that the user can mend."""
    try:
        yield
    except (Error, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def shapes(texts: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    """The values of `--shape`, by input name."""
    parsed = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        if not name or not all(size.isdecimal() for size in sizes.split(",") if sizes):
            raise InvalidArgument(f"--shape takes a name and sizes, such as image=1,3,224,224, got {text!r}")
        parsed[name] = tuple(int(size) for size in sizes.split(",") if sizes)
    return parsed


def open_model(path: Path, threads: int) -> InferenceSession:
    options = SessionOptions()
    options.intra_op_num_threads = threads
    return InferenceSession(path, options)


def _files(texts: Sequence[str] | None) -> dict[str, np.ndarray]:
    arrays = {}
    for text in texts or ():
        name, _, path = text.partition("=")
        if not path:
            raise InvalidArgument(f"an input is given as NAME=FILE.npy, got {text!r}")
        try:
            with open(path, "rb") as file:
                arrays[name] = np.lib.format.read_array(file)
        except (ValueError, EOFError) as error:
            raise InvalidArgument(f"{path!r} is not a .npy file of numbers: {error}") from None
    return arrays


def feed_for(
    session: InferenceSession, files: Sequence[str] | None, given: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """The arrays in `files`, and made-up ones for the other inputs: normal floats, and integers that are all 1."""
    feed, inputs, random = _files(files), session.get_inputs(), np.random.default_rng(0)
    if unknown := given.keys() - {declared.name for declared in inputs}:
        raise InvalidArgument(f"--shape names {sorted(unknown)}, but the inputs are {[x.name for x in inputs]}")
    given = {**given, **{name: array.shape for name, array in feed.items()}}
    named: dict[object, int] = {
        n: size for x in inputs for n, size in zip(x.shape, given.get(x.name, ()), strict=False) if n
    }
    for name, kind, declared in (x for x in inputs if x.name not in feed):
        sizes = given.get(name, [size if isinstance(size, int) else named.get(size) for size in declared])
        shape = [size for size in sizes if size is not None]
        if len(shape) < len(sizes):
            raise InvalidArgument(f"the input {name!r} has shape {declared}: give its sizes with --shape")
        element = kind.removeprefix("tensor(").removesuffix(")")
        if not any(word in element for word in ("float", "double", "int", "bool")) or "(" in element:
            raise InvalidArgument(f"cannot make up a value of type {kind} for the input {name!r}")
        dtype = dtype_named(_NUMPY_NAMES.get(element, element).replace("float8e", "float8_e"))
        values = random.standard_normal(shape) if "float" in dtype.name else np.ones(shape)
        feed[name] = np.asarray(values).astype(dtype)
    return feed
