"""Reading and writing elements at positions that are themselves data."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Shape, Tensor, dims, dtypes
from onnxjit.ops.arguments import check_option
from onnxjit.ops.registry import operator


@operator("Gather", widen=False)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """The slices of `data` that `indices` pick along `axis`."""
    return ir.take(data, indices, axis)


def _element_positions(data: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    """Each element's own coordinates, with `indices` standing in for those on `axis`."""
    ir.require(indices.rank == data.rank, "indices must have the data's rank {}, got {}", data.rank, indices.rank)
    positions = ir.coordinates(indices.shape)
    positions[ir.axis_of(axis, data.rank)] = indices
    return positions


@operator("GatherElements", widen=False)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """For each element of `indices`, the element of `data` at its place but with that position on `axis`."""
    return ir.gather(data, _element_positions(data, indices, axis))


def _slice_positions(data: Tensor, indices: Tensor, batch_dims: int) -> tuple[list[Tensor], Shape]:
    """Where the slices lie that the rows of `indices` name, and the shape that they have together."""
    ir.require(indices.rank > 0, "indices must have at least one axis, got a scalar")
    ranks = min(data.rank, indices.rank)
    message = "batch_dims must be at least 0 and below the ranks of data and indices ({} and {}), got {}"
    ir.require(0 <= batch_dims < ranks, message, data.rank, indices.rank, batch_dims)
    depth = ir.static_dim(indices.shape[-1])
    message = "batch_dims ({}) plus the last size of indices ({}) must not exceed the data's rank ({})"
    ir.require(batch_dims + depth <= data.rank, message, batch_dims, depth, data.rank)
    for axis in range(batch_dims):
        sizes = data.shape[axis], indices.shape[axis]
        ir.require(dims.equal(*sizes), "batch dimension {} is {} in data but {} in indices", axis, *sizes)
    rows, kept = indices.shape[:-1], data.shape[batch_dims + depth :]
    grid = ir.coordinates((*rows, *kept))
    chosen = [ir.reshape(ir.narrow(indices, -1, at, 1), (*rows, *[1] * len(kept))) for at in range(depth)]
    return [*grid[:batch_dims], *chosen, *grid[len(rows) :]], (*rows, *kept)


@operator("GatherND", widen=False)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """The slices of `data` that the last axis of `indices` names, within each of the leading batch axes."""
    positions, shape = _slice_positions(data, indices, batch_dims)
    return ir.broadcast_to(ir.gather(data, positions), shape)


