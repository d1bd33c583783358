"""The weights file: a header of eight 64-bit words, then the constants as the kernels read them."""

from typing import Any

import numpy as np

from onnxjit.backends.cpu.export.failures import Failures
from onnxjit.backends.cpu.export.interface import Status
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir.dtypes import I64, U64

SIGNATURE, VERSION, SIZE, CHECKSUM = range(4)
HEADER_WORDS = 8
HEADER_BYTES = 8 * HEADER_WORDS
_SIGNATURE, _VERSION = int.from_bytes(b"ONNXJITW", "little"), 1
_ODD = 0x9E37_79B9_7F4A_7C15
_PIECE_WORDS = 1 << 14


def _mixed(words: Any, positions: Any) -> Any:
    """A word's share of the checksum, on arrays or in the kernel language. Different words give different shares."""
    keyed = words + positions * _ODD
    spread = (keyed ^ keyed >> 32) * _ODD
    return spread ^ spread >> 29


def header(constants: np.ndarray) -> np.ndarray:
    words, checksum = constants.view(U64), 0
    for start in range(0, words.size, _PIECE_WORDS):
        piece = words[start : start + _PIECE_WORDS]
        checksum += int(_mixed(piece, np.arange(start, start + piece.size, dtype=U64)).sum())
    result = np.zeros(HEADER_WORDS, U64)
    result[[SIGNATURE, VERSION, SIZE, CHECKSUM]] = np.array([_SIGNATURE, _VERSION, words.nbytes, checksum % 2**64], U64)
    return result


def check(failures: Failures, values: Pointer, file: Pointer, size: Value, expected: np.ndarray) -> None:
    """Kernels trust constant indices and offsets, so every byte is checked."""
    f, words, payload = file.function, file.view(I64), int(expected[SIZE])

    def refuse(is_bad: Value, message: str, *shown: Value) -> None:
        failures.check(values, is_bad, Status.BAD_WEIGHTS, message, *shown)

    refuse(size.to(U64) < HEADER_BYTES, "not a weights file: it has only {} bytes", size)
    refuse(words[SIGNATURE].differs(_SIGNATURE), "not a weights file: it does not start with ONNXJITW")
    refuse(words[VERSION].differs(_VERSION), f"the weights file has version {{}}, not {_VERSION}", words[VERSION])
    is_other = words[SIZE].differs(payload) | words[CHECKSUM].differs(int(expected[CHECKSUM]))
    refuse(is_other, "the weights file comes from another model, target or export")
    total = HEADER_BYTES + payload
    refuse(size.differs(total), f"the weights file has {{}} bytes, but should have {total}", size)
    checksum = f.variable(0, U64)
    for at in f.loop(payload // 8):
        checksum.set(checksum.value + _mixed(file.view(U64)[HEADER_WORDS + at], f.value(at, U64)))
    refuse(checksum.value.differs(int(expected[CHECKSUM])), "the weights file is damaged")
