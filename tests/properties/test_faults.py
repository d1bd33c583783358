"""Small graphs that were once compiled wrongly, and proof that the harness would notice."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from properties.guarded import compiled

from onnxjit import ir
from onnxjit.ir.dtypes import F32
from onnxjit.ir.evaluate import evaluate


def both_ways(function, *feed):
    """The result from the evaluator, and from compiled code."""
    inputs = [ir.placeholder("x", array.shape, array.dtype) for array in feed]
    with ir.Trace() as trace:
        graph = trace.graph(inputs, [function(*inputs)])
    return evaluate(graph, feed)[0], compiled(graph)(feed)[0]


def test_scattered_lanes_that_collide_only_in_later_rows_all_count():
    def scattered(x):
        row, column = ir.coordinates([2, 16])
        return ir.scatter(x, [column * (1 - row)], ir.full([2, 16], 1, F32), "add")

    for result in both_ways(scattered, np.zeros(16, np.float32)):
        assert result.tolist() == [17] + [1] * 15


def test_an_uncentred_norm_keeps_the_finite_neighbours_of_infinity():
    for result in both_ways(lambda x: ir.normalize(x, [0], 0.1, centre=False), np.float32([1, np.inf])):
        np.testing.assert_array_equal(result, [0, np.nan])


def test_a_loop_that_never_runs_gives_scans_the_sizes_of_its_first_iteration():
    def scans(x, count):
        return ir.loop(count, None, [x], lambda _, states: (ir.constant(True), [states[0][1:]], states))[1]

    for result in both_ways(scans, np.zeros(3, np.float32), np.array(0)):
        assert result.shape == (0, 3)


@pytest.mark.parametrize(("at_end", "start"), [(True, 1), (False, -1)])
def test_the_fences_catch_a_read_one_element_outside(at_end, start):
    script = f"""if True:
        import resource, numpy as np
        from onnxjit import ir
        from properties.guarded import compiled
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        x = ir.placeholder("x", [5], ir.dtypes.F32)
        with ir.Trace() as trace:
            graph = trace.graph([x], [ir.movement.strided(x, [{start}], [5])])
        compiled(graph)([np.zeros(5, np.float32)], 1, {at_end})"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=False).returncode < 0
