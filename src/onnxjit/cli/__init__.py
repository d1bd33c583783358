"""The `onnxjit` command."""

import typer

from onnxjit.cli.execute import execute

app = typer.Typer(no_args_is_help=True, add_completion=False)
app.command("exec", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})(execute)


@app.callback()
def main() -> None:
    """Run ONNX models as native code that is compiled for this machine."""
