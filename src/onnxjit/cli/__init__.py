"""The `onnxjit` command."""

import typer

from onnxjit.cli.bench import bench
from onnxjit.cli.compile import compile_model
from onnxjit.cli.execute import execute
from onnxjit.cli.profile import profile

app = typer.Typer(no_args_is_help=True, add_completion=False)
app.command("exec", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})(execute)
app.command("compile")(compile_model)
app.command()(profile)
app.command()(bench)


@app.callback()
def main() -> None:
    """Run ONNX models as native code that is compiled for this machine."""
