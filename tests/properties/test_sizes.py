"""No size, fed or computed, wraps around into an access outside a buffer."""

import numpy as np
import pytest
from properties.guarded import compiled

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import dims
from onnxjit.ir.dtypes import F32, I64


def program(function):
    """`function(vector, a, b)` compiled, with a and b as sizes that are read from data."""
    inputs = [ir.placeholder("x", [ir.Symbol("n", 0, dims.MAX_EXTENT)], F32), ir.placeholder("sizes", [2], I64)]
    with ir.Trace() as trace:
        run = compiled(trace.graph(inputs, [function(inputs[0], *ir.as_dims(inputs[1]))]))
    return lambda length, *sizes: run([np.arange(length, dtype=np.float32), np.array(sizes)])[0]


# 2**64 + 4 is 4 * 5 * 5581 * 8681 * 49477 * 384773.
@pytest.mark.parametrize(("length", "a", "b"), [(0, 2**32, 2**32), (4, 20 * 5581 * 8681, 49477 * 384773)])
def test_a_reshape_whose_size_wraps_around_is_refused(length, a, b):
    run = program(lambda x, a, b: ir.reshape(x, [a, b])[:2, :1000])
    with pytest.raises(InvalidArgument, match="too large"):
        run(length, a, b)
    np.testing.assert_array_equal(run(6, 3, 2), [[0, 1], [2, 3]])


def test_one_extent_that_wraps_around_is_refused():
    run = program(lambda x, a, b: ir.narrow(x, 0, a * b, 2))
    with pytest.raises(InvalidArgument):
        run(8, 2**32, 2**32)
    np.testing.assert_array_equal(run(8, 2, 3), [6, 7])


def test_a_huge_broadcast_is_refused_even_if_only_a_corner_is_read():
    run = program(lambda x, a, b: ir.reshape(ir.broadcast_to(x, [a, b, x.shape[0]]), [a * b * x.shape[0]])[-3:])
    with pytest.raises(InvalidArgument):
        run(3, 2**39, 2**39)
    np.testing.assert_array_equal(run(3, 2**20, 2**20), [0, 1, 2])


@pytest.mark.parametrize("step", [2**63 - 1, -(2**63), 2**62])
@pytest.mark.parametrize("length", [0, 1, 5])
def test_the_longest_steps_take_one_element(step, length):
    np.testing.assert_array_equal(program(lambda x, *_: x[::step])(length, 0, 0), np.arange(length)[::step])


def test_an_output_may_take_its_shape_from_its_own_values():
    def in_rows(x, *_):
        doubled = x * 2
        return ir.reshape(doubled, [ir.bind(ir.cast(doubled[1], I64), 0), 3])

    np.testing.assert_array_equal(program(in_rows)(6, 0, 0), [[0, 2, 4], [6, 8, 10]])


def test_an_empty_tensor_may_have_large_axes():
    assert program(lambda x, a, b: ir.reshape(x, [a, 0, b]) + 1)(0, 2**20, 2**20).shape == (2**20, 0, 2**20)
