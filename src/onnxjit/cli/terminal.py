"""What the commands print. Results go to standard output, and progress and errors to standard error."""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import typer

from onnxjit.errors import Error
from onnxjit.escaping import printable

FAILED, FOUND_A_FAULT = 1, 3  # exit statuses; 2 is for a command line that cannot be parsed


def say(line: str = "") -> None:
    typer.echo(printable(line))


def say_json(value: Any) -> None:
    """JSON has no NaN or infinity, so those become strings."""
    typer.echo(json.dumps(json.loads(json.dumps(value), parse_constant=str), indent=1))


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    return "" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def bytes_text(count: int) -> str:
    from rich import filesize

    return filesize.decimal(count)


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """End the command with a message, but no traceback, on an error that the user can mend."""
    try:
        yield
    except BrokenPipeError:
        raise  # typer ends quietly when a pager or `head` has seen enough
    except (Error, OSError, MemoryError) as error:
        typer.echo(f"error: {printable(str(error) or 'out of memory')}", err=True)
        raise typer.Exit(FAILED) from None


@contextlib.contextmanager
def progress(activity: str, animated: bool = True) -> Iterator[None]:
    """Show what is going on, in a terminal only. Animation takes a thread, which would disturb a measurement."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), label, TimeElapsedColumn()) if animated else (label,)
    with Progress(*columns, console=Console(stderr=True), auto_refresh=animated, transient=True) as display:
        display.add_task(printable(activity))
        yield