def _scatter_mean(data: Tensor, positions: Sequence[Tensor], updates: Tensor) -> Tensor:
    """Each term is divided before it is added, so that no sum overflows."""
    if data.dtype == dtypes.BOOL:
        raise InvalidArgument("the reduction 'mean' is not defined for bool")
    wide = dtypes.F64 if dtypes.is_float(data.dtype) else dtypes.I64 if dtypes.is_signed(data.dtype) else dtypes.U64
    x, u = ir.cast(data, wide), ir.cast(updates, wide)
    counts = ir.scatter(ir.full(x.shape, 1, wide), positions, ir.full(u.shape, 1, wide), "add")
    shares = ir.gather(counts, positions)
    if wide == dtypes.F64:
        return ir.cast(ir.scatter(x / counts, positions, u / shares, "add"), data.dtype)
    wholes = ir.scatter(x // counts, positions, u // shares, "add")
    remainders = ir.scatter(x - x // counts * counts, positions, u - u // shares * shares, "add")
    return ir.cast(wholes + remainders // counts, data.dtype)


def _scatter(data: Tensor, positions: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    if updates.dtype != data.dtype:
        raise InvalidArgument(f"updates must have the data's type {data.dtype.name}, got {updates.dtype.name}")
    check_option("reduction", reduction, ("none", "add", "mul", "max", "min", "mean"))
    if reduction == "none":
        return ir.scatter(data, positions, updates)
    if reduction == "mean":
        return _scatter_mean(data, positions, updates)
    if data.dtype == dtypes.BOOL:
        reduction = "max" if reduction in ("add", "max") else "min"
    return ir.store_as(ir.scatter(ir.widen(data), positions, ir.widen(updates), reduction), data.dtype)


@operator("Scatter", widen=False)
@operator("ScatterElements", widen=False)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """A copy of `data` in which the elements that GatherElements would read take `updates`."""
    positions = _element_positions(data, indices, axis)
    return _scatter(data, positions, ir.conform(updates, indices.shape, "updates"), reduction)


@operator("ScatterND", widen=False)
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    """A copy of `data` in which the slices that GatherND would read take `updates`."""
    positions, shape = _slice_positions(data, indices, 0)
    return _scatter(data, positions, ir.conform(updates, shape, "updates"), reduction)


def _per_batch(values: Tensor, x: Tensor, axis: int, what: str) -> Tensor:
    """One integer for each position on the batch `axis` of `x`, ready to broadcast."""
    return ir.along(ir.cast(ir.conform(values, [x.shape[axis]], what), dtypes.I64), axis, x.rank)


def require_nonnegative(values: Tensor, what: str) -> None:
    """Positions that may not count from the end, as those of `ir.gather` and `ir.scatter` do."""
    least = ir.bind(ir.reduce("min", values, range(values.rank)))
    ir.require(dims.at_most(0, least), f"{what} must not be negative, got {{}}", least)


@operator("TensorScatter", widen=False)
def tensor_scatter(
    past_cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    """A copy of the cache with each sample's `update` written along `axis` from its write index."""
    check_option("mode", mode, ("linear", "circular"))
    shape, axis = past_cache.shape, ir.axis_of(axis, past_cache.rank)
    ir.require(axis > 0, "axis cannot be 0, which is the batch")
    ir.require(update.rank == len(shape), "update must have the cache's rank {}, got {}", len(shape), update.rank)
    length, capacity = update.shape[axis], shape[axis]
    ir.require(dims.at_most(length, capacity), "an update of length {} does not fit a cache of {}", length, capacity)
    update = ir.conform(update, (*shape[:axis], length, *shape[axis + 1 :]), "update")
    positions = ir.coordinates(update.shape)
    if write_indices is not None:
        starts = _per_batch(write_indices, update, 0, "write_indices")
        positions[axis] = positions[axis] + starts
        if mode == "circular":
            positions[axis] = positions[axis] - positions[axis] // capacity * capacity
        else:
            require_nonnegative(starts, "write_indices")
    return ir.scatter(past_cache, positions, update)


@operator("OneHot", widen=False)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    """A new `axis` of size `depth` that holds values[1] at each index and values[0] elsewhere."""
    ir.require(dims.equal(depth.size, 1), "depth must have one element, got {}", depth.size)
    count = ir.bind(ir.cast(depth, dtypes.I64))
    ir.require(dims.less(0, count), "depth must be positive, got {}", count)
    values, axis = ir.conform(values, [2], "values"), ir.axis_of(axis, indices.rank + 1)
    hot = ir.reshape(ir.cast(indices, dtypes.I64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = ir.along(ir.iota(count), axis, hot.rank)
    return ir.where(ir.equal(ir.where(hot < 0, hot + count, hot), classes), values[1], values[0])


@operator("ReverseSequence", widen=False)
def reverse_sequence(x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    """Reverse the first `sequence_lens[i]` steps of each sequence i."""
    batch_axis, time_axis = ir.axes_of([batch_axis, time_axis], x.rank)
    lengths = _per_batch(sequence_lens, x, batch_axis, "sequence_lens")
    require_nonnegative(lengths, "sequence_lens")
    positions = ir.coordinates(x.shape)
    step = positions[time_axis]
    positions[time_axis] = ir.where(step < lengths, lengths - 1 - step, step)
    return ir.gather(x, positions)
