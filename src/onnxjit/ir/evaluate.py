"""The NumPy meaning of every primitive. It folds constants and is the oracle in tests."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onnxjit.errors import InvalidArgument
from onnxjit.ir import budget, dims, dtypes, primitives
from onnxjit.ir.dims import Symbol
from onnxjit.ir.graph import Graph, Guard, Tensor

# A meaning takes the result's node, with integers for its dimensions, and then the operands.
Meaning = Callable[..., Any]
MEANINGS: dict[str, Meaning] = {}


class FailedAssumption(Exception):
    """The feed needs a graph that was traced without optimism."""


def meaning(primitive: str) -> Callable[[Meaning], Meaning]:
    return lambda function: MEANINGS.setdefault(primitive, function)


def _ignoring_node(function: Callable[..., Any]) -> Meaning:
    return lambda _, *operands: function(*operands)


MEANINGS |= {name: _ignoring_node(function) for name, function in primitives.FUNCTIONS.items()}
MEANINGS |= {
    "constant": lambda node: node.attrs["value"],
    "dims": lambda node: np.array(node.attrs["elements"]).reshape(node.shape),
    "iota": lambda node: np.arange(node.shape[0]),
    "cast": lambda node, x: primitives.convert(x, node.dtype),
    "bitcast": lambda node, x: x.view(node.dtype),
    "reshape": lambda node, x: x.reshape(node.shape),
    "transpose": lambda node, x: x.transpose(node.attrs["order"]),
    "broadcast": lambda node, x: np.broadcast_to(x, node.shape),
    "concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "stored": lambda node, x: x,
    "matmul": lambda node, a, b: a @ b,
    "scan": lambda node, x: primitives.COMBINERS[node.attrs["combiner"]].accumulate(x, node.attrs["axis"], x.dtype),
    "argsort": lambda node, x: _argsort(x, node.attrs["descending"])[..., : node.shape[-1]],
    "seed": lambda node: np.random.default_rng().integers(2**62),
    "result": lambda node, results: results[node.attrs["index"]].reshape(node.shape),  # a scan may be empty
    "extent": lambda node, results: results[node.attrs["index"]].shape[node.attrs["axis"]],
}


def _argsort(x: np.ndarray, descending: bool) -> np.ndarray:
    if descending:
        return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    return np.argsort(x, kind="stable")


@meaning("slice")
def _slice(node: Tensor, x: np.ndarray) -> np.ndarray:
    ranges = zip(node.attrs["starts"], node.attrs["steps"], strict=True)
    moved = np.asarray(x[tuple(slice(start, None, step) for start, step in ranges)])
    return moved[tuple(map(slice, node.shape))]


@meaning("pad")
def _pad(node: Tensor, x: np.ndarray, value: np.ndarray) -> np.ndarray:
    padded = np.full(node.shape, value, x.dtype)  # type: ignore[type-var]
    padded[tuple(slice(low, low + n) for low, n in zip(node.attrs["before"], x.shape, strict=True))] = x
    return padded


def _windows(node: Tensor, x: np.ndarray, kernel: Sequence[int], fill: Any = 0) -> np.ndarray:
    """[batch, *positions, *taps, channels]."""
    attrs, rank = node.attrs, len(kernel)
    if "before" in attrs:
        x = np.pad(x, [(0, 0), *zip(attrs["before"], attrs["after"], strict=True), (0, 0)], constant_values=fill)
    grid = np.indices([*map(dims.estimate, node.shape[1 : 1 + rank]), *kernel], sparse=True)
    at = [grid[i] * attrs["strides"][i] + grid[rank + i] * attrs["dilations"][i] for i in range(rank)]
    return x[(slice(None), *at)]


@meaning("unfold")
def _unfold(node: Tensor, x: np.ndarray) -> np.ndarray:
    return _windows(node, x, node.attrs["kernel"])


@meaning("window")
def _window(node: Tensor, x: np.ndarray) -> np.ndarray:
    kernel, combiner = node.attrs["kernel"], node.attrs["combiner"]
    windows = _windows(node, x, kernel, dtypes.identity(combiner, x.dtype))
    return primitives.COMBINERS[combiner].reduce(windows, tuple(range(-1 - len(kernel), -1)))


@meaning("conv")
def _conv(node: Tensor, x: np.ndarray, w: np.ndarray) -> np.ndarray:
    inputs = np.split(_windows(node, x, w.shape[:-2]), node.attrs["groups"], -1)
    filters = np.split(w, node.attrs["groups"], -1)
    return np.concatenate([np.tensordot(a, b, w.ndim - 1) for a, b in zip(inputs, filters, strict=True)], -1)


@meaning("reduce")
def _reduce(node: Tensor, x: np.ndarray) -> np.ndarray:
    combiner = node.attrs["combiner"]
    wide = dtypes.F64 if x.dtype.kind == "f" else x.dtype
    start = dtypes.identity(combiner, x.dtype)
    return primitives.COMBINERS[combiner].reduce(x, node.attrs["axes"], wide, keepdims=True, initial=start)


def index_message(origin: str) -> str:
    return escape(origin) + ": index {} is out of range for an axis of size {}"


def escape(text: str) -> str:
    """`text` as a literal part of a guard's message."""
    return text.replace("{", "{{").replace("}", "}}")


