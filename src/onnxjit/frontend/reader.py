"""Reading ONNX files and the values inside them."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxjit.errors import InvalidGraph, InvalidProtobuf


def parse(data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise InvalidProtobuf(f"not an ONNX model, or a damaged one: {error}") from None
    if not model.HasField("graph") or not model.opset_import:
        raise InvalidProtobuf("not an ONNX model, or a damaged one: it lacks a graph or its opset imports")
    return model


def to_array(tensor: onnx.TensorProto, folder: Path | None) -> np.ndarray:
    """`folder` is where external data lives."""
    try:
        return onnx.numpy_helper.to_array(tensor, str(folder or ""))
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
        raise InvalidGraph(f"cannot read the tensor {tensor.name!r}: {error}") from None


def describe(value: onnx.ValueInfoProto) -> dict[str, Any]:
    """An input's or output's declaration. A size is an int, a name or None; an unknown rank has no shape."""
    tensor = value.type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return {
        "name": value.name,
        "type": f"tensor({onnx.TensorProto.DataType.Name(tensor.elem_type).lower()})",
        "dtype": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else None,
        "shape": shape if tensor.HasField("shape") else None,
    }


def signature(model: onnx.ModelProto) -> dict[str, Any]:
    """All that a session tells about its model, as JSON values."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return {
        "inputs": [describe(value) for value in model.graph.input if value.name not in weights],
        "overridable": [describe(v) for v in model.graph.input if v.name in weights and model.ir_version >= 4],
        "outputs": [describe(value) for value in model.graph.output],
    }
