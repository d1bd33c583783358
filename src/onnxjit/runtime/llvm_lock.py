"""Which threads may be inside LLVM: several while compiling, none at a fork or at exit."""

import atexit
import os
import threading
from typing import Any

from llvmlite.binding import ffi

_lock = ffi.lib._lock._lock  # llvmlite takes it for every call
_calls_outside_lock: set[threading.Event] = set()


def call_concurrently(function: Any, *arguments: Any) -> Any:
    """Calls LLVM without llvmlite's lock, which is safe on a context and a machine that no other thread uses."""
    ended = threading.Event()
    try:
        with _lock:
            _calls_outside_lock.add(ended)
        return function._cfn(*arguments)
    finally:
        ended.set()
        _calls_outside_lock.discard(ended)


def _close() -> None:
    _lock.acquire()
    for ended in list(_calls_outside_lock):
        ended.wait()


class _LastAtExit:
    """Keeps daemon threads out of LLVM, which would crash as its globals are destroyed under them.

    It acts when `atexit` drops it, since by then the other handlers, which may still need LLVM, have run.
    """

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:
            _close()


def guard_fork_and_exit() -> None:
    """Any thread that drops a session calls into LLVM, and the child of a fork must not find a lock taken."""
    atexit.register(_LastAtExit())
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_close, after_in_parent=_lock.release, after_in_child=_lock.release)
