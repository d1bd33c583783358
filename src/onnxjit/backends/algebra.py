"""Products that have a cheaper form. These change how rounding errors and NaN spread, so they are optional."""

import math

import numpy as np

from onnxjit import ir
from onnxjit.backends.operands import weight_value, with_views_inside
from onnxjit.ir import Graph, Tensor, dims, dtypes, primitives
from onnxjit.ir.build import folded, remake, rewrite
from onnxjit.ir.graph import ancestors
from onnxjit.ir.scalar import Buffer, Load, index_symbols
from onnxjit.ir.transposed import conv_transposed
from onnxjit.passes.elements import Elements

_ARITHMETIC = primitives.ELEMENTWISE | primitives.MOVEMENT | {"iota", "dims", "constant"}


def _unbroadcast(x: Tensor) -> Tensor:
    return x.inputs[0] if x.primitive == "broadcast" else x


def _counts_along_last_axis(x: Tensor) -> bool:
    source = _unbroadcast(x)
    if source.size != x.shape[-1] or source.shape[-1] != x.shape[-1]:
        return False
    values = ir.known_value(source)
    return values is not None and np.array_equal(values.ravel(), np.arange(values.size))


def rows_picked(a: Tensor, b: Tensor) -> Tensor | None:
    """A one-hot matrix times `b`, as a gather of its rows."""
    a = with_views_inside(a)
    if b.rank != 2 or b.shape[0] == 0 or a.primitive not in ("cast", "select"):
        return None
    is_hot = with_views_inside(a.inputs[0])
    if is_hot.primitive != "eq" or [ir.uniform(x) for x in a.inputs[1:]] not in ([], [1, 0]):
        return None
    for chosen, numbers in (is_hot.inputs, is_hot.inputs[::-1]):
        source = _unbroadcast(chosen)
        if chosen.dtype in (dtypes.I32, dtypes.I64) and source.shape[-1] == 1 and _counts_along_last_axis(numbers):
            index = ir.broadcast_to(source, (*a.shape[:-1], 1))
            row = ir.clamp(index, 0, b.shape[0] - 1)
            return ir.where(ir.equal(index, row), ir.take(b, row[..., 0], 0), 0)
    return None


