"""Gathering a launch's arguments while its text is written."""

from onnxjit.backends.gpu.interface import Argument, Message
from onnxjit.ir import evaluate
from onnxjit.ir.scalar import Lookup


class Arguments:
    """Names go by order of first use, so kernels that differ only in their buffers have the same text."""

    def __init__(self) -> None:
        self.names: dict[Argument, str] = {}

    def name(self, argument: Argument) -> str:
        return self.names.setdefault(argument, f"a{len(self.names)}")

    def message(self, lookup: Lookup) -> str:
        """The argument that holds the number of this lookup's error."""
        return self.name(Message(evaluate.index_message(lookup.origin)))

    def values(self) -> list[Argument]:
        return list(self.names)
