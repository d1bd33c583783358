"""Serving a program's calls into Python.

A program calls `host(request, its length, words)`. The request is JSON among the program's weights.
The words hold the address and the shape of each operand, and after those the same for each result.
"""

import ctypes
import importlib
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxjit.errors import Error, InvalidArgument
from onnxjit.runtime import memory

Function = Callable[..., Sequence[np.ndarray]]


def prepared(name: str, arguments: dict[str, Any]) -> Function:
    """The function that `name`, such as "text.split", makes for these arguments."""
    module, maker = name.split(".")
    return getattr(importlib.import_module(f"onnxjit.runtime.{module}"), maker)(**arguments)


class _Request:
    def __init__(self, text: bytes) -> None:
        fields = json.loads(text)
        self.origin, self.function = fields["origin"], prepared(fields["function"], fields["arguments"])
        self.operands, self.results = ([(np.dtype(n), rank) for n, rank in fields[k]] for k in ("operands", "results"))
        self.words = ctypes.c_int64 * sum(1 + rank for _, rank in (*self.operands, *self.results))
        self.held: list[np.ndarray] = []  # the program reads these until it calls again

    def serve(self, address: int) -> None:
        words, at, operands = self.words.from_address(address), 0, []
        for dtype, rank in self.operands:
            start, *shape = words[at : (at := at + 1 + rank)]
            data = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(start)
            operands.append(np.frombuffer(memoryview(data), dtype).reshape(shape))
        try:
            results = zip(self.function(*operands), self.results, strict=True)
        except (ValueError, OverflowError, Error) as error:
            raise (type(error) if isinstance(error, Error) else InvalidArgument)(f"{self.origin}: {error}") from None
        self.held = [np.asarray(y, dtype, order="C") for y, (dtype, _) in results]
        for y, (_, rank) in zip(self.held, self.results, strict=True):
            words[at : (at := at + 1 + rank)] = [memory.address(y), *y.shape]


class Host:
    """The calls of one run at a time."""

    def __init__(self) -> None:
        self._requests: dict[int, _Request] = {}

    def __call__(self, request: int, length: int, words: int) -> None:
        try:
            if request not in self._requests:
                self._requests[request] = _Request(ctypes.string_at(request, length))
            self._requests[request].serve(words)
        except BaseException as error:
            error.__traceback__ = None  # its frames hold views of the program's memory
            raise error
