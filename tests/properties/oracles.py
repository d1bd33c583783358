"""Second opinions on a model's outputs."""

import io
import signal

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from peer import onnxruntime

from onnxjit import ir
from onnxjit.errors import Error
from onnxjit.frontend import interface
from onnxjit.frontend.translate import Translator
from onnxjit.ir import dtypes
from onnxjit.ir.evaluate import evaluate

TOLERANCES = {8: 1e-4, 4: 1e-3, 2: 2e-2, 1: 0.13}  # of the largest element, by the size of a float
REFERENCE_SECONDS = 0.3  # of CPU time: it loops in Python


def agree(outputs, others):
    def close(a, b):
        if not isinstance(b, np.ndarray | np.generic) or (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        if not dtypes.is_float(a.dtype):
            return np.array_equal(a, b)
        tolerance, a, b = TOLERANCES[a.dtype.itemsize], a.astype(np.float64), b.astype(np.float64)
        return np.allclose(a, b, 0, tolerance * np.abs(b[np.isfinite(b)]).max(initial=1), equal_nan=True)

    return (
        len(outputs) == len(others)
        and all(isinstance(a, np.ndarray) for a in outputs)
        and all(map(close, outputs, others))
    )


def primitives(model, feed):
    """Our operators on NumPy, with every input known and no pass or kernel. None if only a run can tell."""
    if not all(interface.is_plain(x.type) for x in (*model.graph.input, *interface.outputs(model))):
        return None
    is_fourier = any(node.op_type in ("DFT", "STFT") for node in model.graph.node)
    if is_fourier and any(np.isinf(x).any() for x in feed.values()):
        return None  # each algorithm gives its own mix of NaN and infinities
    with ir.Trace(optimistic=False) as trace:
        try:
            outputs = Translator(model, None).outputs({name: ir.constant(x) for name, x in feed.items()})
        except Error:
            return None
    graph = trace.graph([], outputs)
    return None if any(node.primitive == "seed" for node in graph.nodes()) else evaluate(graph, [])


def _too_slow(*_):
    raise TimeoutError


def reference(model, feed):
    """ONNX's own evaluator, or None if it cannot run the model."""
    signal.signal(signal.SIGVTALRM, _too_slow)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, REFERENCE_SECONDS)
        return ReferenceEvaluator(model).run(None, {name: x.copy() for name, x in feed.items()})
    except Exception:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def is_undefined(model, feed):
    """Whether it has an infinite attribute, or casts a float to an integer type that lacks it.

    ONNX defines neither, so engines that agree there only share a formula or a processor.
    """
    if any(np.isinf(attribute.f) for node in model.graph.node for attribute in node.attribute):
        return True
    with np.errstate(invalid="log", call=(log := io.StringIO())):
        reference(model, feed)
    return "in cast" in log.getvalue()


def peer(model, feed):
    """onnxruntime, which gets only what ONNX's shape inference finds sound. None if it cannot run the model."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    except Exception:
        return None