def _enlargement(x: Tensor) -> tuple[Tensor, list[int]] | None:
    """(image, factors), if the channels-last `x` repeats each pixel of an image."""
    if x.primitive == "cast" and (found := _enlargement(x.inputs[0])) is not None:
        return remake(x, found[:1], found[0].shape), found[1]
    if x.primitive != "gather" or (image := x.inputs[0]).rank != x.rank:
        return None
    factors = [n // m for n, m in zip(x.shape, image.shape, strict=True)]
    whole = [f for f, n, m in zip(factors, x.shape, image.shape, strict=True) if isinstance(f, int) and f * m == n]
    if len(whole) < x.rank or whole[0] != 1 or whole[-1] != 1 or min(whole) < 1 or max(whole) == 1:
        return None
    if any(node.primitive not in _ARITHMETIC for node in ancestors(x.inputs[1:])):
        return None
    index = [0 if axis.extent == 1 else axis for axis in index_symbols(x.shape)]

    def buffer_of(node: Tensor) -> Buffer | None:
        return Buffer(node.dtype, node.shape) if node is image or node.primitive == "constant" else None

    element = Elements(buffer_of, x, anchor=None, homes={}).at(x, tuple(index))
    expected = dims.flatten([i // factor for i, factor in zip(index, whole, strict=True)], image.shape)
    return (image, whole[1:-1]) if isinstance(element, Load) and element.position == expected else None


def by_phase(conv: Tensor, x: Tensor, w: Tensor) -> Tensor | None:
    """A convolution of an enlarged image, as a transposed convolution of the image itself, which has fewer taps."""
    attrs, kernel = conv.attrs, w.shape[:-2]
    if attrs["groups"] > 1 or {*attrs["strides"], *attrs["dilations"]} != {1} or (value := weight_value(w)) is None:
        return None
    spare = [taps - 1 - pad for side in ("before", "after") for taps, pad in zip(kernel, attrs[side], strict=True)]
    if not all(map(dims.nonnegative, spare)) or set(kernel) == {1} or (found := _enlargement(x)) is None:
        return None
    image, factors = found
    # An operator that computes in a narrow type keeps its weights in it, as tensor cores need them.
    own = x.inputs[0].dtype if x.primitive == "cast" and x.origin == conv.origin else w.dtype
    held = own if own in (dtypes.F16, dtypes.BF16) else w.dtype
    value = value[(slice(None, None, -1),) * len(kernel)].astype(w.dtype)
    for axis, factor in enumerate(factors):
        unit = np.arange(w.rank) == axis
        first, *others = (np.pad(value, np.outer(unit, [k, factor - 1 - k])) for k in range(factor))
        value = sum(others, first)
    with np.errstate(over="ignore"):
        value = value.astype(held)
    if not np.isfinite(value).all():
        return None
    filters = ir.transpose(ir.cast(folded(value), w.dtype), [w.rank - 2, w.rank - 1, *range(len(kernel))])
    return conv_transposed(image, filters, factors, attrs["dilations"], spare[: len(kernel)], conv.shape[1:-1], 1)


def without_idle_taps(conv: Tensor, x: Tensor, w: Tensor) -> Tensor | None:
    """A convolution of a small image, less the outer taps that meet only padding."""
    attrs, kept, before, after = conv.attrs, list[slice](), list[int](), list[int]()
    if not dims.is_static(*x.shape[1:-1], *attrs["before"], *attrs["after"]) or 0 in x.shape or 0 in conv.shape:
        return None
    for axis, (stride, gap) in enumerate(zip(attrs["strides"], attrs["dilations"], strict=True)):
        extent, positions, taps = map(ir.static_dim, (x.shape[1 + axis], conv.shape[1 + axis], w.shape[axis]))
        ahead, behind = attrs["before"][axis], attrs["after"][axis]
        first = min(max(ahead - (positions - 1) * stride, 0) // gap, taps - 1)
        unused = min(max(taps - 1 - (extent - 1 + ahead) // gap, 0), behind // gap, taps - 1 - first)
        kept.append(slice(first, taps - unused))
        before.append(ahead - first * gap)
        after.append(behind - unused * gap)
    if (*before, *after) == (*attrs["before"], *attrs["after"]):
        return None
    return ir.conv(x, w[*kept], attrs["strides"], attrs["dilations"], before, after, attrs["groups"])


def pool_first(graph: Graph) -> Graph:
    """Sums over windows of a pointwise convolution, as that convolution of the sums, where those are fewer."""
    users = graph.users()

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor | None:
        conv = operands[0]
        if (node.primitive, node.attrs.get("combiner"), conv.primitive) != ("window", "add", "conv"):
            return None
        (x, w), attrs = conv.inputs, conv.attrs
        is_pointwise = {*w.shape[:-2], *attrs["strides"]} == {1} and {*attrs["before"], *attrs["after"]} == {0}
        is_smaller = 2 * dims.estimate(node.size) <= dims.estimate(conv.size)
        if (
            len(operands) > 1
            or len(users[node.inputs[0]]) > 1
            or not (is_pointwise and is_smaller and dtypes.is_float(x.dtype))
        ):
            return None
        # The weights may be what kept the sums finite. A power of two does that, and rounds nothing.
        room = 2.0 ** (math.prod(node.attrs["kernel"]) - 1).bit_length()
        sums = remake(node, [x * (1 / room)], (*node.shape[:-1], x.shape[-1]))
        return remake(conv, [sums, w], node.shape) * room

    return rewrite(graph, rule)


def cheaper(node: Tensor, operands: list[Tensor]) -> Tensor | None:
    """A rule for `rewrite`."""
    if node.primitive == "matmul":
        return rows_picked(*operands)
    if node.primitive != "conv":
        return None
    phased = by_phase(node, *operands)
    return without_idle_taps(node, *operands) if phased is None else phased
