"""Reductions, contractions and composites: the primitives that anchor a kernel."""

from collections.abc import Callable, Sequence

from onnxjit.errors import InvalidArgument
from onnxjit.ir import dims, dtypes, movement
from onnxjit.ir.build import make, placeholder
from onnxjit.ir.dims import Dim, Shape
from onnxjit.ir.dtypes import DType
from onnxjit.ir.graph import Graph, Tensor, Trace, current_trace
from onnxjit.ir.values import require, static_dim


def _arithmetic_type(*operands: Tensor, kinds: str = "iuf") -> DType:
    dtype = operands[0].dtype
    if any(operand.dtype != dtype for operand in operands):
        raise InvalidArgument(f"the operands must have one type, got {', '.join(map(str, operands))}")
    if dtypes.is_storage(dtype) or dtype.kind not in kinds:
        raise InvalidArgument(f"not defined for {dtype.name}")
    return dtype


def reduce(combiner: str, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    """Combine along `axes` with add, mul, max or min."""
    dtype = _arithmetic_type(x, kinds="iuf" if combiner in ("add", "mul") else "biuf")
    axes = movement.axes_of(axes, x.rank)
    if reduced := tuple(sorted(axis for axis in axes if x.shape[axis] != 1)):
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        x = make("reduce", [x], shape, dtype, combiner=combiner, axes=reduced)
    return x if keepdims else movement.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


def mean(x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    count = dims.product(x.shape[axis] for axis in movement.axes_of(axes, x.rank))
    return reduce("add", x, axes, keepdims) / count


def _on_last_axis(primitive: str, x: Tensor, axis: int, count: Dim | None, dtype: DType, **attrs: object) -> Tensor:
    rows = movement.move_axis(x, axis, -1)
    shape = rows.shape if count is None else (*rows.shape[:-1], count)
    return movement.move_axis(make(primitive, [rows], shape, dtype, **attrs), -1, axis)


def scan(combiner: str, x: Tensor, axis: int) -> Tensor:
    """Running totals, each including its own element."""
    return make("scan", [x], x.shape, _arithmetic_type(x), combiner=combiner, axis=movement.axis_of(axis, x.rank))


def argsort(x: Tensor, axis: int, count: Dim, descending: bool = False) -> Tensor:
    """The positions of the first `count` elements in sorted order. Ties keep their order and NaN is largest."""
    _arithmetic_type(x)
    extent = x.shape[movement.axis_of(axis, x.rank)]
    require(dims.at_most(0, count) * dims.at_most(count, extent), "cannot take {} of {} elements", count, extent)
    return _on_last_axis("argsort", x, axis, count, dtypes.I64, descending=descending)


def softmax(x: Tensor, axis: int) -> Tensor:
    return _on_last_axis("softmax", x, axis, None, _arithmetic_type(x, kinds="f"))


def _split_last_axis(x: Tensor) -> Tensor:
    """Undo a merge of some channels with their pixels, as in GroupNorm's [N, G, -1], which would fix the layout."""
    source = x.inputs[0] if x.primitive == "reshape" else x
    for axis in range(1, source.rank):
        tail = dims.product(source.shape[axis:])
        if tail not in (0, 1) and x.shape[-1] // tail * tail == x.shape[-1]:
            shape = (*x.shape[:-1], x.shape[-1] // tail, tail)
            return x if tail == x.shape[-1] else make("reshape", [source], shape, x.dtype)
    return x


def normalize(x: Tensor, axes: Sequence[int], epsilon: float, centre: bool = True) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) over `axes`; without `centre` the mean counts as 0."""
    dtype, axes = _arithmetic_type(x, kinds="f"), tuple(sorted(movement.axes_of(axes, x.rank)))
    split = _split_last_axis(x) if axes == (x.rank - 1,) else x
    axes = (*axes, *range(x.rank, split.rank))
    unit = make("normalize", [split], split.shape, dtype, axes=axes, epsilon=float(epsilon), centre=centre)
    return make("reshape", [unit], x.shape, dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul. In the primitive, `b` is one matrix for all of `a`'s rows or has `a`'s batch axes."""
    dtype = _arithmetic_type(a, b)
    require(a.rank > 0 and b.rank > 0, "cannot multiply scalars as matrices")
    if b.rank == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.rank == 1:
        return matmul(a[None], b)[..., 0, :]
    message = f"cannot multiply {movement.template(a.shape)} by {movement.template(b.shape)}: the inner sizes differ"
    require(dims.equal(a.shape[-1], b.shape[-2]), message, *a.shape, *b.shape)
    depth = b.shape[-2] if isinstance(b.shape[-2], int) else a.shape[-1]
    batch = movement.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = movement.broadcast_to(movement.narrow(a, -1, 0, depth), (*batch, a.shape[-2], depth))
    b = movement.narrow(b, -2, 0, depth)
    if all(extent == 1 for extent in b.shape[:-2]):
        b = movement.reshape(b, b.shape[-2:])
    else:
        b = movement.broadcast_to(b, (*batch, *b.shape[-2:]))
    return make("matmul", [a, b], (*a.shape[:-1], b.shape[-1]), dtype)


def _slide(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
) -> tuple[Shape, dict[str, Shape]]:
    """The positions that a window takes on a channels-last tensor, and the attributes that say so."""
    given = {"strides": strides, "dilations": dilations, "before": before, "after": after}
    for name, values in (given | {"kernel": kernel}).items():
        name = "pads" if name in ("before", "after") else name
        if len(values) != x.rank - 2:
            raise InvalidArgument(f"{name} must cover {x.rank - 2} spatial axes, got {list(values)}")
        for value in values:
            least = int(name != "pads")
            require(dims.at_most(least, value), f"{name} must be at least {least}, got {{}}", value)
    positions = []
    for extent, taps, step, gap, low, high in zip(x.shape[1:-1], kernel, *given.values(), strict=True):
        span, padded = (taps - 1) * gap + 1, extent + low + high
        require(dims.at_most(span, padded), "a window of {} does not fit a padded axis of size {}", span, padded)
        positions.append((padded - span) // step + 1)
    return tuple(positions), {name: tuple(values) for name, values in given.items()}


def conv(
    x: Tensor,
    w: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int = 1,
) -> Tensor:
    """x is [batch, *spatial, channels] and w is [*kernel, channels / groups, filters]."""
    dtype = _arithmetic_type(x, w)
    require(x.rank == w.rank and x.rank > 2, "input and filter need one rank above 2, got {} and {}", x.rank, w.rank)
    *kernel, depth, filters = map(static_dim, w.shape)
    require(groups > 0 and filters % groups == 0, "{} filters cannot form {} groups", filters, groups)
    channels = depth * groups
    require(dims.equal(x.shape[-1], channels), "the filter expects {} input channels, got {}", channels, x.shape[-1])
    positions, attrs = _slide(x, kernel, strides, dilations, before, after)
    x = movement.narrow(x, -1, 0, channels)
    return make("conv", [x, w], (x.shape[0], *positions, filters), dtype, groups=groups, **attrs)


def window(
    combiner: str,
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
) -> Tensor:
    """Pooling of [batch, *spatial, channels]. The padding holds the combiner's identity."""
    require(x.rank > 2, "pooling needs a rank above 2, got {}", x.rank)
    positions, attrs = _slide(x, kernel, strides, dilations, before, after)
    shape = (x.shape[0], *positions, x.shape[-1])
    return make("window", [x], shape, _arithmetic_type(x), combiner=combiner, kernel=tuple(kernel), **attrs)


def unfold(x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Tensor:
    """The windows of [batch, *spatial, channels], as a view [batch, *positions, *kernel, channels]."""
    positions, _ = _slide(x, kernel, strides, dilations, [0] * len(kernel), [0] * len(kernel))
    shape = (x.shape[0], *positions, *kernel, x.shape[-1])
    return make("unfold", [x], shape, x.dtype, kernel=tuple(kernel), strides=tuple(strides), dilations=tuple(dilations))


def cell(function: Callable[..., Sequence[Tensor]], types: Sequence[DType]) -> Graph:
    """An elementwise function of scalars, for a composite to apply inside its kernel."""
    with Trace(origin=current_trace().origin) as trace:
        inputs = [placeholder(None, (), dtype) for dtype in types]
        return trace.graph(inputs, function(*inputs))


Step = Callable[[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]


def recurrent(
    x: Tensor,
    lengths: Tensor,
    initial: Tensor,
    parameters: Tensor,
    phases: Sequence[tuple[int, Tensor, Step]],
    backward: Sequence[bool],
) -> tuple[Tensor, Tensor]:
    """Run a recurrent cell: (state 0 at every step, zero past a row's length; the final states).

    x is [steps, directions, batch, gates, hidden], lengths [batch], initial [states, directions, batch, hidden]
    and parameters [directions, count, hidden]. Each step runs every phase (source, weights, step) in turn:
    state `source` is multiplied by weights [directions, hidden, products * hidden], and the elementwise
    `step(gates, products, states, parameters)` gives the new states.
    """
    dtype = _arithmetic_type(x, initial, parameters, *(weights for _, weights, _ in phases), kinds="f")
    steps, directions, batch, gates, hidden = x.shape
    states = static_dim(initial.shape[0])

    def traced(weights: Tensor, step: Step) -> Graph:
        a = static_dim(gates)
        b = a + static_dim(weights.shape[-1]) // static_dim(hidden)
        c = b + states
        return cell(lambda *v: step(v[:a], v[a:b], v[b:c], v[c:]), [dtype] * (c + static_dim(parameters.shape[1])))

    both = make(
        "recurrent",
        [x, lengths, initial, parameters, *(weights for _, weights, _ in phases)],
        (steps + states, directions, batch, hidden),
        dtype,
        phases=tuple((source, traced(weights, step)) for source, weights, step in phases),
        backward=tuple(backward),
    )
    return movement.narrow(both, 0, 0, steps), movement.narrow(both, 0, steps, states)
