"""Choosing a kernel for each anchor, and arranging its operands as that kernel wants them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxjit import ir
from onnxjit.backends.cpu import integers
from onnxjit.backends.cpu.kernels import winograd
from onnxjit.backends.cpu.kernels.tile import Tiling
from onnxjit.backends.cpu.targets import Target
from onnxjit.ir import Graph, Tensor, dims, dtypes, primitives
from onnxjit.ir.build import make, remake, rewrite
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Load

PARALLEL_REDUCTION = 16384  # elements: a reduction of more is split, if it has too few results to share out


def _stored(x: Tensor) -> Tensor:
    return make("stored", [x], x.shape, x.dtype)


def _reshaped(x: Tensor, *shape: ir.Dim) -> Tensor:
    return make("reshape", [x], shape, x.dtype)


def _packed(b: Tensor, panel: int, depth: int = 0) -> Tensor:
    """`b`, [..., rows, columns], with each large constant behind it laid out as [..., panels, rows, panel]."""
    if b.primitive == "constant":
        *outer, rows, columns = b.shape
        blocks = ir.pad(b, [0] * b.rank, [*[0] * (b.rank - 1), -columns % panel])
        blocks = ir.move_axis(_reshaped(blocks, *outer, rows, dims.ceil_div(columns, panel), panel), -2, -3)
        return make("blocked", [blocks], b.shape, b.dtype)
    if b.primitive in primitives.ELEMENTWISE and depth < 8:  # such as dequantising, which stays a prologue
        return remake(b, [_packed(operand, panel, depth + 1) for operand in b.inputs])
    return b


@dataclass(frozen=True)
class Selector:
    target: Target
    exact: bool  # whether to forgo the rewrites that change how rounding errors and NaN spread

    def select(self, graph: Graph) -> Graph:
        rules: dict[str, Callable[..., Tensor | None]] = {
            "matmul": self._matmul,
            "conv": self._conv,
            "window": self._pool,
            "reduce": self._reduce,
            "normalize": self._normalize,
            "recurrent": self._recurrent,
        }
        return rewrite(
            graph, lambda node, operands: rules[node.primitive](node, *operands) if node.primitive in rules else None
        )

    def can_chain(self, producer: Kernel, consumer: Kernel) -> bool:
        """A product can fill the patches of a window kernel, if its rows need no packing."""
        if (producer.kind, consumer.kind) != ("contract", "window"):
            return False
        a, b = producer.operands
        is_one_matrix = b.shape[:-2] == (1,)
        return is_one_matrix and isinstance(a.value, Load) and producer.attrs["tiling"] == consumer.attrs["tiling"]

    def _contract(self, node: Tensor, a: Tensor, b: Tensor, depth_rank: int) -> Tensor:
        if b.shape[-2] == 0:
            return ir.full(node.shape, 0, node.dtype)
        tiling = Tiling.best(self.target, node.dtype, b.shape[-1])
        if a.dtype != b.dtype:
            b = integers.paired(b)
        return make(
            "contract", [a, _packed(b, tiling.panel)], node.shape, node.dtype, depth_rank=depth_rank, tiling=tiling
        )

    def _matmul(self, node: Tensor, a: Tensor, b: Tensor) -> Tensor:
        a, b = integers.narrowed(a, b)
        a, b = _reshaped(a, *a.shape[:-1], 1, a.shape[-1]), _reshaped(b, *b.shape[:-2], 1, *b.shape[-2:])
        return self._contract(node, a, b, 1)

    def _conv(self, node: Tensor, x: Tensor, w: Tensor) -> Tensor:
        attrs, rank, groups = node.attrs, x.rank - 2, node.attrs["groups"]
        *kernel, depth, filters = map(ir.static_dim, w.shape)
        if depth == 1 and groups > 1:
            repeated = ir.broadcast_to(x[..., None], (*x.shape, filters // groups))
            operands = [_reshaped(repeated, *x.shape[:-1], filters), _reshaped(w, math.prod(kernel), filters)]
            return self._window(node, operands, kernel=tuple(kernel), combiner="add")
        width = self.target.vector_bytes // node.dtype.itemsize
        if groups == 1 and node.dtype == dtypes.F32 and set(attrs["strides"]) == {1} and depth and not self.exact:
            method = winograd.choose(node.shape, kernel, attrs["dilations"], depth, width)
            if method is not None:
                tiling = Tiling.best(self.target, node.dtype, filters)
                x = _stored(ir.pad(x, [0] * x.rank, [*[0] * (x.rank - 1), -depth % width]))
                w = _packed(_reshaped(ir.move_axis(w, -2, 0), depth * method.taps, filters), tiling.panel)
                return make("winograd", [x, w], node.shape, node.dtype, **attrs, tiling=tiling, method=method)
        if groups == 1 or depth % 2 == 0:
            x, w = integers.narrowed(x, w)
            depth = ir.static_dim(w.shape[-2])
        x = ir.pad(x, [0, *attrs["before"], 0], [0, *attrs["after"], 0])
        if math.prod(kernel) > 1 or any(stride > 1 for stride in attrs["strides"]):
            x = ir.unfold(_stored(x), kernel, attrs["strides"], attrs["dilations"])
        a = ir.move_axis(_reshaped(x, *node.shape[:-1], *kernel, groups, depth), -2, 1 + rank)
        b = ir.move_axis(_reshaped(w, math.prod(kernel) * depth, groups, filters // groups), 1, 0)
        return self._contract(node, a, b, rank + 1)

    def _window(self, node: Tensor, operands: Sequence[Tensor], **attrs: object) -> Tensor:
        tiling = Tiling.best(self.target, node.dtype, node.shape[-1])
        return make("window", operands, node.shape, node.dtype, **node.attrs | attrs, tiling=tiling)

    def _pool(self, node: Tensor, x: Tensor) -> Tensor:
        return self._window(node, [x])

    def _recurrent(self, node: Tensor, *operands: Tensor) -> Tensor:
        tiling = Tiling.best(self.target, node.dtype, operands[4].shape[-1])
        return remake(node, [*operands[:4], *(_packed(w, tiling.panel) for w in operands[4:])], tiling=tiling)

    def _reduce(self, node: Tensor, x: Tensor) -> Tensor:
        return _in_steps(node.attrs["combiner"], x, node.attrs["axes"])

    def _normalize(self, node: Tensor, x: Tensor) -> Tensor | None:
        """A row kernel serves trailing axes. Channels-last data takes statistics for each channel instead."""
        axes = [axis for axis in node.attrs["axes"] if x.shape[axis] != 1]
        kept = max((axis for axis in range(x.rank) if axis not in axes and x.shape[axis] != 1), default=-1)
        outer, inner = [axis for axis in axes if axis < kept], [axis for axis in axes if axis > kept]
        if not outer:
            return None
        per_channel = [1 if axis in outer else extent for axis, extent in enumerate(x.shape)]

        def mean(terms: Tensor) -> Tensor:
            total = ir.reduce("add", _stored(_in_steps("add", terms, outer)), inner)
            return total / dims.product(x.shape[axis] for axis in axes)

        def spread(statistic: Tensor) -> Tensor:
            return _stored(ir.broadcast_to(statistic, per_channel))

        centred, rest = x, ir.constant(0, x.dtype)
        if node.attrs["centre"]:
            # The mean is kept in two parts, since it may be far larger than the spread.
            exact = mean(ir.cast(x, dtypes.F64))
            rounded = ir.cast(exact, x.dtype)
            centred, rest = x - spread(rounded), ir.cast(exact - ir.cast(rounded, dtypes.F64), x.dtype)
        variance = ir.maximum(mean(centred * centred) - rest * rest, 0)
        scale = spread(1 / ir.apply("sqrt", variance + node.attrs["epsilon"]))
        return (centred - spread(rest)) * scale if node.attrs["centre"] else centred * scale


def _in_steps(combiner: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """A reduction whose first step has enough results for threads to share, each reading its own rows."""
    first = axes[0]
    rows, terms = dims.estimate(dims.product(x.shape[:first]), 1), dims.product(x.shape[axis] for axis in axes)
    if rows >= 8 or dims.estimate(x.size) < PARALLEL_REDUCTION or dims.estimate(terms) < 64:
        return ir.reduce(combiner, x, axes)
    extent = x.shape[first]
    parts = next((n for n in (8, 7, 6, 10, 4, 2) if extent % n == 0), None)
    if parts is None and len(axes) > 1:
        return ir.reduce(combiner, ir.reduce(combiner, x, axes[1:]), axes[:1])
    parts = parts or 8
    after = [dims.round_up(extent, parts) - extent if axis == first else 0 for axis in range(x.rank)]
    padded = ir.pad(x, [0] * x.rank, after, dtypes.identity(combiner, x.dtype))
    split = _reshaped(padded, *x.shape[:first], parts, dims.ceil_div(extent, parts), *x.shape[first + 1 :])
    partial = ir.reduce(combiner, split, [axis + 1 for axis in axes], keepdims=True)
    return ir.reduce(combiner, _reshaped(partial, *partial.shape[: first + 1], *partial.shape[first + 2 :]), [first])
