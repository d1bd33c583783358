"""Steps that only Python can do, such as those on text. Their operands visit the host."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np

from onnxjit.errors import Error, InvalidArgument
from onnxjit.runtime import host
from onnxjit.runtime.gpu.control import Result, publish

if TYPE_CHECKING:
    from onnxjit.runtime.gpu.run import Run, Step


def call(run: Run, step: Step) -> None:
    run.check()
    sizes, context, functions = run.sizes(), run.context, run.program.host_functions
    forms = zip(step["operands"], step["operand_forms"], strict=True)
    operands = [context.download(run.places[buffer], sizes.of(shape), dtype) for buffer, (dtype, shape) in forms]
    if step["number"] not in functions:
        functions[step["number"]] = host.prepared(step["function"], json.loads(step["arguments"]))
    try:
        values = functions[step["number"]](*operands)
    except (ValueError, OverflowError, Error) as error:
        raise (type(error) if isinstance(error, Error) else InvalidArgument)(f"{step['origin']}: {error}") from None
    results = []
    for index, (value, (dtype, shape)) in enumerate(zip(values, step["result_forms"], strict=True)):
        array = np.asarray(value, dtype, order="C")
        if any(size is not None and sizes[size] != extent for size, extent in zip(shape, array.shape, strict=True)):
            raise InvalidArgument(f"{step['origin']}: its result has an unexpected shape")
        context.upload(place := context.reserve(("host", step["number"], index), array.nbytes), array)
        results.append(Result(place, array.shape))
    publish(run, step, results)
