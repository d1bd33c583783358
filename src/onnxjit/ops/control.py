"""Branches and loops. A graph attribute is a function from its inputs to the list of its outputs."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Tensor, dims
from onnxjit.ir.values import known_elements
from onnxjit.ops import strings
from onnxjit.ops.containers import Maybe, TensorList, Value
from onnxjit.ops.forms import Forms, settled
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings

Subgraph = Callable[..., Sequence[Any]]
Step = tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]


def _split(outputs: Sequence[Any], count: int) -> tuple[Sequence[Any], Sequence[Any]]:
    ir.require(count <= len(outputs), "its body must have at least {} outputs, got {}", count, len(outputs))
    return outputs[:count], outputs[count:]


def _one_each(name: str, values: Sequence[int] | None, count: int) -> Sequence[int]:
    if values and len(values) != count:
        raise InvalidArgument(f"{name} must have {count} entries, got {list(values)}")
    return values or [0] * count


def _backward(name: str, directions: Sequence[int] | None, count: int) -> Sequence[int]:
    if directions and not set(directions) <= {0, 1}:
        raise InvalidArgument(f"{name} must be 0 or 1, got {list(directions)}")
    return _one_each(name, directions, count)


def _common_size(what: str, sizes: Sequence[Dim]) -> Dim:
    for size in sizes[1:]:
        ir.require(dims.equal(sizes[0], size), f"its inputs must agree in {what}, got {{}} and {{}}", sizes[0], size)
    return next((size for size in sizes if isinstance(size, int)), sizes[0])


def _states_and_sequences(inputs: Sequence[Tensor], count: int) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    ir.require(0 < count <= len(inputs), "num_scan_inputs must be from 1 to {}, got {}", len(inputs), count)
    return inputs[:-count], inputs[-count:]


def prepare(values: Iterable[object]) -> None:
    """Join the pieces of sequences that a graph is about to read: inside, that would be done in every iteration."""
    for value in values:
        content = value.content if isinstance(value, Maybe) else value
        if isinstance(content, TensorList):
            _ = content.ragged


def _bare(values: Sequence[Any], are_text: list[bool]) -> list[Tensor]:
    """Tensors without their marks, which go to `are_text`."""
    if not all(isinstance(x, Tensor | Strings) for x in values):
        raise InvalidArgument(f"expected tensors, got {list(values)}")
    are_text[:] = [isinstance(x, Strings) for x in values]
    return list(map(strings.bare, values))


@operator("If", widen=False, values=True)
def if_(cond: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    """The outputs of one branch or the other."""
    if (known := ir.known_value(ir.reshape(cond, ()))) is not None:
        return list(then_branch() if known else else_branch())
    forms = Forms()
    parts = settled(lambda: ir.cond(cond, lambda: forms.flatten(then_branch()), lambda: forms.flatten(else_branch())))
    return forms.rebuild(iter(parts))


def _declared_if_empty(stack: Tensor, declared: Sequence[object] | None) -> Tensor:
    """A scan output. With no iteration, sizes of 0, which may only be unknown, become the declared ones."""
    count, *sizes = stack.shape
    if declared is None or len(declared) != len(sizes):
        return stack
    for axis, (size, wanted) in enumerate(zip(sizes, declared, strict=True)):
        if isinstance(wanted, int) and (size == 0 or not isinstance(size, int)):
            sizes[axis] = size + wanted * dims.equal(count + size, 0)
    return ir.reshape(stack, [count, *sizes])


@operator("Loop", widen=False, values=True)
def loop(trip_count: Tensor | None, cond: Tensor | None, *initial: Value, body: Subgraph) -> list[Any]:
    """Run `cond, *states, *scans = body(iteration, cond, *states)`: the final states, then the stacked scans."""
    # Some exporters declare the iteration and the condition as vectors of one element, and use them as such.
    ranks = [min(rank, 1) for rank in (*getattr(body, "declared_ranks", ()), 0, 0)]
    forms, are_text, are_optional = Forms(), list[bool](), list[bool]()

    def step(iteration: Tensor, parts: Sequence[Tensor]) -> Step:
        first = ir.reshape(iteration, [1] * ranks[0]), ir.reshape(ir.constant(True), [1] * ranks[1])
        (again, *updated), scans = _split(body(*first, *forms.rebuild(iter(parts))), 1 + len(initial))
        are_optional[:] = [isinstance(x, Maybe) for x in updated]
        (again,), parts, scans = _bare([again], []), forms.flatten(updated), _bare(scans, are_text)
        forms.carry_what_is_read([again, *parts, *scans])
        return again, parts, scans

    count: Tensor | Dim | None = trip_count
    if trip_count is not None and (known := known_elements(ir.reshape(trip_count, ()))) is not None:
        count = known.item()
    if count == 0 and len(getattr(body, "declared_types", ())) == 1 + len(initial):
        return list(initial)  # its body may not be traceable, as it may read a sequence that is empty
    results = iter(settled(lambda: ir.loop(count, cond, forms.flatten(initial), step)))
    # A value that starts as an optional has the type that the body gives it.
    pairs = zip(forms.rebuild(results), are_optional, strict=True)
    final = [x.get() if isinstance(x, Maybe) and not is_optional else x for x, is_optional in pairs]
    declared = getattr(body, "declared_shapes", [])[1 + len(initial) :]
    stacks = [_declared_if_empty(*pair) for pair in itertools.zip_longest(results, declared)]
    return [*final, *map(strings.marked, stacks, are_text)]


def _on_ids(function: Callable[..., list[Tensor]]) -> Callable[..., list[Any]]:
    """A scan, whose last inputs go to its body and whose outputs come from there, with strings among them."""

    @functools.wraps(function)
    def scan(*inputs: Any, body: Subgraph, **attributes: Any) -> list[Any]:
        are_text: list[bool] = []

        def bare_body(*given: Tensor) -> list[Tensor]:
            marks = [isinstance(x, Strings) for x in inputs[len(inputs) - len(given) :]]
            return _bare(body(*map(strings.marked, given, marks)), are_text)

        return list(map(strings.marked, function(*map(strings.bare, inputs), body=bare_body, **attributes), are_text))

    return scan


@operator("Scan", widen=False, values=True)
@_on_ids
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Tensor]:
    """Run `*states, *scans = body(*states, *elements)` along the last `num_scan_inputs` inputs."""
    initial, sequences = _states_and_sequences(inputs, num_scan_inputs)
    axes = _one_each("scan_input_axes", scan_input_axes, len(sequences))
    backward = _backward("scan_input_directions", scan_input_directions, len(sequences))
    length = _common_size("length", [x.shape[ir.axis_of(a, x.rank)] for x, a in zip(sequences, axes, strict=True)])

    def step(iteration: Tensor, states: Sequence[Tensor]) -> Step:
        positions = [-iteration + (length - 1) if back else iteration for back in backward]
        return ir.constant(True), *_split(body(*states, *map(ir.take, sequences, positions, axes)), len(states))

    final, stacks = _split(ir.loop(length, None, initial, step), len(initial))
    directions = _backward("scan_output_directions", scan_output_directions, len(stacks))
    places = _one_each("scan_output_axes", scan_output_axes, len(stacks))
    ordered = [y[::-1] if back else y for y, back in zip(stacks, directions, strict=True)]
    return [*final, *(ir.move_axis(y, 0, place) for y, place in zip(ordered, places, strict=True))]


@operator("Scan", until=8, widen=False, values=True)
@_on_ids
def scan_8(
    sequence_lens: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[Tensor]:
    """One scan for each row of a batch, with zeros after the end of a shorter sequence."""
    initial, sequences = _states_and_sequences(inputs, num_scan_inputs)
    batch = _common_size("batch size", [x.shape[ir.axis_of(0, x.rank)] for x in inputs])
    longest = _common_size("length", [x.shape[ir.axis_of(1, x.rank)] for x in sequences])
    lengths = None if sequence_lens is None else ir.conform(sequence_lens, [batch], "sequence_lens")

    def row(index: Tensor, _: Sequence[Tensor]) -> Step:
        length = longest if lengths is None else ir.bind(ir.take(lengths, index, 0))
        states = [ir.take(x, index, 0) for x in initial]
        elements = [ir.narrow(ir.take(x, index, 0), 0, 0, length) for x in sequences]
        results = scan(*states, *elements, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        final, stacks = _split(results, len(states))
        padded = [ir.pad(y, [0] * y.rank, [longest - y.shape[0], *[0] * (y.rank - 1)]) for y in stacks]
        return ir.constant(True), [], [*final, *padded]

    return ir.loop(batch, None, [], row)
