"""Finding composites in the chains of small nodes that exporters write. Every constant is checked."""

from onnxjit import ir
from onnxjit.ir import Graph, Tensor, anchors, dims, primitives
from onnxjit.ir.build import make, rewrite
from onnxjit.ir.graph import ancestors


def _unbroadcast(x: Tensor) -> Tensor:
    return x.inputs[0] if x.primitive == "broadcast" else x


def _is_count(x: Tensor, count: ir.Dim, power: int) -> bool:
    x = _unbroadcast(x)
    if isinstance(count, int):
        return count > 0 and ir.uniform(x) == x.dtype.type(float(count) ** power)
    while x.primitive in ("reshape", "cast"):
        x = x.inputs[0]
    return power == 1 and x.primitive == "dims" and x.attrs["elements"] == (count,)


def _mean_of(x: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
    """What `x` is the mean of, and over which axes."""
    if x.primitive not in ("div", "mul") or x.inputs[0].primitive != "reduce":
        return None
    total, factor = x.inputs
    source, axes = total.inputs[0], total.attrs["axes"]
    count = dims.product(source.shape[axis] for axis in axes)
    is_mean = total.attrs["combiner"] == "add" and _is_count(factor, count, 1 if x.primitive == "div" else -1)
    return (source, axes) if is_mean else None


def _root_divided_by(primitive: str, factor: Tensor) -> Tensor | None:
    """v, if applying `primitive` with `factor` divides by sqrt(v)."""
    factor = _unbroadcast(factor)
    if primitive == "mul" and factor.primitive == "div" and ir.uniform(factor.inputs[0]) == 1:
        primitive, factor = "div", factor.inputs[1]
    if factor.primitive == "pow" and ir.uniform(factor.inputs[1]) == (0.5 if primitive == "div" else -0.5):
        return factor.inputs[0]
    return factor.inputs[0] if (primitive, factor.primitive) == ("div", "sqrt") else None


def _normalization(node: Tensor, operands: list[Tensor]) -> Tensor | None:
    if node.primitive not in ("div", "mul") or node.dtype.kind != "f":
        return None
    centred, variance = operands[0], _root_divided_by(node.primitive, operands[1])
    if variance is None:
        return None
    epsilon = 0.0
    if variance.primitive == "add" and (found := ir.uniform(variance.inputs[1])) is not None:
        variance, epsilon = variance.inputs[0], found
    squares, axes = _mean_of(variance) or (centred, ())
    if not axes or squares.primitive != "mul" or squares.inputs != (centred, centred):
        return None
    if centred.primitive == "sub" and _mean_of(_unbroadcast(centred.inputs[1])) == (centred.inputs[0], axes):
        return ir.normalize(centred.inputs[0], axes, epsilon)
    return ir.normalize(centred, axes, epsilon, centre=False)


def normalizations(graph: Graph) -> Graph:
    return rewrite(graph, _normalization)


def _without_zeroing(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """If `x` is where(isnan(p), 0, p), as PyTorch guards fully masked rows: p, and the nodes of the guard."""
    if x.primitive == "select" and x.inputs[0].primitive == "not" and ir.uniform(x.inputs[1]) == 0:
        is_nan, _, p = x.inputs
        if is_nan.inputs[0].primitive == "eq" and is_nan.inputs[0].inputs == (p, p):
            return p, [is_nan.inputs[0], is_nan, x]
    return x, []


def attention(graph: Graph) -> Graph:
    """softmax(f(q @ k, ...)) @ v for any elementwise f, where nothing else needs the scores."""
    users, new = graph.users(), dict[Tensor, Tensor]()

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor | None:
        new.update(zip(node.inputs, operands, strict=True))
        weights, steps = _without_zeroing(node.inputs[0])
        if node.primitive != "matmul" or weights.primitive != "softmax":
            return None
        if any(not set(users[x]) <= {*steps, node} for x in (weights, *steps)) or node.inputs[1] in steps:
            return None
        reached = ancestors(weights.inputs, lambda x: x.inputs if x.primitive in primitives.ELEMENTWISE else ())
        product = next((x for x in reached if x.primitive == "matmul" and x.dtype == node.dtype), None)
        if product is None or weights is node.inputs[1]:
            return None
        inner = [product]
        inner.extend(x for x in reached if x.primitive in primitives.ELEMENTWISE and set(x.inputs) & set(inner))
        if any(not set(users[x]) <= {*inner, weights} for x in inner):
            return None
        extras = list(dict.fromkeys(operand for x in inner[1:] for operand in x.inputs if operand not in inner))

        def score(*scalars: Tensor) -> list[Tensor]:
            values = dict(zip([product, *extras], scalars, strict=True))
            for x in inner[1:]:
                values[x] = make(x.primitive, [values[operand] for operand in x.inputs], (), x.dtype, **x.attrs)
            return [values[weights.inputs[0]]]

        cell = anchors.cell(score, [x.dtype for x in (product, *extras)])
        q, k, v = new[product.inputs[0]], new[product.inputs[1]], operands[1]
        k, v = (ir.broadcast_to(x, (*q.shape[:-2], *x.shape[-2:])) for x in (k, v))
        return make(
            "attention",
            [q, k, v, *(new[x] for x in extras)],
            node.shape,
            node.dtype,
            score=cell,
            zeroes_nan=bool(steps),
        )

    return rewrite(graph, rule)
