"""Finding what serves each node of a model, and telling what nothing does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import onnx

from onnxjit.errors import Error, Fail, InvalidArgument, InvalidGraph, Unsupported
from onnxjit.frontend import interface, limits, schemas, structure, tensors
from onnxjit.frontend.limits import Extent
from onnxjit.frontend.structure import Body, Function, FunctionKey, Node
from onnxjit.ir.limits import check_shape
from onnxjit.ops import registry

Item = TypeVar("Item")
Opsets = Mapping[str, int]


class Located:
    """Names a node in the errors raised inside, unless a node further in has been named."""

    def __init__(self, origin: str) -> None:
        self.origin = origin

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Error):
            if "origin" not in vars(error):
                vars(error)["origin"], error.args = self.origin, (f"{self.origin}: {error}",)
        elif isinstance(error, ArithmeticError | IndexError | ValueError):
            # Arguments so odd that the operator tripped over them before it could check them.
            with self:
                raise InvalidArgument(f"cannot use its inputs and attributes ({error})") from error
        elif isinstance(error, MemoryError):
            with self:
                raise Fail(f"out of memory while compiling it ({error})") from None
        elif isinstance(error, RecursionError):
            with self:
                raise Unsupported("tracing it is past the limit of Python's stack") from None


def given(inputs: Sequence[Item | None]) -> list[Item | None]:
    """`inputs` without the absent ones at the end."""
    result = list(inputs)
    while result and result[-1] is None:
        result.pop()
    return result


class Served(NamedTuple):
    """How a node is computed: by our function, by one of the model's, or else by its schema's body."""

    schema: schemas.Schema | None
    native: Callable[..., Any] | None = None
    local: Function | None = None

    def check(self, node: Node, inputs: Sequence[object], attributes: schemas.Attributes) -> list[str]:
        """Check all but the inputs' types, and return the attributes that count."""
        if self.local:
            schemas.check_count("input", len(inputs), 0, len(self.local.body.inputs))
            schemas.check_count("output", len(node.outputs), 0, len(self.local.body.outputs))
        if self.schema:
            # An absent input may still count: Loop has two, both optional.
            self.schema.check([*inputs, *[None] * (len(node.inputs) - len(inputs))], attributes, len(node.outputs))
        if self.native:
            return schemas.parameters(self.native).accepted(inputs, attributes, self.schema)
        return list(attributes)


class Operators:
    """The operators that one model can call."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.opsets = {"": onnx.defs.onnx_opset_version()} | structure.opsets_of(model)
        self._functions = {
            (structure.domain_of(proto.domain), proto.name, proto.overload): Function.of(proto, self.opsets)
            for proto in model.functions
        }
        self._served: dict[tuple[FunctionKey, int], Served | None] = {}

    def find(self, node: Node, opsets: Opsets) -> Served | None:
        key = node.key, opsets.get(node.domain, self.opsets.get(node.domain, 1))
        if key not in self._served:
            self._served[key] = self._choose(node, key[1])
        return self._served[key]

    def _choose(self, node: Node, opset: int) -> Served | None:
        schema, native = schemas.find(node.domain, node.op_type, opset), registry.find(node.domain, node.op_type, opset)
        if native and not node.overload:
            return Served(schema, native)
        if node.key in self._functions:
            return Served(None, local=self._functions[node.key])
        if not schema or not schema.has_body or node.overload:
            return None
        fixed = schema.fixed_body
        if fixed and not all(self.find(inner, fixed.opsets) for inner in fixed.body.all_nodes()):
            return None
        return Served(schema)

    def served(self, body: Body) -> list[tuple[Node, Served | None]]:
        """Every node that the main graph reaches, with what serves it."""
        survey = _Survey(self)
        survey.closed(body, self.opsets, 0)
        return survey.nodes

    def check(self, graph: onnx.GraphProto, body: Body) -> int:
        """Refuse a model that is too large, malformed or uses anything unsupported. Returns its count of nodes."""
        survey = _Survey(self)
        count, nodes = survey.closed(body, self.opsets, 0).nodes, survey.nodes
        operators = sorted({operator_name(node) for node, served in nodes if served is None})
        lists = {
            "operators": operators,
            "inputs": _unsupported(graph.input, "seq(map"),
            "outputs": _unsupported(graph.output),
        }
        if any(lists.values()):
            raise Unsupported("; ".join(f"unsupported {kind}: {', '.join(x)}" for kind, x in lists.items() if x))
        for value in graph.input:
            if "undefined" in interface.type_string(value.type) and value.name not in body.weights:
                raise InvalidGraph(f"the input {value.name!r} has no element type")
            with Located(f"the input {value.name!r}"):
                check_shape(interface.shape_of(value.type) or ())
        for node, served in nodes:
            assert served
            with Located(node.label):
                inputs = given([name or None for name in node.inputs])
                served.check(node, inputs, {name: attribute.proto for name, attribute in node.attributes.items()})
        return count


class _Survey:
    """Visits every node in a graph, its subgraphs and the model's functions that they call, each function once."""

    def __init__(self, operators: Operators) -> None:
        self.nodes: list[tuple[Node, Served | None]] = []
        self._operators = operators
        self._calling: list[FunctionKey] = []
        self._functions: dict[FunctionKey, Extent] = {}

    def closed(self, body: Body, opsets: Opsets, depth: int) -> Extent:
        for name, reader_label in body.free.items():
            raise InvalidGraph(f"nothing produces {name!r}, which {reader_label} needs")
        return self._body(body, opsets, depth)

    def _body(self, body: Body, opsets: Opsets, depth: int) -> Extent:
        count, deepest = len(body.nodes), 0
        for node in body.nodes:
            self.nodes.append((node, served := self._operators.find(node, opsets)))
            limits.check_depth(depth, node.label)
            inside = [self._body(inner, opsets, depth + 1) for inner in node.bodies]
            if served and served.local:
                inside.append(self._function(node, served.local, depth + 1))
            for extent in inside:
                count, deepest = count + extent.nodes, max(deepest, extent.depth + 1)
                limits.check_nodes(count)
                limits.check_depth(depth + deepest, node.label)
        return Extent(count, deepest)

    def _function(self, node: Node, function: Function, depth: int) -> Extent:
        if node.key in self._calling:
            chain = " -> ".join(key[1] for key in (*self._calling[self._calling.index(node.key) :], node.key))
            raise InvalidGraph(f"{node.label}: functions must not be recursive, got {chain}")
        if node.key not in self._functions:
            self._calling.append(node.key)
            bodies = [function.body, *(attribute.body for attribute in function.defaults.values() if attribute.body)]
            counts, depths = zip(*[self.closed(body, function.opsets, depth) for body in bodies], strict=True)
            self._functions[self._calling.pop()] = Extent(sum(counts), max(depths))
        return self._functions[node.key]


def operator_name(node: Node) -> str:
    return f"{node.op_type}{f':{node.overload}' if node.overload else ''} ({node.domain or 'ai.onnx'})"


def _unsupported(values: Sequence[onnx.ValueInfoProto], *refused: str) -> list[str]:
    known = {
        f"tensor({tensors.type_name(n)})"
        for n in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING, *tensors.DTYPES)
    }
    found = []
    for value in values:
        kind, parts = interface.type_string(value.type), interface.parts("", value.type)
        if not parts or any(part["type"] not in known for part in parts) or any(x in kind for x in refused):
            found.append(f"{value.name!r} of type {kind}")
    return found
