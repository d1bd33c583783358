"""From a model file to a program: the front end, the passes and a back end. Only a cache miss imports this."""

import functools
import os
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxjit import autodiff, ir
from onnxjit.backends.cpu.compile import compile_plan
from onnxjit.backends.cpu.select import Selector
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.gpu import lower
from onnxjit.backends.gpu.interface import Generator
from onnxjit.backends.gpu.select import Cheapened
from onnxjit.errors import Fail, InvalidArgument
from onnxjit.frontend import outputs as model_outputs
from onnxjit.frontend import reader, structure, tensors
from onnxjit.frontend.translate import Translator
from onnxjit.ir import budget
from onnxjit.ir.graph import current_trace
from onnxjit.ir.plan import Plan
from onnxjit.ir.values import NeedsFeed
from onnxjit.passes.pipeline import make_plan
from onnxjit.runtime.artifact import Artifact
from onnxjit.runtime.variant import Variant

Outputs = Callable[[dict[str, ir.Tensor]], list[ir.Tensor]]  # traces what a program computes from its inputs


def load(data: bytes, initializers: Mapping[str, np.ndarray], outputs: Sequence[str] = ()) -> onnx.ModelProto:
    """The model in `data`, with some of its initializers replaced, and its outputs if any are named."""
    model = reader.parse(data)
    if outputs:
        model_outputs.choose(model, outputs)
    for stored in (stored for stored in model.graph.initializer if stored.name in initializers):
        given = onnx.numpy_helper.from_array(initializers[stored.name], stored.name)
        expected, came = (f"{tensors.type_name(tensor.data_type)} {list(tensor.dims)}" for tensor in (stored, given))
        if expected != came:
            raise InvalidArgument(f"the initializer {stored.name!r} must be {expected}, got {came}")
        stored.CopyFrom(given)
    return model


def _locations(model: onnx.ModelProto) -> list[tuple[onnx.TensorProto, onnx.StringStringEntryProto]]:
    entries = ((tensor, entry) for tensor in reader.external_tensors(model) for entry in tensor.external_data)
    return [(tensor, entry) for tensor, entry in entries if entry.key == "location"]


def header(model: onnx.ModelProto, folder: Path | None, files_in_memory: Container[str]) -> Artifact:
    """What can be said about the model without compiling it."""
    Translator(model, folder).check_supported()
    external = {os.path.normpath(entry.value): tensor for tensor, entry in _locations(model)}
    for location, tensor in external.items():
        if location not in files_in_memory:
            tensors.external_path(tensor, folder)  # it refuses a file that is missing, or outside the folder
    denotations = {
        value.name: [dim.denotation for dim in value.type.tensor_type.shape.dim] for value in model.graph.input
    }
    signature = {**reader.signature(model), "denotations": denotations, "weights": _float_weights(model)}
    return Artifact({"signature": signature, "external": [*external]})


def _float_weights(model: onnx.ModelProto) -> list[dict[str, Any]]:
    """The initializers that can have gradients, declared as inputs are."""
    declared = []
    for name, weight in structure.weights_of(model.graph).items():
        dtype = tensors.DTYPES.get((weight if isinstance(weight, onnx.TensorProto) else weight.values).data_type)
        if isinstance(name, str) and dtype is not None and ir.dtypes.is_float(dtype):
            declared.append({"name": name, "dtype": dtype.name, "sizes": list(weight.dims)})
    return declared


