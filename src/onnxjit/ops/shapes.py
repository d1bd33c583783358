"""Operators that read shapes or rearrange elements."""

import itertools
from collections.abc import Sequence

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, Tensor, dims, dtypes, limits
from onnxjit.ops.arguments import check_option, from_attribute, of_static_size, static_ints
from onnxjit.ops.containers import Value
from onnxjit.ops.registry import operator


@operator("Identity", widen=False, values=True)
def identity(x: Value) -> Value:
    """x itself."""
    return x


@operator("Shape", widen=False)
def shape(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    """The sizes of the axes from `start` up to `end`."""
    return ir.constant(data.shape[start:end], dtypes.I64)


@operator("Size", widen=False)
def size(data: Tensor) -> Tensor:
    """The number of elements."""
    return ir.constant(data.size, dtypes.I64)


def _is_plain_size(entry: Dim, copied: Dim, data: Tensor) -> bool:
    """Whether a symbolic entry of Reshape's shape may be taken to mean itself. As 0 it would mean `copied`."""
    if (entry in data.shape or dims.nonnegative(entry)) and copied % entry == 0:
        return True
    is_read_from_data = isinstance(entry, ir.Symbol) and entry.bounds[0] < 0 and entry not in data.shape
    return not is_read_from_data and ir.assume(dims.less(0, entry))


def _quotient(dividend: Sequence[Dim], divisor: Sequence[Dim]) -> Dim:
    """The ratio of two products. Common factors cancel first, since they may be 0."""
    above, below = list(dividend), []
    for factor in divisor:
        if factor in above:
            above.remove(factor)
        else:
            below.append(factor)
    total, known = dims.product(above), dims.product(below)
    return 0 if known == 0 else total // known


@operator("Reshape", widen=False)
def reshape(data: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """The same elements in another shape. One -1 takes what is left; a 0 keeps a size, unless `allowzero`."""
    limits.check_count(ir.static_dim(shape.size), "axes", limits.MAX_RANK)
    entries = ir.as_dims(shape)
    sizes: list[Dim] = []  # with 1 in place of -1
    inferred: list[Dim] = []  # 1 where the entry is -1
    for axis, entry in enumerate(entries):
        copied = 0 if allowzero or axis >= data.rank else data.shape[axis]
        if not isinstance(entry, int) and _is_plain_size(entry, copied, data):
            sizes.append(entry)
            inferred.append(0)
        else:
            ir.require(dims.at_most(-1, entry), f"the shape {ir.template(entries)} has a size below -1", *entries)
            magnitude = dims.maximum(entry, -entry)
            sizes.append(dims.maximum(magnitude, dims.less(magnitude, 1) * copied) if entry != 0 else copied)
            inferred.append(dims.less(entry, 0))
    ir.require(dims.at_most(sum(inferred), 1), f"the shape {ir.template(entries)} has more than one -1", *entries)
    rest = _quotient(data.shape, sizes)
    for axis, chosen in enumerate(inferred):
        picked = dims.choose(chosen, rest, sizes[axis])
        if not isinstance(chosen, int):  # either form changes no value, but keeps the product of sizes a single term
            or_zero = dims.minimum(sizes[axis], (1 - chosen) * limits.MAX_ELEMENTS)
            picked = or_zero if rest == 0 else dims.maximum(picked, 0)
        sizes[axis] = picked
    return ir.reshape(data, sizes)


@operator("Flatten", widen=False)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    """A matrix whose rows are the axes before `axis`, and whose columns are the others."""
    axis = axis if axis == x.rank else ir.axis_of(axis, x.rank)
    return ir.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@operator("Squeeze", widen=False)
def squeeze(data: Tensor, axes: Tensor | None = None) -> Tensor:
    """Remove the given axes of size 1, or all of them."""
    dropped = {ir.axis_of(axis, data.rank) for axis in static_ints(axes)}
    dropped = dropped or {axis for axis, n in enumerate(data.shape) if ir.static_dim(dims.equal(n, 1))}
    for axis in dropped:
        ir.require(dims.equal(data.shape[axis], 1), "cannot squeeze axis {}, whose size is {}", axis, data.shape[axis])
        data = ir.narrow(data, axis, 0, 1)
    return ir.reshape(data, [n for axis, n in enumerate(data.shape) if axis not in dropped])


@operator("Squeeze", until=12, widen=False)
def _squeeze_by_attribute(data: Tensor, *, axes: list[int] | None = None) -> Tensor:
    return squeeze(data, from_attribute(axes))


@operator("Unsqueeze", widen=False)
def unsqueeze(data: Tensor, axes: Tensor) -> Tensor:
    """Insert axes of size 1, at these positions of the result."""
    positions = static_ints(axes)
    sizes = list(data.shape)
    for axis in sorted(ir.axes_of(positions, data.rank + len(positions))):
        sizes.insert(axis, 1)
    return ir.reshape(data, sizes)


@operator("Unsqueeze", until=12, widen=False)
def _unsqueeze_by_attribute(data: Tensor, *, axes: list[int]) -> Tensor:
    return unsqueeze(data, ir.constant(axes, dtypes.I64))


@operator("Transpose", widen=False)
def transpose(data: Tensor, *, perm: list[int] | None = None) -> Tensor:
    """The axes in the order `perm`, or reversed."""
    return ir.transpose(data, range(data.rank)[::-1] if perm is None else perm)


@operator("Expand", widen=False)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    """x broadcast against a shape."""
    return ir.broadcast(x, ir.full(ir.as_dims(shape), False, dtypes.BOOL))[0]


@operator("Tile", widen=False)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    """x repeated a number of times along each axis."""
    counts = ir.as_dims(repeats)
    ir.require(len(counts) == x.rank, "expected {} repeats, one for each axis, got {}", x.rank, len(counts))
    pairs = list(zip(counts, x.shape, strict=True))
    single = ir.reshape(x, [n for extent in x.shape for n in (1, extent)])
    copies = ir.broadcast_to(single, [n for pair in pairs for n in pair])
    return ir.reshape(copies, [count * extent for count, extent in pairs])


@operator("Concat", widen=False)
def concat(first: Tensor, *others: Tensor, axis: int) -> Tensor:
    """The inputs joined along an axis."""
    return ir.concat([first, *others], axis)


@operator("Split", widen=False)
def split(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, num_outputs: int | None = None, output_count: int = 0
) -> list[Tensor]:
    """x cut along an axis into the given sizes, or evenly. With `num_outputs` the last part may be smaller."""
    extent = x.shape[ir.axis_of(axis, x.rank)]
    sizes = [] if split is None else ir.as_dims(split)
    if sizes:
        ir.require(num_outputs is None, "expected split or num_outputs, got both")
        message = f"the sizes {ir.template(sizes)} do not add up to the axis's {{}}"
        ir.require(dims.equal(sum(sizes), extent), message, *sizes, extent)
    elif num_outputs is None:
        part = extent // dims.maximum(output_count, 1)
        message = "cannot split an axis of size {} into {} equal parts"
        ir.require(dims.equal(part * output_count, extent), message, extent, output_count)
        sizes = [part] * output_count
    else:
        ir.require(num_outputs > 0, "num_outputs must be positive, got {}", num_outputs)
        limits.check_count(num_outputs, "parts")
        part = dims.ceil_div(extent, num_outputs)
        sizes = [part] * (num_outputs - 1) + [extent - part * (num_outputs - 1)]
    ir.require(output_count in (0, len(sizes)), "cannot give {} parts to {} outputs", len(sizes), output_count)
    starts = itertools.accumulate(sizes, initial=0)
    return [ir.narrow(x, axis, start, length) for start, length in zip(starts, sizes, strict=False)]


_split = split  # the adapter's attribute hides the name


@operator("Split", until=12, widen=False)
def _split_by_attribute(x: Tensor, *, axis: int = 0, split: list[int] | None = None, output_count: int) -> list[Tensor]:
    return _split(x, from_attribute(split), axis=axis, output_count=output_count)


@operator("Slice", widen=False)
def slice_(
    data: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    """data[start:end:step] on each of the given axes."""
    count = len(static_ints(axes) or static_ints(steps)) or 1
    firsts, lasts = (ir.as_dims(of_static_size(bounds, count)) for bounds in (starts, ends))
    chosen = ir.axes_of(static_ints(axes) or range(len(firsts)), data.rank)
    strides = static_ints(steps) or [1] * len(firsts)
    lengths = [len(values) for values in (firsts, lasts, chosen, strides)]
    ir.require(len(set(lengths)) == 1, "starts, ends, axes and steps need one length, got {}, {}, {} and {}", *lengths)
    key = [slice(None)] * data.rank
    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        if step < 0 and not dims.nonnegative(first + 1):
            first = dims.maximum(first, -data.shape[axis])  # unlike Python, going back from before 0 takes element 0
        key[axis] = slice(first, last, step)
    return data[tuple(key)]


@operator("Slice", until=9, widen=False)
def _slice_by_attributes(data: Tensor, *, starts: list[int], ends: list[int], axes: list[int] | None = None) -> Tensor:
    return slice_(data, ir.constant(starts, dtypes.I64), ir.constant(ends, dtypes.I64), from_attribute(axes))


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    if x.rank != 4 or blocksize < 1:
        raise InvalidArgument(f"expected an input of rank 4 and a positive blocksize, got {x} and {blocksize}")
    check_option("mode", mode, ("DCR", "CRD"))


@operator("DepthToSpace", widen=False)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    """Spread channels over square blocks of pixels. A block's channels are adjacent in mode CRD."""
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        pixels = ir.transpose(ir.reshape(x, [batch, *block, depth, height, width]), [0, 3, 4, 1, 5, 2])
    else:
        pixels = ir.transpose(ir.reshape(x, [batch, depth, *block, height, width]), [0, 1, 4, 2, 5, 3])
    return ir.reshape(pixels, [batch, depth, height * blocksize, width * blocksize])


@operator("SpaceToDepth", widen=False)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    """Gather square blocks of pixels into channels: the inverse of `depth_to_space`."""
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = ir.reshape(x, [batch, channels, rows, blocksize, columns, blocksize])
    stacked = ir.transpose(blocks, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return ir.reshape(stacked, [batch, channels * blocksize**2, rows, columns])
