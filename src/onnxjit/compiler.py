"""From a model file to a program: the front end, the passes and a back end. Only a cache miss imports this."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxjit import ir
from onnxjit.backends.cpu.compile import compile_plan
from onnxjit.backends.cpu.select import Selector
from onnxjit.backends.cpu.targets import Target
from onnxjit.frontend import reader
from onnxjit.frontend.translate import Translator
from onnxjit.ir.plan import Plan
from onnxjit.ir.values import NeedsFeed
from onnxjit.passes.pipeline import make_plan
from onnxjit.runtime.artifact import Artifact
from onnxjit.runtime.variant import Variant

_lock = threading.Lock()  # dimensions are interned in one table, and LLVM compiles one module at a time anyway


class Compiler:
    def __init__(self, data: bytes, folder: Path | None) -> None:
        self.model, self.folder = reader.parse(data), folder
        self.translator = Translator(self.model, folder)
        self.translator.check_supported()

    def header(self) -> Artifact:
        """What can be said about the model without compiling it."""
        external = reader.external_files(self.model, self.folder)
        names = [os.path.relpath(path, self.folder) for path in external]
        return Artifact({"signature": reader.signature(self.model), "external": names})

    def trace(self, variant: Variant) -> ir.Graph:
        named: dict[str, ir.Symbol] = {}
        hints: dict[ir.Symbol, int] = {}
        inputs = {}
        for name, dtype, sizes in variant.inputs:
            shape: list[ir.Dim] = []
            for axis, size in enumerate(sizes):
                if isinstance(size, int):
                    shape.append(size)
                    continue
                symbol = ir.Symbol(size or f"{name}[{axis}]", 0, ir.dims.MAX_EXTENT)
                shape.append(symbol := named.setdefault(size, symbol) if size and variant.optimistic else symbol)
                if variant.shapes is not None:
                    hints.setdefault(symbol, dict(variant.shapes)[name][axis])
            inputs[name] = ir.placeholder(name, shape, np.dtype(dtype))
        with ir.Trace(variant.optimistic, hints=None if variant.shapes is None else hints) as trace:
            outputs = self.translator.outputs({**inputs, **_pinned(variant, inputs)})
        return trace.graph(list(inputs.values()), outputs)

    def plan(self, variant: Variant, target: Target) -> Plan:
        return make_plan(self.trace(variant), Selector(target, variant.exact))

    def program(self, variant: Variant, target: Target) -> Artifact:
        """The program, or a description that says what it "needs" from a feed before it can be made."""
        with _lock:
            try:
                return compile_plan(self.plan(variant, target), target)
            except NeedsFeed as needs:
                return Artifact({"needs": sorted(needs.names)})


def _pinned(variant: Variant, inputs: Mapping[str, ir.Tensor]) -> dict[str, Any]:
    shapes = dict(variant.shapes or ())
    return {
        name: ir.constant(np.frombuffer(bytes.fromhex(data), inputs[name].dtype).reshape(shapes[name]))
        for name, data in variant.values
    }
