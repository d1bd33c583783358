"""Comparing with the CPU, and getting at a model's kernels without running them."""

import numpy as np
import onnx

import onnxjit
from onnxjit import compiler
from onnxjit.backends.cuda.codegen import TextGenerator
from onnxjit.backends.cuda.target import H100, Target
from onnxjit.ir import dtypes
from onnxjit.runtime.variant import Variant

CUDA = "CUDAExecutionProvider"
TARGETS = {"sm_90": H100, "sm_80": Target(80, 108, 163 << 10), "sm_61": Target(61, 28, 48 << 10)}
# Narrow types round between operators here, and not on the CPU.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}


def kernels(proto, target=H100, folder=None):
    """The distinct kernels of the program that opening the model would compile."""
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = [(x.name, x.type.tensor_type) for x in proto.graph.input if x.name not in weights]
    declared = [
        (
            name,
            onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name,
            tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in kind.shape.dim),
        )
        for name, kind in inputs
    ]
    program = compiler.Compiler(proto, folder).program(Variant(tuple(declared), False), TextGenerator(target))
    return program.description["kernels"]


def assert_matches_cpu(proto, *feeds):
    ours = onnxjit.InferenceSession(proto.SerializeToString())
    cpu = onnxjit.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    assert ours.get_providers()[0] == CUDA
    for feed in feeds:
        for actual, expected in zip(ours.run(None, feed), cpu.run(None, feed), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if dtypes.is_float(expected.dtype):
                tolerance, (actual, expected) = TOLERANCES[expected.dtype.name], np.float64([actual, expected])
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(actual, expected, 0, tolerance * scale)
            else:
                np.testing.assert_array_equal(actual, expected)
