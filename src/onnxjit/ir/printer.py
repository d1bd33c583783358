"""Graphs and plans as text for people."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from onnxjit.escaping import printable
from onnxjit.ir.build import SMALL
from onnxjit.ir.graph import Graph, Guard, Tensor, ancestors
from onnxjit.ir.plan import Allocate, AllocateOutput, Bind, Control, Kernel, Plan, Stage, Step
from onnxjit.ir.scalar import Access, Apply, Buffer, Either, Given, Index, Literal, Load, Lookup, Scalar, Store


def graph_text(graph: Graph) -> str:
    """One line for each node, in the order of computing."""
    return "\n".join(map(printable, _Printer().graph(graph)))


def plan_text(plan: Plan) -> str:
    """The steps, with each kernel's prologues and epilogue."""
    return "\n".join(map(printable, _Printer().plan(plan)))


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _list(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _graphs_in(value: Any) -> list[Graph]:
    if isinstance(value, tuple):
        return [graph for item in value for graph in _graphs_in(item)]
    return [value] if isinstance(value, Graph) else []


def _guard(guard: Guard) -> str:
    return f"{'assume' if guard.is_assumption else 'require'} {guard.condition}  # {guard.message}"


def _attributes(attrs: Mapping[str, Any]) -> list[str]:
    return [f"{name}={value}" for name, value in attrs.items() if not _graphs_in(value)]


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Hashable, str] = {}

    def name(self, value: Tensor | Buffer) -> str:
        letter = "%" if isinstance(value, Tensor) else "b" if value.value is None else "w"
        return self.names.setdefault(value, f"{letter}{len(self.names)}")

    def typed(self, value: Tensor | Buffer) -> str:
        return f"{self.name(value)}: {value.dtype.name}[{_list(value.shape)}]"

    def inner_graphs(self, attrs: Mapping[str, Any]) -> Iterator[str]:
        return _indented(line for graph in _graphs_in(tuple(attrs.values())) for line in self.graph(graph))

    def graph(self, graph: Graph) -> Iterator[str]:
        yield f"graph({_list(map(self.typed, graph.inputs))})"
        yield from _indented(map(_guard, graph.guards))
        bound_by = graph.bound_by()
        for node in graph.nodes():
            if node.primitive != "input":
                yield from _indented(self.node(node))
            yield from _indented(f"bind {symbol} = {self.name(node)}" for symbol in bound_by.get(node, ()))
        yield f"  return {_list(map(self.name, graph.outputs))}"

    def node(self, node: Tensor) -> Iterator[str]:
        arguments = [*map(self.name, node.inputs)]
        if node.primitive == "constant":
            arguments.append(str(value.tolist()) if (value := node.attrs["value"]).size <= SMALL else "...")
        else:
            arguments += _attributes(node.attrs)
        yield f"{self.typed(node)} = {node.primitive}({_list(arguments)})" + f"  # {node.origin}" * bool(node.origin)
        yield from self.inner_graphs(node.attrs)

    def plan(self, plan: Plan) -> Iterator[str]:
        yield f"plan({_list(map(self.typed, plan.inputs))})"
        yield from _indented(line for step in plan.steps for line in self.step(step))
        yield f"  return {_list(map(self.name, plan.outputs))}"

    def step(self, step: Step) -> Iterator[str]:
        match step:
            case Guard():
                yield _guard(step)
            case Bind():
                yield f"bind {step.symbol} = {self.name(step.source)}"
            case Allocate():
                yield from (f"share {_list(map(self.typed, cell))}" for cell in step.cells)
            case AllocateOutput():
                yield f"output {self.typed(step.buffer)}"
            case Stage(kernels=[kernel]):
                yield from self.kernel(kernel)
            case Stage():
                yield "stage"
                yield from _indented(line for kernel in step.kernels for line in self.kernel(kernel))
            case Control():
                operands = _list(map(self.name, step.operands))
                yield f"{_list(map(self.typed, step.results.values()))} = {step.kind}({operands})"
                yield from _indented(line for plan in step.plans for line in self.plan(plan))

    def kernel(self, kernel: Kernel) -> Iterator[str]:
        origins = _list(filter(None, kernel.origins))
        yield f"{kernel.kind}({_list(_attributes(kernel.attrs))})" + f"  # {origins}" * bool(origins)
        yield from self.inner_graphs(kernel.attrs)
        for number, operand in enumerate(kernel.operands):
            yield from _indented(self.access(f"operand{number}", operand))
        yield from _indented(self.access("output", kernel.output))

    def access(self, label: str, access: Access) -> Iterator[str]:
        """A value that is used twice gets a line and a name, so the text grows as the expression does."""
        scalars = ancestors([access.value], lambda scalar: scalar.children)
        uses = Counter(child for scalar in scalars for child in scalar.children)
        texts, shared = dict[Scalar, str](), list[str]()
        for scalar in scalars:
            texts[scalar] = self.scalar(scalar, texts)
            if uses[scalar] > 1 and not isinstance(scalar, Literal | Given):
                shared.append(f"t{len(shared)} = {texts[scalar]}")
                texts[scalar] = f"t{len(shared) - 1}"
        yield f"{label}[{_list(f'{axis} < {axis.extent}' for axis in access.axes)}]: {texts[access.value]}"
        yield from _indented(f"where {line}" for line in shared)

    def scalar(self, scalar: Scalar, texts: Mapping[Scalar, str]) -> str:
        match scalar:
            case Literal():
                return str(scalar.value)
            case Index():
                return str(scalar.position)
            case Given():
                return f"result{scalar.number or ''}"
            case Load():
                return f"{self.name(scalar.buffer)}[{scalar.position}]"
            case Store():
                return f"{self.name(scalar.buffer)}[{scalar.position}] = {texts[scalar.value]}"
            case Either():
                return f"({texts[scalar.then]} if {scalar.position} >= 0 else {texts[scalar.otherwise]})"
            case Lookup(symbol=symbol):
                return f"({texts[scalar.body]} with {symbol} = {texts[scalar.index]} checked < {symbol.extent})"
            case Apply():
                name = scalar.dtype.name if scalar.primitive == "cast" else scalar.primitive
                return f"{name}({_list(texts[operand] for operand in scalar.operands)})"
        return "seed"
