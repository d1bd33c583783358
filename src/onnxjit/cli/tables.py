"""Tables for the terminal."""

from collections.abc import Iterable, Mapping
from typing import Any

from onnxjit.escaping import printable


def show(columns: Mapping[str, str], rows: Iterable[Mapping[str, Any]]) -> None:
    """`columns` maps each heading to a format over a row. Cells are plain text, whatever a model's names hold."""
    from rich import box, console, table, text

    result = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading, form in columns.items():
        is_number = ":" in form
        result.add_column(heading, justify="right" if is_number else "left", no_wrap=is_number, overflow="fold")
    for row in rows:
        cells = (form.format_map(row) for form in columns.values())
        result.add_row(*(text.Text(printable(cell)) for cell in cells))
    terminal = console.Console()
    (terminal if terminal.is_terminal else console.Console(width=200)).print(result)
