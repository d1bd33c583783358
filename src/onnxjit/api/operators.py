"""Each ONNX operator as a Python function on traced tensors: its name, its signature and its meaning."""

import functools
import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from onnxjit.api import arrays, traced
from onnxjit.api.traced import Traced
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.frontend import operators, schemas, structure, tensors
from onnxjit.frontend.translate import Translator
from onnxjit.ir import DType, Tensor, dims, dtypes
from onnxjit.ir.graph import current_trace
from onnxjit.ops import registry

_ONE_WORD = ("MatMul", "QLinear", "PRelu", "SwiGLU", "GeGLU", "NaN", "Col2Im")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")
_UNLIMITED = 2**31 - 1


def snake_case(name: str) -> str:
    name = re.sub("|".join(_ONE_WORD), lambda word: word[0].capitalize(), name)
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    return f"{name}_" if keyword.iskeyword(name) else name


@functools.cache
def _latest_opset(domain: str) -> int:
    return max(schema.since_version for schema in onnx.defs.get_all_schemas() if schema.domain == domain)


def _formal_schema(domain: str, name: str) -> Any:
    """Untyped, because onnx's stubs leave out parts of a schema."""
    return onnx.defs.get_schema(name, _latest_opset(domain), domain)


def _default(attribute: Any) -> Any:
    if attribute.required:
        return Parameter.empty
    value = onnx.helper.get_attribute_value(attribute.default_value) if attribute.default_value.type else None
    return value.decode() if isinstance(value, bytes) else value


def _plain(value: Any) -> Any:
    """An attribute in Python's own types."""
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic | Traced) else value


