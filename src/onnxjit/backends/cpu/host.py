"""Host steps: calls from the entry point back into Python. `runtime.host` is the other side."""

from __future__ import annotations

import itertools
import json
from typing import TYPE_CHECKING

import numpy as np

from onnxjit.backends.cpu import callbacks
from onnxjit.ir import evaluate
from onnxjit.ir.dtypes import I64, U8
from onnxjit.ir.plan import Control
from onnxjit.ir.scalar import Buffer
from onnxjit.runtime import abi

if TYPE_CHECKING:
    from onnxjit.backends.cpu.entry import Entry


def call(f: Entry, step: Control) -> None:
    shapes, results, origin = step.attrs["shapes"], step.attrs["results"], evaluate.escape(step.origin)
    request = {
        "origin": step.origin,
        "function": step.attrs["function"],
        "arguments": json.loads(step.attrs["arguments"]),
        "operands": [(x.dtype.name, len(shape)) for x, shape in zip(step.operands, shapes, strict=True)],
        "results": [(dtype.name, len(sizes)) for sizes, dtype in results],
    }
    text = np.frombuffer(json.dumps(request).encode(), U8)
    given = [word for x, shape in zip(step.operands, shapes, strict=True) for word in (f.address(x).address(), *shape)]
    *starts, count = itertools.accumulate((1 + len(sizes) for sizes, _ in results), initial=len(given))
    words = f.array(I64, count)
    for at, word in enumerate(given):
        words[at] = word
    f.fail_if(f.context[abi.HOST].equals(0), f"{origin}: it can run only in Python")
    address = f.address(Buffer(U8, text.shape, text))
    with f.when(callbacks.raises(f.context, abi.HOST, address, text.size, words)):
        f.leave(abi.STOPPED)
    for (sizes, _), start in zip(results, starts, strict=True):
        for at, size in enumerate(sizes, start + 1):
            if size is not None:
                f.fail_if(words[at].differs(size), f"{origin}: its result has an unexpected shape")
    for index, buffer in step.results.items():
        f.addresses[buffer] = f.pointer(words[starts[index]], U8)
    for symbol, (index, axis) in step.extents.items():
        f.known[symbol] = words[starts[index] + 1 + axis]
