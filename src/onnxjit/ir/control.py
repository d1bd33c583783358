"""Branches and loops.

An `if` or `loop` node holds closed graphs; what they use from outside becomes extra operands. Each of its
values is a `result` node, and each size that only the run can tell is a symbol bound to an `extent` node.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from onnxjit.errors import InvalidArgument
from onnxjit.ir import dims, dtypes, elementwise, evaluate, movement
from onnxjit.ir.build import constant, make, placeholder, remake
from onnxjit.ir.dims import Dim, Symbol
from onnxjit.ir.graph import Graph, Guard, Tensor, Trace, ancestors, current_trace, next_serial
from onnxjit.ir.values import BOUND_LIMIT, known_value, static_value

Branch = Callable[[], Sequence[Tensor]]
Results = Sequence[tuple[Sequence[Dim | None], dtypes.DType]]
Body = Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]]


def entropy() -> Tensor:
    """An int64 scalar that differs between calls, between runs and between the iterations of loops."""
    trace = current_trace()
    value = make("seed", (), (), dtypes.I64)
    for step in (next(trace.draws), *(outer.iteration for outer in trace.lineage() if outer.iteration is not None)):
        value = (value + step) * 0x5851F42D4C957F2D
    return value


def _is_cheap_to_repeat(tensor: Tensor) -> bool:
    while tensor.primitive in ("broadcast", "reshape", "cast"):
        tensor = tensor.inputs[0]
    return tensor.primitive in ("constant", "dims", "iota", "seed")


def _close(graphs: Sequence[Graph], first_serial: int) -> tuple[tuple[Graph, ...], list[Tensor]]:
    """Give `graphs` inputs for the tensors that they use from before `first_serial`, and return those too."""

    def is_outer(tensor: Tensor) -> bool:
        return tensor.serial < first_serial and not _is_cheap_to_repeat(tensor)

    nodes = ancestors([x for graph in graphs for x in graph.results()], lambda x: () if is_outer(x) else x.inputs)
    inner = {node: placeholder(None, node.shape, node.dtype) for node in nodes if is_outer(node)}
    captured, parameters = list(inner), list(inner.values())
    with Trace() as trace:
        for node in nodes:
            if node not in inner:
                trace.origin = node.origin
                inner[node] = remake(node, [inner[x] for x in node.inputs]) if node.inputs else node
    closed = [
        Graph(
            [*graph.inputs, *parameters],
            [inner[output] for output in graph.outputs],
            graph.guards,
            {symbol: inner[source] for symbol, source in graph.binds.items()},
        )
        for graph in graphs
    ]
    return tuple(closed), captured


def _control(
    primitive: str,
    operands: Sequence[Tensor],
    graphs: Sequence[Graph],
    first_serial: int,
    local: set[Symbol],
    results: Results,
    **attrs: Any,
) -> list[Tensor]:
    graphs, captured = _close(graphs, first_serial)
    local = local.union(*(graph.binds for graph in graphs))
    used = {symbol for graph in graphs for node in (*graph.inputs, *graph.nodes()) for symbol in node.symbols()}
    used.update(*(dims.symbols(guard.condition, *guard.values) for graph in graphs for guard in graph.guards))
    free = tuple(sorted(used - local, key=lambda symbol: symbol.serial))
    node = make(primitive, [*operands, *captured], (), dtypes.BOOL, graphs=graphs, free=free, **attrs)
    return results_of(node, results, local)


def results_of(node: Tensor, results: Results, local: set[Symbol]) -> list[Tensor]:
    """The values of a control or host node. A size that is None or uses `local` symbols becomes a new symbol."""
    trace, values = current_trace(), []
    for index, (sizes, dtype) in enumerate(results):
        shape = []
        for axis, size in enumerate(sizes):
            if size is None or dims.symbols(size) & local:
                size = Symbol(f"size{len(trace.binds)}", 0, BOUND_LIMIT)
                trace.binds[size] = make("extent", [node], (), dtypes.I64, index=index, axis=axis)
            shape.append(size)
        values.append(make("result", [node], shape, dtype, index=index))
    return values


def _flag(tensor: Tensor) -> Tensor:
    if tensor.dtype != dtypes.BOOL:
        raise InvalidArgument(f"a condition must be bool, got {tensor}")
    return movement.reshape(tensor, ())


class _Misfit(NamedTuple):
    """A branch whose shapes do not fit, and the assumptions under which they do not."""

    error: InvalidArgument
    assumptions: list[Guard]


def _branch(function: Branch) -> Graph | _Misfit:
    with current_trace().nested() as trace:
        try:
            return trace.graph((), function())
        except InvalidArgument as error:
            outer = [guard for guard in trace.guards.values() if dims.symbols(guard.condition).isdisjoint(trace.binds)]
            return _Misfit(error, [guard for guard in outer if guard.is_assumption])


def _failing_like(graph: Graph, misfit: _Misfit) -> Graph:
    """A branch whose shapes do not fit is an error only when it is taken."""
    local = dict.fromkeys(graph.binds, 0)
    outputs = [movement.full([dims.substitute(n, local) for n in x.shape], 0, x.dtype) for x in graph.outputs]
    guards = [*misfit.assumptions, Guard(0, evaluate.escape(str(misfit.error)))]
    return replace(graph, outputs=outputs, guards=guards, binds={})


def cond(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """The results of `then()` if the one-element `condition` holds, else of `otherwise()`."""
    condition = _flag(condition)
    if (value := known_value(condition)) is not None:
        return list(then() if value else otherwise())
    first_serial = next_serial()
    a, b = _branch(then), _branch(otherwise)
    if isinstance(a, _Misfit):
        if isinstance(b, _Misfit):
            current_trace().guards.update({guard.condition: guard for guard in a.assumptions + b.assumptions})
            raise a.error
        a = _failing_like(b, a)
    elif isinstance(b, _Misfit):
        b = _failing_like(a, b)
    if [x.dtype for x in a.outputs] != [x.dtype for x in b.outputs]:
        raise InvalidArgument(f"the branches must agree in their outputs' types, got {a.outputs} and {b.outputs}")
    if [x.rank for x in a.outputs] != [x.rank for x in b.outputs]:
        return list(then() if static_value(condition) else otherwise())
    results = [
        ([m if m == n else None for m, n in zip(x.shape, y.shape, strict=True)], x.dtype)
        for x, y in zip(a.outputs, b.outputs, strict=True)
    ]
    return _control("if", [condition], [a, b], first_serial, set(), results)


def loop(count: Tensor | Dim | None, going: Tensor | None, initial: Sequence[Tensor], body: Body) -> list[Tensor]:
    """Run `going, states, scans = body(iteration, states)` while `going`, at most `count` times.

    Returns the final states, then each scan stacked on a new first axis. `body` is traced again for each axis
    of a state that is found to change, and iterations that change a rank are unrolled.
    """
    limit = count if isinstance(count, Tensor) else constant(2**63 - 1 if count is None else count)
    limit = elementwise.cast(movement.reshape(limit, ()), dtypes.I64)
    going = constant(True) if going is None else _flag(going)
    shapes, changing = [list(state.shape) for state in initial], set[Symbol]()
    while True:
        first_serial, settled = next_serial(), len(changing)
        with current_trace().nested() as trace:
            trace.iteration = placeholder(None, (), dtypes.I64)
            states = [placeholder(None, shape, state.dtype) for shape, state in zip(shapes, initial, strict=True)]
            again, updated, scans = body(trace.iteration, states)
            graph = trace.graph([trace.iteration, *states], [_flag(again), *updated, *scans])
        if [x.dtype for x in updated] != [x.dtype for x in states]:
            raise InvalidArgument(f"a loop's values must keep their types: {states} became {list(updated)}")
        if [x.rank for x in updated] != [x.rank for x in states]:
            if not static_value(going & (limit > 0)):
                return [*initial, *(movement.full([0] * (1 + x.rank), 0, x.dtype) for x in scans)]
            return _peeled(count, initial, body)
        for shape, state in zip(shapes, updated, strict=True):
            for axis, size in enumerate(state.shape):
                if size != shape[axis] and shape[axis] not in changing:
                    shape[axis] = symbol = Symbol(f"carried{len(changing)}", 0, BOUND_LIMIT)
                    changing.add(symbol)
        if len(changing) == settled:
            break
    endless = known_value(going) and known_value(graph.outputs[0])
    trips = dims.maximum(count, 0) if endless and isinstance(count, int | dims.Expr) else None
    results: list[tuple[Sequence[Dim | None], dtypes.DType]] = [(x.shape, x.dtype) for x in states]
    # A scan keeps the shape of the first iteration, and has it even if the loop never runs.
    sizes = (pair for state, x in zip(states, initial, strict=True) for pair in zip(state.shape, x.shape, strict=True))
    starting = {symbol: size for symbol, size in sizes if isinstance(symbol, Symbol) and symbol in changing}
    message = f"{evaluate.escape(trace.origin)}: a scan output's shape changed between iterations"
    for x in scans:
        first = [
            size if dims.symbols(size) & graph.binds.keys() else dims.substitute(size, starting) for size in x.shape
        ]
        kept = [Guard(dims.equal(a, b), message) for a, b in zip(x.shape, first, strict=True) if a != b]
        graph.guards = [*graph.guards, *kept]
        results.append(((trips, *first), x.dtype))
    return _control("loop", [limit, going, *initial], [graph], first_serial, changing, results, carried=len(initial))


def _peeled(count: Tensor | Dim | None, initial: Sequence[Tensor], body: Body) -> list[Tensor]:
    """A loop that is known to run, as its first iteration and a loop for the others."""
    again, states, firsts = body(constant(0, dtypes.I64), initial)
    rest = loop(None if count is None else count - 1, again, states, lambda i, states: body(i + 1, states))
    stacks = [movement.concat([x[None], later], 0) for x, later in zip(firsts, rest[len(states) :], strict=True)]
    return [*rest[: len(states)], *stacks]
