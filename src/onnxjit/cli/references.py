"""The engines that `onnxjit check` compares with. Importing this imports the compiler."""

import importlib.util
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx.reference

from onnxjit import compiler
from onnxjit.api.session import InferenceSession
from onnxjit.api.source import Source
from onnxjit.errors import Fail


def _onnxruntime(model: onnx.ModelProto, source: Source, feed: Mapping[str, Any]) -> list[Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = importlib.import_module("onnxruntime")
    if runtime.InferenceSession is InferenceSession:
        raise Fail("onnxjit is standing in for it in this process")
    options = runtime.SessionOptions()
    options.log_severity_level, options.graph_optimization_level = 4, runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    contents = [content.read() for content in source.external.values()]
    options.add_external_initializers_from_files_in_memory(list(source.external), contents, list(map(len, contents)))
    return runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, dict(feed))


def _evaluator(model: onnx.ModelProto, source: Source, feed: Mapping[str, Any]) -> Any:
    compiler.Compiler(model, source.folder).embed()
    with warnings.catch_warnings(action="ignore"):  # NumPy's, about overflow and NaN
        return onnx.reference.ReferenceEvaluator(model).run(None, dict(feed))


ENGINES = {"onnxruntime": _onnxruntime, "reference": _evaluator}


def best() -> str:
    return "onnxruntime" if importlib.util.find_spec("onnxruntime") else "reference"


def values(engine: str, source: Source, names: Sequence[str], feed: Mapping[str, Any]) -> dict[str, Any]:
    """The named tensors, as that engine computes them."""
    model = compiler.load(source.model.read(), {}, names)
    try:
        return dict(zip(names, ENGINES[engine](model, source, feed), strict=True))
    except Exception as error:  # another engine's errors are of any type
        reason, (other,) = " ".join(str(error).split())[:500], ENGINES.keys() - {engine}
        raise Fail(f"{engine} cannot run the model ({reason}); try --against {other}") from None
