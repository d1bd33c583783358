"""Profiles in Chrome's trace format, with onnxruntime's categories."""

import json
import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from onnxjit.errors import Fail

MAX_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str) -> None:
        now = self.start_time_ns = time.time_ns()
        self.path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{now // 1000 % 10**6:06}.json"
        self._origin = time.perf_counter_ns()
        self._events: list[dict[str, Any]] = []

    def _add(self, category: str, name: str, start_ns: int, duration_ns: int, **details: Any) -> None:
        if len(self._events) < MAX_EVENTS:
            where = {"pid": os.getpid(), "tid": threading.get_native_id()}
            when = {"ts": (start_ns - self._origin) / 1000, "dur": duration_ns / 1000}
            self._events.append({"cat": category, "name": name, "ph": "X", **where, **when, "args": details})

    def record(self, name: str, start_ns: int, stages: Sequence[Mapping[str, Any]] = ()) -> None:
        """Something that ends now, and the stages that it ran."""
        for stage in stages:
            label, times = f"{stage['name']}_kernel_time", (stage["start_ns"], stage["duration_ns"])
            details = {key: stage[key] for key in ("nodes", "operations", "bytes") if key in stage}
            self._add("Node", label, *times, op_name=stage["kind"], **details)
        self._add("Session", name, start_ns, time.perf_counter_ns() - start_ns)

    def write(self) -> str:
        try:
            with open(self.path, "w") as file:
                json.dump(self._events, file)
        except OSError as error:
            raise Fail(f"cannot write the profile {self.path!r}: {error.strerror}") from None
        return self.path
