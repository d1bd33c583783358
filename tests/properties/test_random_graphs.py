"""Seeded random graphs, compiled and fused, against the NumPy evaluator."""

import subprocess
import sys
from pathlib import Path

import pytest
from properties.check import FAMILIES

QUICK, FULL = 16, 160  # seeds for each family


@pytest.mark.parametrize("family", FAMILIES)
def test_random_graphs(family, request):
    count = FULL if request.config.getoption("full") else QUICK
    command = [sys.executable, "-m", "properties.check", family, "0", str(count)]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