class Compiler:
    """Not for two threads at once, even as separate objects: dimensions are interned in one table."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None, renamed: Mapping[str, str] | None = None) -> None:
        """`folder` holds the external data, under the model's own names or those in `renamed`."""
        if renamed:
            for _, entry in _locations(model):
                entry.value = renamed.get(os.path.normpath(entry.value), entry.value)
        self.model, self.folder = model, folder
        self.translator = Translator(model, folder)

    def embed(self) -> bool:
        """Move any external data into the model, and tell whether it had some."""
        store, external = tensors.Store(self.folder), reader.external_tensors(self.model)
        for tensor in external:
            tensor.CopyFrom(onnx.numpy_helper.from_array(store.array(tensor), tensor.name))
        return bool(external)

    def save(self, path: Path) -> None:
        """Write the model, with any external data in one file beside it."""
        external, weights = self.embed(), path.with_name(f"{path.name}.data")
        if external:
            weights.unlink(missing_ok=True)  # onnx would append to it
        onnx.save(self.model, path, "protobuf", save_as_external_data=external, location=weights.name)

    def weights(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The stored values of these initializers."""
        store, stored = tensors.Store(self.folder), structure.weights_of(self.model.graph)
        return {name: np.array(store.array(stored[name]), order="C") for name in names}

    def _outputs(self, variant: Variant, inputs: dict[str, ir.Tensor]) -> list[ir.Tensor]:
        if variant.gradients is None:
            return self.translator.outputs(inputs)
        seeded, wrt = variant.gradients
        cotangents = [inputs.pop(name) for name, _, _ in variant.inputs[-len(seeded) :]]
        inputs |= {name: autodiff.variable(inputs[name]) for name in wrt}
        outputs = dict(zip((y.name for y in self.model.graph.output), self.translator.outputs(inputs), strict=True))
        for number, name in enumerate(seeded):
            with current_trace().at(f"the output {name!r}"):
                cotangents[number] = ir.conform(cotangents[number], outputs[name].shape, f"the gradient of {name!r}")
        return autodiff.vjp([outputs[name] for name in seeded], cotangents, [inputs[name] for name in wrt])

    def trace(self, variant: Variant) -> ir.Graph:
        return trace(variant, functools.partial(self._outputs, variant))

    @budget.compilation()
    def plan(self, variant: Variant, target: Target) -> Plan:
        return plan(self.trace(variant), target, variant.exact)

    def program(self, variant: Variant, target: Target | Generator) -> Artifact:
        return program(variant, target, functools.partial(self._outputs, variant))


@budget.compilation()
def trace(variant: Variant, function: Outputs) -> ir.Graph:
    named: dict[str, ir.Symbol] = {}

    def declared(name: str, axis: int, size: int | str | None) -> ir.Dim:
        if isinstance(size, int):
            return size
        symbol = ir.Symbol(size or f"{name}[{axis}]", 0, ir.dims.MAX_EXTENT)
        return named.setdefault(size, symbol) if size and variant.optimistic else symbol

    shapes = [[declared(name, *axis) for axis in enumerate(sizes)] for name, _, sizes in variant.inputs]
    graph, alike = _trace_with(variant, function, shapes)
    # Sizes that are assumed equal become one symbol, or kernels could not merge their loops.
    unified = shapes
    for pair in alike:
        places = [[(i, j) for i, shape in enumerate(shapes) for j, n in enumerate(shape) if n is size] for size in pair]
        if all(places) and not any(isinstance(size, int) for size in pair):
            kept, dropped = (unified[i][j] for (i, j), *_ in places)
            unified = [[kept if size is dropped else size for size in shape] for shape in unified]
    return graph if unified is shapes else _trace_with(variant, function, unified)[0]


def _trace_with(
    variant: Variant, function: Outputs, shapes: Sequence[Sequence[ir.Dim]]
) -> tuple[ir.Graph, list[tuple[ir.Dim, ir.Dim]]]:
    declared = zip(variant.inputs, shapes, strict=True)
    inputs = {name: ir.placeholder(name, shape, np.dtype(dtype)) for (name, dtype, _), shape in declared}
    hints: dict[ir.Symbol, int] | None = None
    if variant.shapes is not None:
        fed = (pair for name, x in inputs.items() for pair in zip(x.shape, dict(variant.shapes)[name], strict=True))
        hints = {symbol: size for symbol, size in reversed(list(fed)) if isinstance(symbol, ir.Symbol)}
    with ir.Trace(variant.optimistic, hints=hints) as traced:
        outputs = function({**inputs, **_pinned(variant, inputs)})
    return traced.graph(list(inputs.values()), outputs), traced.alike


@budget.compilation()
def plan(graph: ir.Graph, target: Target, exact: bool) -> Plan:
    return make_plan(graph, Selector(target, exact))


@budget.compilation()
def program(variant: Variant, target: Target | Generator, function: Outputs) -> Artifact:
    """The program, or a description that says what it "needs" from a feed before it can be made."""
    try:
        graph = trace(variant, function)
        inferred = describe_outputs(graph, variant)
        if isinstance(target, Target):
            artifact = compile_plan(plan(graph, target, variant.exact), target)
        else:
            device = target.selector if variant.exact else Cheapened(target.selector)
            artifact = lower.compile_plan(make_plan(graph, device), target)
    except NeedsFeed as needs:
        return Artifact({"needs": sorted(needs.names)})
    except MemoryError as error:
        raise Fail(f"out of memory while compiling ({error})") from None
    return artifact._replace(description={**artifact.description, "inferred": inferred})


def describe_outputs(graph: ir.Graph, variant: Variant) -> list[dict[str, Any]]:
    names: dict[ir.Dim, int | str | None] = {}
    for tensor, (_, _, sizes) in zip(graph.inputs, variant.inputs, strict=True):
        names.update(zip(tensor.shape, sizes, strict=True))
    return [
        {
            "type": f"tensor({tensors.type_name(tensors.TYPE_NUMBERS[output.dtype])})",
            "shape": [size if isinstance(size, int) else names.get(size) for size in output.shape],
        }
        for output in graph.outputs
    ]


def _pinned(variant: Variant, inputs: Mapping[str, ir.Tensor]) -> dict[str, Any]:
    shapes = dict(variant.shapes or ())
    return {
        name: ir.constant(np.frombuffer(bytes.fromhex(data), inputs[name].dtype).reshape(shapes[name]))
        for name, data in variant.values
    }
