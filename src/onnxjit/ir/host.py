"""Calls of Python functions in the middle of a run, for work on text and images that has no numeric meaning."""

import json
from collections.abc import Sequence
from typing import Any

from onnxjit.ir import dtypes
from onnxjit.ir.build import make
from onnxjit.ir.control import Results, results_of
from onnxjit.ir.graph import Tensor


def host(function: str, operands: Sequence[Tensor], results: Results, **arguments: Any) -> list[Tensor]:
    """The results of a function in `runtime.host`, whose `arguments` are JSON values. The run tells sizes of None."""
    # The function works on the run's own strings. Its first operand, which it never reads, says that it needs a run.
    inputs = [make("seed", (), (), dtypes.I64), *operands]
    forms = tuple((tuple(sizes), dtype) for sizes, dtype in results)
    node = make("host", inputs, (), dtypes.BOOL, function=function, arguments=json.dumps(arguments), results=forms)
    return results_of(node, results, set())
