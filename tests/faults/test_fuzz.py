"""A slice of what `tests/fuzz.py` does at length."""

import subprocess
import sys
from pathlib import Path

QUICK, FULL = 150, 3000


def test_no_crash_and_no_wrong_value(request):
    count = FULL if request.config.getoption("full") else QUICK
    command = [sys.executable, Path(__file__).parents[1] / "fuzz.py", "--cases", str(count)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    for outcome in (
        "generated: feed matches NumPy",
        "NumPy and another engine",
        "damaged: model refused",
    ):
        assert outcome in result.stdout
