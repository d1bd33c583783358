"""What ONNX's operator schemas and our operator functions ask of a node, and the bodies that schemas give."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from onnxjit.errors import InvalidArgument, InvalidGraph, Unsupported
from onnxjit.frontend import tensors
from onnxjit.frontend.structure import Function, Node
from onnxjit.ir import Tensor
from onnxjit.ops.containers import Map, Maybe, TensorList, Value
from onnxjit.ops.strings import Strings

Attributes = Mapping[str, onnx.AttributeProto]
_UNLIMITED = 2**31 - 1  # as schemas say it
_SPELLINGS = {dtype: f"tensor({tensors.type_name(number)})" for number, dtype in tensors.DTYPES.items()}
ABOUT_OUTPUTS = ("output_count", "outputs_wanted")  # keywords that the front end fills in


class InvalidNode(InvalidGraph, InvalidArgument):
    """A node does not fit its operator: the graph is wrong, because the operator's arguments are."""


def check_count(what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        wanted = least if least == most else f"at least {least}" if most == _UNLIMITED else f"{least} to {most}"
        raise InvalidNode(f"expected {wanted} {what}{'' if wanted in (1, 'at least 1') else 's'}, got {count}")


def _check_names(attributes: Attributes, known: Sequence[str], required: Sequence[str]) -> None:
    for name in attributes:
        if name not in known:
            raise InvalidNode(f"unknown attribute {name!r}; expected {', '.join(sorted(known)) or 'none'}")
    for name in required:
        if name not in attributes:
            raise InvalidNode(f"the attribute {name!r} is missing")


def _attribute_type(number: Any) -> str:
    return onnx.AttributeProto.AttributeType.Name(number).lower()


def _allowed(formal: Any) -> set[str]:
    """An input that takes even strings and complex numbers is meant for every type, including those added since."""
    is_universal = {"tensor(string)", "tensor(complex64)"} <= formal.types
    return {*formal.types, *_SPELLINGS.values()} if is_universal else formal.types


class Schema:
    """One version of an operator, copied out of ONNX's registry because reading from that is slow."""

    def __init__(self, schema: Any, opset: int) -> None:
        self._schema, self._opset = schema, opset
        self._inputs = [
            (formal.name, formal.type_str, _allowed(formal), formal.is_homogeneous) for formal in schema.inputs
        ]
        self._output_variables = [formal.type_str for formal in schema.outputs]
        self._optional = {x.name for x in schema.inputs if x.option == OpSchema.FormalParameterOption.Optional}
        self._input_range = schema.min_input, schema.max_input
        self._output_range = schema.min_output, schema.max_output
        self._body_versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
        attributes = schema.attributes
        self._types = {name: int(attribute.type) for name, attribute in attributes.items()}
        self._required = [name for name, attribute in attributes.items() if attribute.required]
        self.defaults = {name: a.default_value for name, a in attributes.items() if a.default_value.type}

    def check(self, inputs: Sequence[object], attributes: Attributes, output_count: int) -> None:
        """Check all but the inputs' types. An absent input is None."""
        check_count("input", len(inputs), *self._input_range)
        check_count("output", output_count, *self._output_range)
        for position, value in enumerate(inputs):
            if value is None and (name := self._formal(position)[0]) not in self._optional:
                raise InvalidNode(f"the input {name} is missing")
        _check_names(attributes, list(self._types), self._required)
        for name, attribute in attributes.items():
            if attribute.type != self._types[name] and not attribute.ref_attr_name:
                wanted, got = _attribute_type(self._types[name]), _attribute_type(attribute.type)
                raise InvalidNode(f"the attribute {name!r} must be of type {wanted}, got {got}")

    def _formal(self, position: int) -> tuple[str, str, set[str], bool]:
        return self._inputs[min(position, len(self._inputs) - 1)]

    def check_types(self, inputs: Sequence[Any]) -> None:
        first: dict[str, tuple[str, Any]] = {}
        for position, x in enumerate(inputs):
            if x is None:
                continue
            name, variable, allowed, homogeneous = self._formal(position)
            if spelling(x) not in allowed:
                plain = [dtype.name for dtype, spelled in _SPELLINGS.items() if spelled in allowed]
                wanted = ", ".join(plain or sorted(allowed))
                raise InvalidNode(f"the input {name} must be one of {wanted} at opset {self._opset}, got {x}")
            other_name, other = first.setdefault(variable, (name, x))
            if homogeneous and spelling(other) != spelling(x):
                raise InvalidNode(f"the inputs {other_name} and {name} must have one type, got {other} and {x}")

    def gives_strings(self, inputs: Sequence[Any], output: int) -> bool:
        """Whether an output has the type of an input that holds strings."""
        variable = self._output_variables[min(output, len(self._output_variables) - 1)]
        return any(isinstance(x, Strings) and self._formal(at)[1] == variable for at, x in enumerate(inputs))

    @functools.cached_property
    def has_body(self) -> bool:
        """Whether the schema spells the operator out in others, on tensors."""
        on_tensors = all(allowed & set(_SPELLINGS.values()) for _, _, allowed, _ in self._inputs)
        return on_tensors and bool(self._body_versions)

    @functools.cached_property
    def _body_version(self) -> int:
        return max((v for v in self._body_versions if v <= self._opset), default=min(self._body_versions))

    def _function(self, data: bytes) -> Function:
        return Function.of(onnx.FunctionProto.FromString(data), {self._schema.domain: self._body_version})

    @functools.cached_property
    def fixed_body(self) -> Function | None:
        """The body, unless it depends on the node."""
        if self._body_version in self._schema.context_dependent_function_opset_versions:
            return None
        return self._function(self._schema.get_function_with_opset_version(self._body_version))

    def body(self, node: Node, inputs: Sequence[Any], attributes: Attributes) -> Function:
        if self.fixed_body:
            return self.fixed_body
        names = ["" if x is None else name for name, x in zip(node.inputs, inputs, strict=False)]
        call = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=node.outputs)
        for name, attribute in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        types = [b"" if x is None else _type_proto(x).SerializeToString() for x in inputs]
        try:
            data = self._schema.get_context_dependent_function_with_opset_version(
                self._body_version, call.SerializeToString(), types
            )
        except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise InvalidNode(str(error)) from None
        if not data or not (function := self._function(data)).body.nodes:
            raise Unsupported(f"ONNX does not define it for these attributes and the inputs {list(inputs)}")
        return function


