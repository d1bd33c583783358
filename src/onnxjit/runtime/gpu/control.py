"""If and Loop steps. The host reads each condition, and the tensors stay on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onnxjit.errors import InvalidArgument
from onnxjit.runtime.gpu.driver import Pointer

if TYPE_CHECKING:
    from onnxjit.runtime.gpu.run import Run, Step


class Result(NamedTuple):
    place: Pointer
    shape: tuple[int, ...]


def _results(run: Run, buffers: Sequence[int]) -> list[Result]:
    sizes = run.sizes()
    return [Result(run.places[buffer], run.shape(buffer, sizes)) for buffer in buffers]


def publish(run: Run, step: Step, results: Sequence[Result]) -> None:
    run.places.update((buffer, results[index].place) for index, buffer in step["results"])
    run.symbols.update((symbol, results[index].shape[axis]) for symbol, index, axis in step["extents"])


def branch(run: Run, step: Step) -> None:
    condition, *captured = step["operands"]
    plan = step["plans"][0 if run.read(condition, np.uint8) else 1]
    run.places.update(zip(plan["inputs"], [run.places[buffer] for buffer in captured], strict=True))
    run.follow(plan, [("result", buffer) for buffer in plan["outputs"]])
    publish(run, step, _results(run, plan["outputs"]))


def _push(run: Run, step: Step, row: int, stack: Result) -> Result:
    """A scan output with one more row."""
    sizes, count = run.sizes(), stack.shape[0]
    shape, size = run.shape(row, sizes), run.bytes(row, sizes)
    if count and shape != stack.shape[1:]:
        raise InvalidArgument(f"{step['origin']}: a scan output's shape changed between iterations")
    place = run.context.reserve(("stack", row), (count + 1) * size, count * size)
    run.context.copy(Pointer(place.block, count * size), run.places[row], size)
    return Result(place, (count + 1, *shape))


def loop(run: Run, step: Step) -> None:
    (body,), context, sizes, carried = step["plans"], run.context, run.sizes(), len(step["initial_shapes"])
    (limit, going, *operands), (counter, *parameters) = step["operands"], body["inputs"]
    again, updated, rows = body["outputs"][0], body["outputs"][1 : 1 + carried], body["outputs"][1 + carried :]
    # A carried value has two slots: an iteration reads the one and writes the other.
    states = []
    for initial, state, shape in zip(operands, updated, step["initial_shapes"], strict=False):
        place = context.reserve(("state", state, 1), size := run.bytes(initial, sizes))
        context.copy(place, run.places[initial], size)
        states.append(Result(place, sizes.of(shape)))
    empty = zip(rows, step["empty_shapes"], strict=True)
    stacks = [Result(context.reserve(("stack", row), 0), sizes.of(shape)) for row, shape in empty]
    run.places.update(zip(parameters[carried:], [run.places[buffer] for buffer in operands[carried:]], strict=True))
    run.places[counter] = context.reserve(("counter", counter), 8)
    for iteration in range(run.read(limit, np.int64)):
        if not run.read(again if iteration else going, np.uint8):
            break
        run.check_stop()
        context.upload(run.places[counter], np.array([iteration], np.int64))
        run.places.update((buffer, state.place) for buffer, state in zip(parameters, states, strict=False))
        run.symbols.update((symbol, states[index].shape[axis]) for symbol, index, axis in step["changing"])
        written = [("state", state, iteration % 2) for state in updated]
        run.follow(body, [("result", again), *written, *(("result", row) for row in rows)])
        states = _results(run, updated)
        stacks = [_push(run, step, *pair) for pair in zip(rows, stacks, strict=True)]
    publish(run, step, [*states, *stacks])
