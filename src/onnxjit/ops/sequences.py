"""The operators on sequences of tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

import onnx

from onnxjit import ir
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ir import Dim, Tensor, dims, dtypes
from onnxjit.ir.graph import current_trace
from onnxjit.ops import control, strings
from onnxjit.ops.arguments import as_dim, require_that
from onnxjit.ops.casts import element_type
from onnxjit.ops.containers import Ragged, TensorList
from onnxjit.ops.registry import operator
from onnxjit.ops.strings import Strings

_MOST_SINGLE = 64  # tensors that one operator traces one by one; more would compile slowly


@operator("SequenceEmpty", values=True)
def sequence_empty(*, dtype: int = onnx.TensorProto.FLOAT) -> TensorList:
    """A sequence of no tensors."""
    if dtype == onnx.TensorProto.STRING:
        return TensorList(dtypes.I64, True)
    if element_type(dtype).kind == "c":
        raise Unsupported("complex numbers are not supported")
    return TensorList(element_type(dtype), False)


@operator("SequenceConstruct", widen=False, values=True)
def sequence_construct(first: Tensor | Strings, *others: Tensor | Strings) -> TensorList:
    """A sequence of the inputs."""
    return TensorList.of([first, *others])


@operator("SequenceLength", widen=False, values=True)
def sequence_length(sequence: TensorList) -> Tensor:
    """The number of tensors in a sequence."""
    return ir.constant(sequence.count, dtypes.I64)


@operator("SequenceAt", widen=False, values=True)
def sequence_at(sequence: TensorList, position: Tensor) -> Tensor | Strings:
    """One tensor of a sequence."""
    return sequence.at(sequence.position(position))


@operator("SequenceInsert", widen=False, values=True)
def sequence_insert(sequence: TensorList, x: Tensor | Strings, position: Tensor | None = None) -> TensorList:
    """The sequence with x at a position, by default its end."""
    if (strings.bare(x).dtype, isinstance(x, Strings)) != (sequence.dtype, sequence.is_text):
        raise InvalidArgument(f"cannot put {x} into {sequence}")
    if position is None:
        return sequence.holding(*sequence.pieces, strings.bare(x))
    return sequence.spliced(sequence.position(position, may_be_end=True), 0, strings.bare(x))


@operator("SequenceErase", widen=False, values=True)
def sequence_erase(sequence: TensorList, position: Tensor | None = None) -> TensorList:
    """The sequence without one tensor, by default its last."""
    return sequence.spliced(sequence.position(ir.constant(-1) if position is None else position), 1)


@operator("SequenceMap", widen=False, values=True)
def sequence_map(sequence: TensorList, *others: Any, body: control.Subgraph) -> list[TensorList]:
    """The outputs of `body` for each tensor of a sequence, with those of other sequences and with whole tensors."""
    lists = [x for x in (sequence, *others) if isinstance(x, TensorList)]
    for x in lists:
        ir.require(dims.equal(x.count, sequence.count), "its sequences have lengths {} and {}", sequence.count, x.count)

    def results(position: Dim) -> Sequence[Any]:
        found = body(*(x.at(position) if isinstance(x, TensorList) else x for x in (sequence, *others)))
        if not all(isinstance(y, Tensor | Strings) for y in found):
            raise InvalidArgument(f"its body must give tensors, got {list(found)}")
        return found

    if sequence.tensors and len(sequence.tensors) <= _MOST_SINGLE:
        return list(map(TensorList.of, zip(*map(results, range(len(sequence.tensors))), strict=True)))
    control.prepare(lists)
    if any(x.sizes is None for x in lists):
        return [sequence_empty(dtype=code) for code in getattr(body, "declared_types", ())]
    with current_trace().nested():  # only to learn the types
        empty = [TensorList.of([y]).holding() for y in results(ir.Symbol("any", 0, dims.MAX_EXTENT))]

    def step(iteration: Tensor, going: Tensor, *gathered: Any) -> list[Any]:
        return [going, *map(sequence_insert, gathered, results(ir.bind(iteration, 0)))]

    return control.loop(sequence_length(sequence), None, *empty, body=step)


def _offsets(starts: Tensor, lengths: Tensor, shape: Sequence[Dim], axis: int) -> Tensor:
    """Where each element of a tensor of `shape` lies in the ragged data of its parts along `axis`."""
    outer, extent, inner = dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])
    firsts = ir.scan("add", lengths, 0) - lengths
    marks = ir.scatter(ir.full([extent + 1], 0, dtypes.I64), [firsts], ir.full(firsts.shape, 1, dtypes.I64), "add")
    part = ir.scan("add", ir.narrow(marks, 0, 0, extent), 0) - 1
    base = ir.take(starts - firsts * inner, part, 0) + ir.iota(extent) * inner
    row, _, column = ir.coordinates([outer, extent, inner])
    return row * (ir.take(lengths, part, 0) * inner)[:, None] + base[:, None] + column


def _ragged_parts(x: Tensor, axis: int, lengths: Tensor) -> Ragged:
    (count,), across = lengths.shape, dims.product([*x.shape[:axis], *x.shape[axis + 1 :]])
    starts, data = (ir.scan("add", lengths, 0) - lengths) * across, ir.reshape(x, [x.size])
    if dims.product(x.shape[:axis]) != 1:
        at = _offsets(starts, lengths, x.shape, axis)
        data = ir.scatter(data, [at], ir.reshape(x, at.shape))
    columns = [lengths if other == axis else ir.full([count], n, dtypes.I64) for other, n in enumerate(x.shape)]
    table = ir.concat([column[:, None] for column in (starts, *columns)], 1)
    return Ragged(data, table, tuple(None if other == axis else n for other, n in enumerate(x.shape)))


def _slices(x: Tensor, axis: int, keepdims: bool) -> Sequence[Tensor | Ragged]:
    count, shape = x.shape[axis], (*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :])
    if isinstance(count, int) and count <= _MOST_SINGLE:
        return [ir.reshape(ir.narrow(x, axis, at, 1), shape) for at in range(count)]
    starts = ir.iota(count)[:, None] * ir.constant([dims.product(shape), *[0] * len(shape)], dtypes.I64)
    table = starts + ir.constant([0, *shape], dtypes.I64)
    return [Ragged(ir.reshape(ir.move_axis(x, axis, 0), [x.size]), table, shape)]


def _parts(x: Tensor, axis: int, split: Tensor, keepdims: bool) -> Sequence[Tensor | Ragged]:
    extent, lengths = x.shape[axis], ir.cast(split, dtypes.I64)
    ir.require(split.rank < 2, "split must be a scalar or a vector, got rank {}", split.rank)
    if split.rank == 0:
        step = as_dim(split)
        ir.require(dims.less(0, step), "split must be positive, got {}", step)
        # ONNX says that `split` overrides `keepdims`. PyTorch's unbind relies on onnxruntime, where a 1 does not.
        if step == 1 or (not keepdims and ir.static_dim(dims.equal(step, 1))):
            return _slices(x, axis, keepdims)
        step = dims.clamp(step, 1, dims.MAX_EXTENT)
        count = dims.ceil_div(extent, step)
        if isinstance(count, int) and count <= _MOST_SINGLE:
            return [ir.narrow(x, axis, at * step, dims.minimum(extent - at * step, step)) for at in range(count)]
        return [_ragged_parts(x, axis, ir.minimum(ir.iota(count) * -step + extent, step))]
    message = "the sizes in split must add up to the axis's {}"
    if isinstance(split.size, int) and split.size <= _MOST_SINGLE:
        sizes = ir.as_dims(split)
        ir.require(dims.equal(sum(sizes), extent), message, extent)
        return [ir.narrow(x, axis, *part) for part in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)]
    total = ir.reduce("add", ir.where((lengths >= 0) & (lengths <= extent), lengths, extent + 1), [0])
    ir.require(dims.equal(as_dim(total), extent), message, extent)
    return [_ragged_parts(x, axis, lengths)]


@operator("SplitToSequence", widen=False, values=True)
def split_to_sequence(
    x: Tensor | Strings, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorList:
    """x cut along an axis into parts of the given sizes, or of one size, by default 1."""
    data, axis = strings.bare(x), ir.axis_of(axis, x.rank)
    pieces = _slices(data, axis, bool(keepdims)) if split is None else _parts(data, axis, split, bool(keepdims))
    return TensorList.of([x]).holding(*pieces)


def _joined(run: Ragged, axis: int, new_axis: bool) -> Tensor:
    assert run.sizes is not None

    def shared(at: int) -> Dim:
        least, most = (ir.reduce(combiner, run.table[:, 1 + at], [0]) for combiner in ("min", "max"))
        require_that(ir.equal(least, most) & (least >= 0), f"the tensors must have one size on axis {at}")
        return ir.bind(most, 0)

    varies = not new_axis and run.sizes[axis] is None
    shape = [n if n is not None else 0 if varies and at == axis else shared(at) for at, n in enumerate(run.sizes)]
    if not varies:
        stack = ir.move_axis(ir.reshape(run.data, [run.count, *shape]), 0, axis)
        return stack if new_axis else ir.reshape(stack, [*shape[:axis], run.count * shape[axis], *shape[axis + 1 :]])
    lengths = run.table[:, 1 + axis]
    require_that(ir.reduce("min", lengths, [0]) >= 0, "the tensors must have one rank")
    shape[axis] = ir.bind(ir.reduce("add", lengths, [0]), 0)
    if dims.product(shape[:axis]) == 1:
        return ir.reshape(run.data, shape)
    return ir.reshape(ir.gather(run.data, [_offsets(run.table[:, 0], lengths, shape, axis)]), shape)


@operator("ConcatFromSequence", widen=False, values=True)
def concat_from_sequence(sequence: TensorList, *, axis: int, new_axis: int = 0) -> Tensor | Strings:
    """The tensors of a sequence, joined along an axis or stacked along a new one."""
    sizes = sequence.sizes
    ir.require(0 if sizes is None else dims.less(0, sequence.count), "the sequence is empty")
    axis = ir.axis_of(axis, len(sizes or ()) + bool(new_axis))
    if parts := sequence.tensors:
        joined = ir.concat(
            [ir.reshape(x, [*x.shape[:axis], *[1] * bool(new_axis), *x.shape[axis:]]) for x in parts], axis
        )
    else:
        joined = _joined(sequence.ragged, axis, bool(new_axis))
    return strings.marked(joined, sequence.is_text)