def _checked(node: Tensor, shape: Sequence[int], indices: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    for extent, index in zip(shape, indices, strict=True):
        if (bad := index[(index < -extent) | (index >= extent)]).size:
            raise InvalidArgument(index_message(node.origin).format(bad.flat[0], extent))
    return tuple(indices)


@meaning("gather")
def _gather(node: Tensor, data: np.ndarray, *indices: np.ndarray) -> Any:
    return data[_checked(node, data.shape, indices)]


@meaning("scatter")
def _scatter(node: Tensor, data: np.ndarray, updates: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    result, at = data.copy(), _checked(node, data.shape, indices)
    if node.attrs["combiner"] is None:
        result[at] = updates
    else:
        primitives.COMBINERS[node.attrs["combiner"]].at(result, at, updates)
    return result


@meaning("normalize")
def _normalize(node: Tensor, x: np.ndarray) -> np.ndarray:
    axes = node.attrs["axes"]
    if not x.size:
        return x
    centred = x - x.mean(axes, np.float64, keepdims=True) if node.attrs["centre"] else x.astype(np.float64)
    return centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + node.attrs["epsilon"])


@meaning("softmax")
def _softmax(_: Tensor, x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


@meaning("attention")
def _attention(node: Tensor, q: np.ndarray, k: np.ndarray, v: np.ndarray, *extras: np.ndarray) -> np.ndarray:
    (scores,) = map_cell(node.attrs["score"], [q @ k, *extras])
    weights = _softmax(node, scores)
    return (np.nan_to_num(weights) if node.attrs["zeroes_nan"] else weights) @ v


@meaning("recurrent")
def _recurrent(node: Tensor, x: np.ndarray, lengths: np.ndarray, initial: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    phases, (steps, _, batch, _, hidden) = node.attrs["phases"], x.shape
    result = np.zeros(node.shape, x.dtype)  # type: ignore[type-var]
    for direction, backward in enumerate(node.attrs["backward"]):
        for row in range(batch):
            states, length = list(initial[:, direction, row]), int(np.clip(lengths[row], 0, steps))
            for step in range(length)[:: -1 if backward else 1]:
                for (source, cell), weights in zip(phases, rest[1:], strict=True):
                    products = (states[source] @ weights[direction]).reshape(-1, hidden)
                    states = map_cell(cell, [*x[step, direction, row], *products, *states, *rest[0][direction]])
                result[step, direction, row] = states[0]
            result[steps:, direction, row] = states
    return result


@meaning("forest")
def _forest(node: Tensor, start: np.ndarray, keys: np.ndarray, *tables: np.ndarray) -> np.ndarray:
    (nodes, roots, values, offsets), bits = tables, node.attrs["column_bits"]
    rows, keys = np.arange(len(keys))[:, None], np.pad(keys, [(0, 0), (1, 0)])
    result, trees = np.full(node.shape, start), len(roots)  # type: ignore[type-var]
    for part, totals in enumerate(result):
        at = roots[None, trees * part // len(result) : trees * (part + 1) // len(result)]
        for _ in range(node.attrs["depth"]):
            threshold, link, *mask = np.moveaxis(nodes[at], -1, 0)
            key = keys[rows, link % 2**bits]
            at = at + (link.view(f"i{link.itemsize}") >> bits) + ((key & mask[0] if mask else key) > threshold)
        leaves = nodes[at, 0]
        targets = offsets[leaves][..., None] + np.arange(values.shape[1])
        primitives.COMBINERS[node.attrs["combiner"]].at(totals, (rows[..., None], targets), values[leaves])
    return result


@meaning("if")
def _if(node: Tensor, condition: np.ndarray, *captured: np.ndarray) -> list[np.ndarray]:
    return evaluate(
        node.attrs["graphs"][0 if condition else 1], captured, dict(node.attrs["sizes"]), node.attrs["account"]
    )


@meaning("loop")
def _loop(node: Tensor, count: np.ndarray, going: np.ndarray, *operands: np.ndarray) -> list[np.ndarray]:
    (body,), carried = node.attrs["graphs"], node.attrs["carried"]
    states, captured = list(operands[:carried]), operands[carried:]
    history: list[list[np.ndarray]] = []
    while going and len(history) < count:
        feed = [np.array(len(history)), *states, *captured]
        going, *results = evaluate(body, feed, dict(node.attrs["sizes"]), node.attrs["account"])
        states = results[:carried]
        history.append(results[carried:])
        if [x.shape for x in history[0]] != [x.shape for x in history[-1]]:
            raise InvalidArgument(f"{node.origin}: a scan output's shape changed between iterations")
    stacks = [np.stack(steps) for steps in zip(*history, strict=True)]
    sizes = dict.fromkeys(dims.symbols(*(n for x in body.outputs for n in x.shape)), 0) | node.attrs["sizes"]
    for state, array in zip(body.inputs[1:], states, strict=False):
        sizes |= {dim: n for dim, n in zip(state.shape, array.shape, strict=True) if isinstance(dim, Symbol)}
    empty = [np.zeros((0, *_resolved(x.shape, sizes)), x.dtype) for x in body.outputs[1 + carried :]]
    return [*states, *(stacks if history else empty)]


def map_cell(cell: Graph, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Apply a graph of elementwise primitives on scalars to whole arrays."""
    values = dict(zip(cell.inputs, operands, strict=True))
    for node in cell.nodes():
        if node not in values:
            values[node] = compute(node, [values[operand] for operand in node.inputs])
    return [np.broadcast_to(values[output], operands[0].shape) for output in cell.outputs]


def compute(node: Tensor, operands: Sequence[Any]) -> Any:
    with np.errstate(all="ignore"):
        result = MEANINGS[node.primitive](node, *operands)
        return result if isinstance(result, list) else np.asarray(result).astype(node.dtype, copy=False)


def _resolved(value: Any, sizes: Mapping[Symbol, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_resolved(item, sizes) for item in value)
    return dims.substitute(value, sizes) if isinstance(value, dims.Expr) else value


def _check(guards: list[Guard], sizes: Mapping[Symbol, int]) -> list[Guard]:
    """Check the guards whose symbols are known, and return the others."""
    waiting = []
    for guard in guards:
        if not dims.symbols(guard.condition, *guard.values) <= sizes.keys():
            waiting.append(guard)
        elif not _resolved(guard.condition, sizes):
            message = guard.message.format(*_resolved(guard.values, sizes))
            raise FailedAssumption(message) if guard.is_assumption else InvalidArgument(message)
    return waiting


def evaluate(
    graph: Graph,
    feed: Sequence[np.ndarray],
    sizes: dict[Symbol, int] | None = None,
    account: budget.Account | None = None,
) -> list[np.ndarray]:
    """The graph's outputs. `sizes` gives the symbols of an enclosing graph. `account` pays for each node."""
    values, sizes = dict(zip(graph.inputs, feed, strict=True)), {} if sizes is None else sizes
    for tensor, array in values.items():
        for dim, extent in zip(tensor.shape, array.shape, strict=True):
            if isinstance(dim, Symbol) and sizes.setdefault(dim, extent) != extent:
                raise FailedAssumption(f"{dim} is both {sizes[dim]} and {extent}")
    waiting = _check(list(graph.guards), sizes)
    bound_by = graph.bound_by()
    for node in graph.nodes():
        if account:
            account.spend(budget.PER_NODE)
        if node not in values:
            attrs = {name: _resolved(value, sizes) for name, value in node.attrs.items()}
            attrs["sizes"], attrs["account"] = sizes, account
            resolved = Tensor(node.primitive, node.inputs, _resolved(node.shape, sizes), node.dtype, attrs, node.origin)
            operands = [values[operand] for operand in node.inputs]
            if account and node.primitive != "constant":
                account.spend(budget.cost(resolved, [x.shape for x in operands if not isinstance(x, list)]))
            values[node] = compute(resolved, operands)
        for symbol in bound_by.get(node, ()):
            sizes[symbol] = int(np.clip(values[node], *symbol.bounds))
            waiting = _check(waiting, sizes)
    return [values[output] for output in graph.outputs]
