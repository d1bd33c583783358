"""`python -m onnxjit`."""

from onnxjit.cli import app

app(prog_name="onnxjit")
