"""The C interface, as its code and its header both see it. Each field of a structure is one 64-bit word."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from onnxjit.ir import Symbol
from onnxjit.ir.scalar import Buffer

ALLOCATE, RELEASE, USER, THREADS, SEED, FLUSH_DENORMALS, STOP, OPTION_WORDS = range(8)  # the options
DATA, BYTES, RANK, SHAPE = range(4)  # a tensor
MESSAGE_BYTES = 1024
DYNAMIC = -1  # an output's size that is known only once it has run


class Status(enum.IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    UNSUPPORTED_PROCESSOR = 2
    BAD_WEIGHTS = 3
    BAD_SHAPE = 4
    BAD_INDEX = 5
    OUT_OF_MEMORY = 6
    STOPPED = 7


class Interface(NamedTuple):
    name: str  # the prefix of every C name
    inputs: Sequence[tuple[str, Buffer]]
    outputs: Sequence[tuple[str, Buffer]]

    @property
    def max_rank(self) -> int:
        return max([1, *(len(buffer.shape) for _, buffer in (*self.inputs, *self.outputs))])

    @property
    def tensor_words(self) -> int:
        return SHAPE + self.max_rank

    def sizes(self, buffer: Buffer) -> list[int]:
        """Its shape, with a negative number for each dynamic size. Below DYNAMIC, equal numbers mean one symbol."""
        fed = dict.fromkeys(size for _, x in self.inputs for size in x.shape if isinstance(size, Symbol))
        numbers = {symbol: DYNAMIC - 1 - number for number, symbol in enumerate(fed)}
        return [
            size if isinstance(size, int) else numbers.get(size, DYNAMIC) if isinstance(size, Symbol) else DYNAMIC
            for size in buffer.shape
        ]
