"""The header and the example, which are the only C in an export."""

import string
from collections.abc import Sequence
from importlib import resources

from onnxjit.backends.cpu.export.interface import DYNAMIC, MESSAGE_BYTES, Interface, Status
from onnxjit.backends.cpu.export.platforms import Platform
from onnxjit.ir.scalar import Buffer

BANNER = "/* Written by `onnxjit compile`, which replaces this file for as long as this is its first line. */\n"
_PLAIN = frozenset((string.ascii_letters + string.digits + " _-.,:/[]()").encode())


def _quoted(text: str) -> str:
    """A literal that holds no trigraph, comment or line end, whatever `text` is."""
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in text.encode()) + '"'


def _table(described: Interface, tensors: Sequence[tuple[str, Buffer]]) -> str:
    rows = []
    for name, buffer in tensors:
        sizes, dtype = ", ".join(map(str, described.sizes(buffer) or [1])), buffer.dtype
        rows.append(f'    {{{_quoted(name)}, "{dtype.name}", {dtype.itemsize}, {len(buffer.shape)}, {{{sizes}}}}},\n')
    return "".join(rows)


def _filled(template: str, name: str, **values: object) -> str:
    text = resources.files(__package__).joinpath(template).read_text()
    return BANNER + string.Template(text).substitute(values, name=name, NAME=name.upper())


def header(described: Interface, platform: Platform) -> str:
    return _filled(
        "header.h.in",
        described.name,
        target=platform.target.name,
        triple=platform.triple,
        input_count=len(described.inputs),
        output_count=len(described.outputs),
        max_rank=described.max_rank,
        message_bytes=MESSAGE_BYTES,
        dynamic=DYNAMIC,
        statuses=",\n".join(f"    {described.name.upper()}_{status.name} = {status.value}" for status in Status),
        inputs=_table(described, described.inputs),
        outputs=_table(described, described.outputs),
    )


def example(described: Interface) -> str:
    return _filled("main.c.in", described.name)