def spelling(x: Value) -> str:
    """A value's type as schemas spell it."""
    match x:
        case Strings():
            return "tensor(string)"
        case TensorList():
            return f"seq({'tensor(string)' if x.is_text else _SPELLINGS[x.dtype]})"
        case Maybe():
            return f"optional({spelling(x.content)})"
        case Map():
            one = f"map({spelling(x.keys).removeprefix('tensor(')[:-1]},{spelling(x.values)})"
            return one if x.values.rank == 1 else f"seq({one})"
    return _SPELLINGS.get(x.dtype, x.dtype.name)


def _type_proto(x: Tensor | Strings) -> onnx.TypeProto:
    shape = [extent if isinstance(extent, int) else None for extent in x.shape]
    element = onnx.TensorProto.STRING if isinstance(x, Strings) else tensors.TYPE_NUMBERS[x.dtype]
    return onnx.helper.make_tensor_type_proto(element, shape)


@functools.cache
def find(domain: str, name: str, opset: int) -> Schema | None:
    try:
        return Schema(onnx.defs.get_schema(name, opset, domain), opset)
    except (onnx.defs.SchemaError, TypeError):
        return None


class Parameters:
    """What an operator's Python function takes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        every = inspect.signature(function).parameters.values()
        positional = [p for p in every if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        keywords = [p for p in every if p.kind == p.KEYWORD_ONLY and p.name not in ABOUT_OUTPUTS]
        self.least = sum(p.default is p.empty for p in positional)
        self.most = _UNLIMITED if any(p.kind == p.VAR_POSITIONAL for p in every) else len(positional)
        self.counts_outputs = any(p.name == "output_count" for p in every)
        self.names_outputs = any(p.name == "outputs_wanted" for p in every)
        self._open = any(p.kind == p.VAR_KEYWORD for p in every)
        self.keywords = [p.name for p in keywords]
        self._required = [p.name for p in keywords if p.default is p.empty]

    def accepted(self, inputs: Sequence[object], attributes: Attributes, schema: Schema | None) -> list[str]:
        """The attributes to pass. One that the function lacks is dropped if it only repeats the schema's default."""
        names = [name for name in attributes if self._open or name in self.keywords]
        if schema is None:
            check_count("input", len(inputs), self.least, self.most)
            _check_names(attributes, names if self._open else self.keywords, self._required)
            return names
        if len(inputs) > self.most:
            raise Unsupported(f"only {self.most} of its {len(inputs)} inputs are supported")
        _check_names({name: attributes[name] for name in names}, names, self._required)
        value = onnx.helper.get_attribute_value
        for name in attributes.keys() - names:
            if attributes[name].ref_attr_name:
                continue
            if name not in schema.defaults or value(attributes[name]) != value(schema.defaults[name]):
                raise Unsupported(f"the attribute {name!r} is not supported")
        return names


parameters = functools.cache(Parameters)
