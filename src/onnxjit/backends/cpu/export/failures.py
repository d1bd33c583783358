"""Every way in which a call can fail. Inside the library a failure is a number, as it is for the entry point."""

from collections.abc import Mapping

import numpy as np

from onnxjit.backends.cpu.export import data
from onnxjit.backends.cpu.export.interface import MESSAGE_BYTES, Status
from onnxjit.backends.cpu.language import Function, Module
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, evaluate
from onnxjit.ir.dtypes import I64, U8
from onnxjit.runtime import abi


def _classified(text: str, is_assumption: bool) -> tuple[Status, str]:
    if is_assumption:
        return Status.BAD_SHAPE, f"{text}; this export has no general program for such shapes"
    return Status.BAD_INDEX if text.endswith(evaluate.index_message("")) else Status.BAD_SHAPE, text


def _for_printf(message: str) -> bytes:
    holes = ["%lld"] * abi.MAX_VALUES + ["..."] * message.count("{}")
    return message.replace("%", "%%").replace("\0", r"\0").format(*holes).encode(errors="replace") + b"\0"


class Failures:
    def __init__(self) -> None:
        self.rows = {
            0: (Status.OK, ""),
            abi.OUT_OF_MEMORY: (Status.OUT_OF_MEMORY, "out of memory: could not allocate {} bytes"),
            abi.STOPPED: (Status.STOPPED, "the run was stopped"),
        }

    def adopt(self, messages: Mapping[tuple[str, bool], int]) -> int:
        """Add an entry point's messages, and return what must be added to its numbers for them."""
        shift = max(self.rows) + 1 - abi.FIRST_MESSAGE
        self.rows.update({number + shift: _classified(*message) for message, number in messages.items()})
        return shift

    def check(self, values: Pointer, is_bad: Value, status: Status, message: str, *shown: Value | Dim) -> None:
        """If `is_bad`, return the number of `message`, with what its {} stand for in `values`."""
        self.rows[number := max(self.rows) + 1] = status, message
        with values.function.when(is_bad):
            for at, value in enumerate(shown):
                values[at] = value
            values.function.leave(number)

    def define(self, module: Module) -> None:
        """The tables that `report` reads, once every check is written."""
        table, texts = np.zeros((max(self.rows) + 1, 2), I64), b""
        for number, (status, message) in self.rows.items():
            table[number] = status, len(texts)
            texts += _for_printf(message)
        data.define(module, "failures", table)
        data.define(module, "messages", texts)


def report(f: Function) -> None:
    """Write a failure's message, if the caller wants it, and return its status."""
    number, values, error = f.integer_parameter(), f.pointer_parameter(I64), f.pointer_parameter(U8)
    row = Pointer(f, "@failures", I64) + 2 * number
    with f.when(error.address()):
        f.module.declarations["snprintf"] = "declare i32 @snprintf(ptr, i64, ptr, ...)"
        message, shown = Pointer(f, "@messages", U8) + row[1], (str(values[at]) for at in range(abi.MAX_VALUES))
        f.assign(
            f"call i32 (ptr, i64, ptr, ...) @snprintf({error}, i64 {MESSAGE_BYTES}, {message}, {', '.join(shown)})"
        )
    f.leave(row[0])
