"""What an optimistic trace assumes about sizes."""

import numpy as np
from models import noise

from onnxjit import ir
from onnxjit.ir.evaluate import evaluate


def test_a_slice_of_one_element_is_assumed_to_broadcast():
    with ir.Trace(optimistic=True) as trace:
        x = ir.placeholder("x", [ir.Symbol(name, 0, ir.dims.MAX_EXTENT) for name in "nm"], ir.dtypes.F32)
        graph = trace.graph([x], [x - x[:, :1]])
    value = noise(3, 4)
    np.testing.assert_array_equal(evaluate(graph, [value])[0], value - value[:, :1])
