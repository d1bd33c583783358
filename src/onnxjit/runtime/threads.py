"""How many threads to use by default."""

import contextlib
import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def available() -> int:
    """The processors that this process may run on, or its container's quota if that is less."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count
