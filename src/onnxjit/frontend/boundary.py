"""A model's inputs from their plain parts, and its outputs as theirs (see `interface`)."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx

from onnxjit import ir
from onnxjit.errors import InvalidGraph
from onnxjit.frontend import interface, schemas
from onnxjit.ir import Tensor
from onnxjit.ops import strings
from onnxjit.ops.containers import Map, Maybe, Ragged, TensorList, Value


def _assembled(kind: onnx.TypeProto, parts: Iterator[Any]) -> Any:
    match kind.WhichOneof("value"):
        case "sequence_type":
            data, table = next(parts), next(parts)
            rank = ir.static_dim(table.shape[1]) - 1
            run = Ragged(strings.bare(data), ir.narrow(table, 1, 0, 1 + rank), (None,) * rank)
            return TensorList.of([data]).holding(*[run] * (rank >= 0))  # an empty list may not tell a rank
        case "map_type":
            return Map(next(parts), next(parts))
        case "optional_type":
            content = _assembled(kind.optional_type.elem_type, parts)
            return Maybe(next(parts), content)
    return next(parts)


def value_of(declared: onnx.ValueInfoProto, inputs: Mapping[str, Tensor]) -> Value:
    parts = interface.parts(declared.name, declared.type)
    return _assembled(declared.type, (strings.marked(inputs[p["name"]], p["type"] == "tensor(string)") for p in parts))


def _parts(value: Value) -> list[Tensor]:
    if isinstance(value, Maybe):
        return [*_parts(value.content), value.is_given]
    if isinstance(value, TensorList):
        return [value.ragged.data, value.ragged.table]
    return [*_parts(value.keys), *_parts(value.values)] if isinstance(value, Map) else [strings.bare(value)]


def parts_of(declared: onnx.ValueInfoProto, value: Any) -> list[Tensor]:
    if isinstance(value, Tensor) and interface.is_plain(declared.type):
        return [value]  # files often get numeric types wrong, and nothing depends on them
    if declared.type.HasField("optional_type") and not isinstance(value, Map):
        value = Maybe.of(value)
    elif isinstance(value, Maybe):
        return parts_of(declared, value.get())
    wanted, found = interface.type_string(declared.type), schemas.spelling(value)
    if wanted != found:
        raise InvalidGraph(f"the output {declared.name!r} is declared as {wanted}, but it is {found}")
    return _parts(value)
