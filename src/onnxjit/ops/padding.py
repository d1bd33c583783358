"""Operators that add, remove or blank the edges of a tensor."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.ir import Dim, Tensor, dims, dtypes
from onnxjit.ops.arguments import as_dim, check_option, static_ints
from onnxjit.ops.registry import operator


def _on_every_axis(amounts: Sequence[Dim], axes: Sequence[int], rank: int) -> list[Dim]:
    given = dict(zip(axes, amounts, strict=True))
    return [given.get(axis, 0) for axis in range(rank)]


def _wrapped(position: Tensor, period: Dim) -> Tensor:
    period = dims.maximum(period, 1)
    return position - position // period * period


def _source_positions(mode: str, extent: Dim, before: Dim, after: Dim) -> Tensor:
    """Where each element of a padded axis comes from."""
    if before == 0 and after == 0:
        return ir.iota(extent)
    has_source = dims.maximum(dims.less(0, extent), dims.equal(before + after, 0))
    ir.require(has_source, f"cannot pad an empty axis in mode {mode}")
    position, last = ir.iota(before + extent + after) - before, extent - 1
    if mode == "edge":
        return ir.clamp(position, 0, last)
    if mode == "wrap":
        return _wrapped(position, extent)
    reflects_once = ir.assume(dims.at_most(dims.maximum(before, after), last))
    position = ir.maximum(position, -position) if reflects_once else _wrapped(position, 2 * last)
    return ir.minimum(position, 2 * last - position)


@operator("Pad", widen=False)
def pad(
    data: Tensor,
    pads: Tensor,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """Extend the axes by `pads`: all the amounts before, then all those after. Negative amounts crop first."""
    chosen = range(data.rank) if axes is None else ir.axes_of(static_ints(axes), data.rank)
    amounts, count = ir.as_dims(pads), len(chosen)
    ir.require(len(amounts) == 2 * count, "expected {} pads, two for each axis, got {}", 2 * count, len(amounts))
    before, after = (_on_every_axis(half, chosen, data.rank) for half in (amounts[:count], amounts[count:]))
    check_option("mode", mode, ("constant", "edge", "reflect", "wrap"))
    if mode == "constant":
        return ir.pad(data, before, after, 0 if constant_value is None or constant_value.size == 0 else constant_value)
    indices = []
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        start = dims.maximum(-low, 0)
        data = ir.narrow(data, axis, start, data.shape[axis] - start - dims.maximum(-high, 0))
        positions = _source_positions(mode, data.shape[axis], dims.maximum(low, 0), dims.maximum(high, 0))
        indices.append(ir.along(positions, axis, data.rank))
    return ir.gather(data, indices)


@operator("Pad", until=10, widen=False)
def _pad_by_attributes(data: Tensor, *, pads: list[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    return pad(data, ir.constant(pads, dtypes.I64), ir.constant(value, data.dtype), mode=mode)


@operator("CenterCropPad", widen=False)
def center_crop_pad(data: Tensor, shape: Tensor, *, axes: list[int] | None = None) -> Tensor:
    """Crop or pad with zeros to the given sizes, evenly on both sides. The odd element goes to or from the end."""
    chosen = range(data.rank) if axes is None else ir.axes_of(axes, data.rank)
    sizes = ir.as_dims(shape)
    ir.require(len(sizes) == len(chosen), "expected {} sizes, one for each axis, got {}", len(chosen), len(sizes))
    growth = _on_every_axis([n - data.shape[axis] for axis, n in zip(chosen, sizes, strict=True)], chosen, data.rank)
    before = [dims.maximum(amount, 0) // 2 - dims.maximum(-amount, 0) // 2 for amount in growth]
    return ir.pad(data, before, [amount - low for amount, low in zip(growth, before, strict=True)])


@operator("Trilu", widen=False)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    """The upper or lower triangle of each matrix, from the k-th diagonal, with zeros elsewhere."""
    ir.require(x.rank >= 2, "expected a rank of at least 2, got {}", x.rank)
    rows, columns = ir.coordinates(x.shape[-2:])
    diagonal, edge = columns - rows, 0 if k is None else as_dim(k)
    return ir.where(diagonal >= edge if upper else diagonal <= edge, x, 0)
