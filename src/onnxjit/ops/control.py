"""Branches and loops. A graph attribute is a function from its inputs to the list of its outputs."""

from collections.abc import Callable, Sequence

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Tensor, dims
from onnxjit.ir.values import known_elements
from onnxjit.ops.registry import operator

Subgraph = Callable[..., Sequence[Tensor]]
Step = tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]


def _split(outputs: Sequence[Tensor], count: int) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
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


@operator("If", widen=False)
def if_(cond: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    """The outputs of one branch or the other."""
    return ir.cond(cond, then_branch, else_branch)


@operator("Loop", widen=False)
def loop(trip_count: Tensor | None, cond: Tensor | None, *initial: Tensor, body: Subgraph) -> list[Tensor]:
    """Run `cond, *states, *scans = body(iteration, cond, *states)`: the final states, then the stacked scans."""
    # Some exporters declare the iteration and the condition as vectors of one element, and use them as such.
    ranks = [min(rank, 1) for rank in (*getattr(body, "declared_ranks", ()), 0, 0)]

    def step(iteration: Tensor, states: Sequence[Tensor]) -> Step:
        outputs = body(ir.reshape(iteration, [1] * ranks[0]), ir.reshape(ir.constant(True), [1] * ranks[1]), *states)
        (again, *updated), scans = _split(outputs, 1 + len(states))
        return again, updated, scans

    count: Tensor | Dim | None = trip_count
    if trip_count is not None and (known := known_elements(ir.reshape(trip_count, ()))) is not None:
        count = known.item()
    return ir.loop(count, cond, initial, step)


@operator("Scan", widen=False)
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


@operator("Scan", until=8, widen=False)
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