class Operator:
    """The newest version of an operator, served as in a model: by our function, or else by its schema's body."""

    def __init__(self, domain: str, name: str) -> None:
        self.domain, self.name, self.opset = domain, name, _latest_opset(domain)
        self._formal = _formal_schema(domain, name)
        self._native = registry.find(domain, name, self.opset)
        self._output_range = self._formal.min_output, self._formal.max_output
        self._inputs = [(formal.type_str, formal.types, formal.is_homogeneous) for formal in self._formal.inputs]
        self._kinds = {name: attribute.type.name for name, attribute in self._formal.attributes.items()}
        self.signature = inspect.Signature(self._parameters())
        self.doc = inspect.getdoc(self._native) if self._native else "Computed by the function body in its schema."

    def _parameters(self) -> list[Parameter]:
        if self._native:
            own = [
                p for p in inspect.signature(self._native).parameters.values() if p.name not in schemas.ABOUT_OUTPUTS
            ]
            inputs = [p for p in own if p.kind < p.KEYWORD_ONLY]
            attributes = [p for p in own if p.kind == p.KEYWORD_ONLY]
            if own and own[-1].kind == Parameter.VAR_KEYWORD:
                attributes += [p for p in self._schema_attributes() if all(p.name != other.name for other in own)]
        else:
            optional = OpSchema.FormalParameterOption.Optional
            defaults = {x.name.lower(): None if x.option == optional else Parameter.empty for x in self._formal.inputs}
            inputs = [Parameter(name, Parameter.POSITIONAL_ONLY, default=value) for name, value in defaults.items()]
            attributes = self._schema_attributes()
        least, most = self._output_range
        if least < most < _UNLIMITED:
            attributes.append(Parameter("output_count", Parameter.KEYWORD_ONLY, default=least or most))
        by_position = [p.replace(kind=p.POSITIONAL_ONLY) if p.kind == p.POSITIONAL_OR_KEYWORD else p for p in inputs]
        out = Parameter("out", Parameter.KEYWORD_ONLY, default=None)
        return [p.replace(annotation=p.empty) for p in (*by_position, *attributes, out)]

    def _schema_attributes(self) -> list[Parameter]:
        given = sorted(self._formal.attributes.items())
        return [Parameter(name, Parameter.KEYWORD_ONLY, default=_default(attribute)) for name, attribute in given]

    def checked(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that are set, as the front end would pass them."""
        try:
            self.signature.bind(*inputs, **attributes)
        except TypeError as error:
            raise TypeError(f"{snake_case(self.name)}{self.signature}: {error}") from None
        if any(getattr(item, "ndim", 0) for x in inputs if isinstance(x, list | tuple) for item in x):
            raise InvalidArgument(f"{self.name}: pass each tensor as an argument of its own, not in a list")
        return {name: self._attribute(name, value) for name, value in attributes.items() if value is not None}

    def _attribute(self, name: str, value: Any) -> Any:
        kind, value = self._kinds.get(name, "INT"), _plain(value)
        if kind == "TENSOR":
            return arrays.dense(value, dtypes.F32)
        if name in _TYPE_ATTRIBUTES and not isinstance(value, int):
            return tensors.TYPE_NUMBERS[arrays.element_type(value)]
        if kind.endswith("S") and isinstance(value, np.ndarray):
            value = value.tolist()
        allowed: dict[str, Any] = {"INT": int, "FLOAT": int | float, "STRING": str, "GRAPH": Callable}
        items = value if isinstance(value, list) else [value]
        is_right = all(isinstance(item, allowed.get(kind.removesuffix("S"), object)) for item in items)
        if not is_right or kind.endswith("S") != isinstance(value, list):
            raise InvalidArgument(f"{self.name}: the attribute {name!r} must be of type {kind.lower()}, got {value!r}")
        return value

    def number_types(self, inputs: Sequence[Any]) -> list[DType | None]:
        """For each input that is Python numbers: the type of the arrays that it must match, or else a usual one."""
        formals = [self._inputs[min(at, len(self._inputs) - 1)] for at in range(len(inputs))]
        found: dict[str, DType] = {}
        for x, (variable, _, _) in zip(inputs, formals, strict=True):
            if x is not None and not _is_numbers(x):
                found.setdefault(variable, x.dtype if isinstance(x, Traced) else arrays.dense(x).dtype)
        types: list[DType | None] = []
        for x, (variable, allowed, homogeneous) in zip(inputs, formals, strict=True):
            peers = [y for y, formal in zip(inputs, formals, strict=True) if formal[0] == variable and y is not None]
            if x is None or not _is_numbers(x):
                types.append(None)
            elif homogeneous and variable in found:
                types.append(found[variable])
            else:
                floats = [dtype for dtype in found.values() if dtypes.is_float(dtype)]
                types.append(_usual_type(peers if homogeneous else x, allowed, floats))
        return types

    def trace(self, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]) -> Tensor | tuple[Tensor, ...]:
        inputs, attributes, (least, most) = operators.given(inputs), dict(attributes), self._output_range
        count = attributes.pop("output_count", least or most)
        with current_trace().at(self.name), operators.Located(self.name):
            schemas.check_count("output", count, max(least, 1), most)
            for x, formal in zip([*inputs, *[None] * len(self._inputs)], self._formal.inputs, strict=False):
                if x is None and formal.option == OpSchema.FormalParameterOption.Single:
                    raise InvalidArgument(f"the input {formal.name} is missing")
            if self._native is None:
                results = self._expand(inputs, attributes, count)
            else:
                results = self._apply(self._native, inputs, attributes, count)
        return tuple(results) if most == _UNLIMITED else results[0] if count == 1 else tuple(results[:count])

    def _apply(
        self, native: Callable[..., Any], inputs: Sequence[Tensor | None], attributes: dict[str, Any], count: int
    ) -> Sequence[Tensor]:
        schema, parameters = schemas.find(self.domain, self.name, self.opset), schemas.parameters(native)
        assert schema
        schema.check_types(inputs)
        attributes = {name: traced.on_tensors(x) if callable(x) else x for name, x in attributes.items()}
        if parameters.counts_outputs and "output_count" in self.signature.parameters:
            attributes["output_count"] = count
        if parameters.names_outputs:
            attributes["outputs_wanted"] = [True] * count
        results = registry.call(native, [*inputs, *[None] * (parameters.least - len(inputs))], attributes)
        if not all(isinstance(y, Tensor | None) for y in results):
            raise Unsupported("strings can be used only in a model")
        return results

    def _expand(self, inputs: Sequence[Tensor | None], attributes: dict[str, Any], count: int) -> Sequence[Tensor]:
        """Trace a model of this one node."""
        helper = onnx.helper
        names = ["" if x is None else f"input{at}" for at, x in enumerate(inputs)]
        given = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
        node = helper.make_node(self.name, names, [f"output{at}" for at in range(count)], domain=self.domain)
        for name, value in attributes.items():
            if callable(value):
                raise Unsupported(f"the attribute {name!r} can be given only in a model")
            node.attribute.append(helper.make_attribute(name, float(value) if self._kinds[name] == "FLOAT" else value))
        declared = [helper.make_tensor_value_info(n, tensors.TYPE_NUMBERS[x.dtype], None) for n, x in given.items()]
        outputs = [helper.make_tensor_value_info(name, 0, None) for name in node.output]
        graph = helper.make_graph([node], self.name, declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(self.domain, self.opset)])
        return Translator(model, None).outputs(given)


def _leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, list | tuple) else [value]


def _is_numbers(value: Any) -> bool:
    return all(map(traced.is_number, _leaves(value)))


def _usual_type(numbers: Any, allowed: set[str], floats_beside: list[DType]) -> DType | None:
    leaves, candidates = _leaves(numbers), [*map(dtypes.widened, floats_beside), dtypes.F32]
    if all(isinstance(leaf, int | dims.Expr) for leaf in leaves):
        is_bool = bool(leaves) and all(isinstance(leaf, bool) for leaf in leaves)
        whole = [*[dtypes.BOOL] * is_bool, dtypes.I64, dtypes.I32]
        candidates = [*candidates, *whole] if floats_beside else [*whole, *candidates]  # pow(2, x) must not truncate
    return next((t for t in candidates if f"tensor({tensors.type_name(tensors.TYPE_NUMBERS[t])})" in allowed), None)


def _is_numeric(schema: Any) -> bool:
    """Whether the operator can do without strings, sequences, maps and optionals, which only models have."""
    numeric = {f"tensor({tensors.type_name(number)})" for number in tensors.DTYPES}
    return all(numeric & formal.types for formal in (*schema.inputs, *schema.outputs))


@functools.cache
def catalogue() -> dict[str, tuple[str, str]]:
    """The domain and ONNX name of each function in `onnxjit.ops`."""
    served = operators.Operators(onnx.ModelProto())
    found = {}
    for domain, name in sorted({(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}):
        node = structure.Node(onnx.NodeProto(op_type=name, domain=domain))
        if served.find(node, {domain: _latest_opset(domain)}) and _is_numeric(_formal_schema(domain, name)):
            found[snake_case(name)] = found[snake_case(name).replace("matmul", "mat_mul")] = domain, name
    return found
