"""The NEON kernels keep their inner loops in registers."""

import importlib
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
inner_loops = importlib.import_module("inner_loops")


@pytest.mark.parametrize("kernel", inner_loops.KERNELS)
def test_no_inner_loop_spills(kernel):
    loops = inner_loops.vector_loops(kernel)
    assert max(inner_loops.count(loop, "^fmla") for loop in loops) >= 24
    assert [loop for loop in loops if inner_loops.spills(loop)] == []
