"""Primitives that make or rearrange elements, with their shape rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxjit.errors import InvalidArgument
from onnxjit.ir import dims, dtypes
from onnxjit.ir.build import constant, make
from onnxjit.ir.dims import Dim, Shape
from onnxjit.ir.dtypes import DType
from onnxjit.ir.graph import Tensor, current_trace
from onnxjit.ir.values import BOUND_LIMIT, assume, require


def template(shape: Sequence[Dim]) -> str:
    """The part of a guard's message that shows `shape`."""
    return "[" + ", ".join("{}" for _ in shape) + "]"


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidArgument(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def axes_of(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    result = tuple(axis_of(axis, rank) for axis in axes)
    if len(set(result)) != len(result):
        raise InvalidArgument(f"axes {[int(axis) for axis in axes]} name an axis twice")
    return result


def _require_sizes(shape: Sequence[Dim]) -> Shape:
    """`shape`, guarded against negative sizes."""
    for dim in shape:
        require(dims.at_most(0, dim), f"the shape {template(shape)} has a negative size", *shape)
    return tuple(shape)


def iota(count: Dim) -> Tensor:
    """0, 1, ..., count - 1 as int64. Integer arithmetic on it becomes index arithmetic."""
    return make("iota", (), _require_sizes([count]), dtypes.I64)


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """The vector `x` on one axis of a tensor of `rank`, ready to broadcast."""
    return reshape(x, [x.size if other == axis % rank else 1 for other in range(rank)])


def coordinates(shape: Sequence[Dim]) -> list[Tensor]:
    """For each axis, every element's position on it, ready to broadcast."""
    return [along(iota(extent), axis, len(shape)) for axis, extent in enumerate(shape)]


def full(shape: Sequence[Dim], value: Any, dtype: DType) -> Tensor:
    return broadcast_to(constant(value, dtype), shape)


def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    message = f"cannot reshape {template(x.shape)} to {template(shape)}"
    require(dims.equal(x.size, dims.product(shape)), message, *x.shape, *shape)
    return make("reshape", [x], _require_sizes(shape), x.dtype)


def reshape_groups(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The shortest runs of old and of new axes that hold the same elements."""
    groups, i, j = [], 0, 0
    ends = {dims.product(new[:stop]): stop for stop in range(len(new) + 1)}
    for stop in range(1, len(old)):
        size = dims.product(old[:stop])
        if size not in (0, 1) and j < ends.get(size, 0) < len(new):
            groups.append((range(i, stop), range(j, ends[size])))
            i, j = stop, ends[size]
    return [*groups, (range(i, len(old)), range(j, len(new)))]


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise InvalidArgument(f"{list(order)} is not a permutation of the {x.rank} axes of {x}")
    return make("transpose", [x], [x.shape[axis] for axis in order], x.dtype, order=tuple(map(int, order)))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(axis_of(destination, x.rank), order.pop(axis_of(source, x.rank)))
    return transpose(x, order)


def expand(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """The bare primitive: each axis of `x` is known to be 1 or as in `shape`, if only at run time."""
    return make("broadcast", [x], shape, x.dtype)


def conform(x: Tensor, shape: Sequence[Dim], what: str) -> Tensor:
    """`x`, which must have this shape, spelled with these very dimensions. `what` names it in the error."""
    message = f"{what} must have shape {template(shape)}, got {template(x.shape)}"
    require(x.rank == len(shape), message, *shape, *x.shape)
    for have, want in zip(x.shape, shape, strict=True):
        require(dims.equal(have, want), message, *shape, *x.shape)
    return strided(x, [0] * x.rank, shape)


def _likely_equal(a: Dim, b: Dim) -> bool:
    # A slice between positions that data gives is as likely to have one element as any fixed number.
    if isinstance(b, int) and b > 1 and any(symbol.bounds[0] < 0 for symbol in dims.symbols(a)):
        return False
    holds = assume(dims.equal(a, b))
    if holds and a != b:
        current_trace().alike.append((a, b))
    return holds


def _likely_one(size: Dim) -> bool:
    """As the length of x[:1] is, which is 0 only if x is empty."""
    return dims.bounds(size)[1] == 1 and assume(dims.equal(size, 1))


def broadcast_to(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    message, values = f"cannot broadcast {template(x.shape)} to {template(shape)}", (*x.shape, *shape)
    require(x.rank <= len(shape), message, *values)
    x = make("reshape", [x], (1,) * (len(shape) - x.rank) + x.shape, x.dtype)
    spelled = list(x.shape)
    for axis, (have, want) in enumerate(zip(x.shape, _require_sizes(shape), strict=True)):
        if have != want and _likely_one(have):
            spelled[axis] = 1
        elif have != 1 and _likely_equal(have, want):
            spelled[axis] = want
        elif have != 1:
            require(dims.maximum(dims.equal(have, want), dims.equal(have, 1)), message, *values)
    return expand(strided(x, [0] * x.rank, spelled), shape)


def _broadcast_size(a: Dim, b: Dim) -> Dim:
    """One term, and the same one for the same set of sizes, so that chains of broadcasts do not grow it."""
    known = current_trace().known
    sources = frozenset().union(*(known.get(("broadcast from", size), {size}) for size in (a, b)))
    size = known.setdefault(("broadcast of", sources), dims.maximum(a, b) * dims.minimum(dims.minimum(a, b), 1))
    known["broadcast from", size] = sources
    return size


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    """The shape that these broadcast to, if they do: `broadcast_to` is what checks."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            sizes = sorted({result[axis], dim} - {1}, key=dims.complexity)
            if len(sizes) == 2:
                sizes = [size for size in sizes if not _likely_one(size)]
            if len(sizes) == 2 and not isinstance(sizes[0], int) and not _likely_equal(*sizes):
                sizes[0] = _broadcast_size(*sizes)
            result[axis] = sizes[0] if sizes else 1
    return tuple(result)


def broadcast(*tensors: Tensor) -> list[Tensor]:
    if all(tensor.shape == tensors[0].shape for tensor in tensors):
        return list(tensors)
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return [broadcast_to(tensor, shape) for tensor in tensors]


def strided(x: Tensor, starts: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[Dim] | None = None) -> Tensor:
    """The bare slice: element i is x[starts + i * steps], which the caller has shown to exist."""
    return make("slice", [x], shape, x.dtype, starts=tuple(starts), steps=tuple(steps or [1] * x.rank))


def slice_range(extent: Dim, start: Dim | None, stop: Dim | None, step: int = 1) -> tuple[Dim, Dim]:
    """The first position and the length of a Python slice of an axis."""
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def place(position: Dim | None, default: Dim) -> Dim:
        if position is None:
            return default
        if isinstance(position, int) and not isinstance(extent, int) and abs(position) >= dims.MAX_EXTENT:
            return high if position > 0 else low  # how exporters write "to the end"
        return dims.clamp(position + dims.less(position, 0) * extent, low, high)

    first, last = (place(start, low), place(stop, high)) if step > 0 else (place(start, high), place(stop, low))
    return first, dims.ceil_div(dims.maximum((last - first) * (1 if step > 0 else -1), 0), abs(step))


def subscript(x: Tensor, key: Any) -> Tensor:
    """NumPy's basic indexing, with dimensions allowed as positions and bounds."""
    keys = list(key) if isinstance(key, tuple) else [key]
    at = next((i for i, item in enumerate(keys) if item is ...), len(keys))
    missing = x.rank - sum(item is not None and item is not ... for item in keys)
    require(missing >= 0, "too many indices for a tensor of rank {}", x.rank)
    keys[at : at + 1] = [slice(None)] * missing
    starts: list[Dim] = []
    counts: list[Dim] = []
    steps: list[Dim] = []
    shape: list[Dim] = []
    for item in keys:
        if item is None:
            shape.append(1)
            continue
        extent = x.shape[len(starts)]
        if isinstance(item, slice):
            step = 1 if item.step is None else item.step
            require(step != 0, "a slice's step cannot be 0")
            step = min(max(step, -BOUND_LIMIT), BOUND_LIMIT)  # any longer step also takes one element, and overflows
            start, count = slice_range(extent, item.start, item.stop, step)
            shape.append(count)
        else:
            inside = dims.at_most(-extent, item) * dims.less(item, extent)
            require(inside, "index {} is out of range for an axis of size {}", item, extent)
            start, count, step = item + dims.less(item, 0) * extent, 1, 1
        starts.append(start)
        counts.append(count)
        steps.append(1 if count == 1 else step)
    return make("reshape", [strided(x, starts, counts, steps)], shape, x.dtype)


def narrow(x: Tensor, axis: int, start: Dim, count: Dim) -> Tensor:
    """`count` positions of one axis from `start`, all of which must exist."""
    axis = axis_of(axis, x.rank)
    inside = dims.at_most(0, start) * dims.at_most(0, count) * dims.at_most(start + count, x.shape[axis])
    require(inside, "cannot take {} elements from position {} of an axis of size {}", count, start, x.shape[axis])
    starts = [start if other == axis else 0 for other in range(x.rank)]
    return strided(x, starts, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def pad(x: Tensor, before: Sequence[Dim], after: Sequence[Dim], value: Any = 0) -> Tensor:
    """Surround `x` with `value`, a number or a one-element tensor. Negative amounts crop."""
    fill = reshape(value, ()) if isinstance(value, Tensor) else constant(value, x.dtype)
    if fill.dtype != x.dtype:
        raise InvalidArgument(f"cannot pad {x} with {fill}")
    grown = [n + dims.maximum(a, 0) + dims.maximum(b, 0) for n, a, b in zip(x.shape, before, after, strict=True)]
    padded = make("pad", [x, fill], grown, x.dtype, before=tuple(dims.maximum(amount, 0) for amount in before))
    shape = _require_sizes([n + a + b for n, a, b in zip(x.shape, before, after, strict=True)])
    return strided(padded, [dims.maximum(-amount, 0) for amount in before], shape)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, axis = parts[0], axis_of(axis, parts[0].rank)
    if any((part.dtype, part.rank) != (first.dtype, first.rank) for part in parts):
        raise InvalidArgument(f"cannot join tensors of different types or ranks: {', '.join(map(str, parts))}")
    head, tail = first.shape[:axis], first.shape[axis + 1 :]
    parts = [conform(part, (*head, part.shape[axis], *tail), f"input {i}") for i, part in enumerate(parts)]
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    return make("concat", parts, (*head, sum(part.shape[axis] for part in parts), *tail), first.dtype, axis=axis)


def _index_operands(data: Tensor, indices: Sequence[Tensor]) -> list[Tensor]:
    if len(indices) != data.rank or not all(dtypes.is_integer(index.dtype) for index in indices):
        raise InvalidArgument(f"{data} needs {data.rank} integer indices, got {list(indices)}")
    return [make("cast", [index], index.shape, dtypes.I64) for index in indices]


def gather(data: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """data[indices], with an index tensor for every axis; they broadcast. Use `coordinates` to keep an axis.

    Negative indices count from the end. One that is out of range is an error when the model runs.
    """
    if not data.rank:
        return data
    operands = broadcast(*_index_operands(data, indices))
    return make("gather", [data, *operands], operands[0].shape, data.dtype)


def take(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take`: the axes of `indices` replace `axis`."""
    axis = axis_of(axis, data.rank)
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    if indices.primitive == "constant" and indices.size == 1 and dtypes.is_integer(indices.dtype):
        position = int(np.ravel(indices.attrs["value"])[0])
        return reshape(data[(*[slice(None)] * axis, position)], shape)
    grid = coordinates(shape)
    chosen = reshape(indices, (*indices.shape, *[1] * (data.rank - axis - 1)))
    return gather(data, [*grid[:axis], chosen, *grid[axis + indices.rank :]])


def scatter(data: Tensor, indices: Sequence[Tensor], updates: Tensor, combiner: str | None = None) -> Tensor:
    """A copy of `data` with data[indices] set to, or combined with, `updates`, in row-major order."""
    if updates.dtype != data.dtype:
        raise InvalidArgument(f"cannot update {data} with {updates}")
    operands = [broadcast_to(index, updates.shape) for index in _index_operands(data, indices)]
    return make("scatter", [data, updates, *operands], data.shape, data.dtype, combiner=combiner)
