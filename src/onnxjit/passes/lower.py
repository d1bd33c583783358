"""From a fused graph to the steps of a Plan."""

from collections.abc import Callable

from onnxjit.ir import Graph, Shape, Symbol, Tensor, dims
from onnxjit.ir.plan import Bind, Control, Kernel, Plan, Stage, Step
from onnxjit.ir.scalar import Access, Apply, Buffer, Load, Scalar, Store
from onnxjit.passes.concats import Home, places
from onnxjit.passes.elements import Elements, checked
from onnxjit.passes.fuse import fuse, underlying


def lower(graph: Graph, plan_subgraph: Callable[[Graph], Plan]) -> Plan:
    return _Lowering(graph, plan_subgraph).plan()


class _Lowering:
    def __init__(self, graph: Graph, plan_subgraph: Callable[[Graph], Plan]) -> None:
        self.graph, self.plan_subgraph, self.fusion = graph, plan_subgraph, fuse(graph)
        self.buffers = {node: Buffer(node.dtype, node.shape) for node in graph.inputs}
        self.controls: dict[Tensor, Control] = {}
        self.steps: list[Step] = []
        self.unbound, self.unchecked = set(graph.binds), list(graph.guards)

    def plan(self) -> Plan:
        graph, inputs = self.graph, list(self.buffers.values())
        bound_by = graph.bound_by()
        self._check_guards()
        for node in graph.nodes():
            self._emit(node)
            for symbol in bound_by.get(node, ()):
                self._bind(symbol, node)
        outputs: list[Buffer] = []
        for output in graph.outputs:
            source = underlying(output)
            buffer = self._buffer(source)
            # An output is allocated with its own shape, which may not be known yet when its source is computed.
            is_sized_later = (dims.symbols(*output.shape) & graph.binds.keys()) - source.symbols()
            if source.primitive in ("input", "constant", "result") or buffer in outputs or is_sized_later:
                buffer = Buffer(output.dtype, output.shape)
                self._compute(buffer, output, None, None)
            buffer.shape = output.shape
            outputs.append(buffer)
        return Plan(inputs, outputs, self.steps)

    def _buffer_of(self, node: Tensor) -> Buffer | None:
        if node.primitive == "constant" and node not in self.buffers:
            self.buffers[node] = Buffer(node.dtype, node.shape, node.attrs["value"])
        return self.buffers.get(node)

    def _buffer(self, node: Tensor) -> Buffer:
        buffer = self._buffer_of(underlying(node))
        assert buffer is not None
        return buffer

    def _check_guards(self) -> None:
        """Check each guard as soon as its symbols are known, since later steps rely on it."""
        guards, self.unchecked = self.unchecked, []
        for guard in guards:
            (self.unchecked if dims.symbols(guard.condition) & self.unbound else self.steps).append(guard)

    def _bind(self, symbol: Symbol, source: Tensor) -> None:
        if source.primitive == "extent":
            self.controls[source.inputs[0]].extents[symbol] = (source.attrs["index"], source.attrs["axis"])
        else:
            self.steps.append(Bind(symbol, self._buffer(source)))
        self.unbound.remove(symbol)
        self._check_guards()

    def _emit(self, node: Tensor) -> None:
        primitive = node.primitive
        if primitive in ("if", "loop"):
            plans = [self.plan_subgraph(graph) for graph in node.attrs["graphs"]]
            operands = [self._buffer(operand) for operand in node.inputs]
            carried = node.inputs[2 : 2 + node.attrs.get("carried", 0)]
            attrs = node.attrs | {"initial_shapes": [state.shape for state in carried]}
            self.controls[node] = Control(primitive, operands, plans, {}, {}, attrs, node.origin)
            self.steps.append(self.controls[node])
        elif primitive == "host":
            operands, attrs = list(map(self._buffer, node.inputs[1:])), {"shapes": [x.shape for x in node.inputs[1:]]}
            self.controls[node] = Control(primitive, operands, (), {}, {}, node.attrs | attrs, node.origin)
            self.steps.append(self.controls[node])
        elif primitive == "result":
            self.buffers[node] = Buffer(node.dtype, node.shape)
            self.controls[node.inputs[0]].results[node.attrs["index"]] = self.buffers[node]
        elif node in self.fusion.stored and primitive not in ("input", "constant", "extent"):
            home = self.fusion.homes.get(node)
            root = node if home is None else home.root
            buffer = self.buffers.setdefault(root, Buffer(root.dtype, root.shape))
            if primitive == "concat":
                self._join(buffer, node)
            elif primitive == "scatter":
                self._compute(buffer, node.inputs[0], None, None)
                self._scatter(buffer, node)
            else:
                self._compute(buffer, node, node, self.fusion.anchors.get((node, 0)), home)
            self.buffers[node] = buffer

    def _join(self, buffer: Buffer, concat: Tensor) -> None:
        homes = self.fusion.homes

        def parts(node: Tensor) -> list[tuple[Tensor, Home, Tensor | None]]:
            placed = enumerate(places(node, homes[node]))
            return [(part, home, self.fusion.anchors.get((node, number))) for number, (part, home) in placed][::-1]

        pending = parts(concat)  # a stack, as a chain of concats may be very long
        while pending:
            part, home, anchor = pending.pop()
            if part in self.fusion.nested:
                pending += parts(part)
            elif homes.get(part) != home:  # or else it was computed in this very place
                self._compute(buffer, part, None, anchor, home)

    def _add(self, kernel: Kernel) -> None:
        if 0 not in kernel.output.shape:
            self.steps.append(Stage([kernel]))

    def _compute(
        self, buffer: Buffer, node: Tensor, root: Tensor | None, anchor: Tensor | None, home: Home | None = None
    ) -> None:
        """A kernel that writes `node` into `buffer`: the whole of it, or else `home`."""
        elements = Elements(self._buffer_of, root, anchor, self.fusion.homes)

        def store(index: Shape) -> Scalar:
            position = dims.flatten(index, buffer.shape) if home is None else home.position(index)
            return Store(node.dtype, buffer, position, elements.at(node, index))

        def access(operand: Tensor) -> Access:
            return Access.over(operand.shape, lambda index: elements.at(operand, index))

        output = Access.over(node.shape, store)
        if anchor is None:
            is_first = (home is None or set(home.corner) <= {0}) and node.shape[1:] == buffer.shape[1:]
            copied = self._buffer(node) if is_first and underlying(node).primitive == "input" else None
            self._add(Kernel("loop", (), output, {}, elements.origins() or [node.origin], copied))
        else:
            operands = [access(operand) for operand in anchor.inputs]
            self._add(Kernel(anchor.primitive, operands, output, anchor.attrs, elements.origins()))

    def _scatter(self, buffer: Buffer, node: Tensor) -> None:
        elements, (_, updates, *indices) = Elements(self._buffer_of, None, None, self.fusion.homes), node.inputs

        def update(index: Shape) -> Scalar:
            def store(found: Shape) -> Scalar:
                offset, value = dims.flatten(found, node.shape), elements.at(updates, index)
                if node.attrs["combiner"] is not None:
                    value = Apply(node.dtype, node.attrs["combiner"], (Load(node.dtype, buffer, offset), value))
                return Store(node.dtype, buffer, offset, value)

            return checked([elements.at(x, index) for x in indices], node.shape, node.origin, store)

        self._add(Kernel("scatter", (), Access.over(updates.shape, update), {}, [node.origin]))
