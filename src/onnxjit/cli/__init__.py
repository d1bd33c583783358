"""The `onnxjit` command."""

from collections.abc import Callable
from typing import Any

import typer

from onnxjit.cli import bench, cache, check, execute, inspect, profile, run, terminal
from onnxjit.cli.compile import compile_model

app = typer.Typer(
    help="Run ONNX models as native code that is compiled for this machine.", no_args_is_help=True, add_completion=False
)
_cache = typer.Typer(help="Look at, empty or fill the cache of compiled models.", no_args_is_help=True)


def _add(group: typer.Typer, name: str, command: Callable[..., None], **settings: Any) -> None:
    group.command(name, context_settings=settings)(terminal.reported()(command))


_add(app, "run", run.run)
_add(app, "check", check.check)
_add(app, "inspect", inspect.inspect)
_add(app, "bench", bench.bench)
_add(app, "profile", profile.profile)
_add(app, "compile", compile_model)
_add(app, "exec", execute.execute, allow_interspersed_args=False, ignore_unknown_options=True)
_add(_cache, "info", cache.info)
_add(_cache, "clear", cache.clear)
_add(_cache, "warm", cache.warm)
app.add_typer(_cache, name="cache")
