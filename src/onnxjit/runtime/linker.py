"""Loading object files into the process."""

import atexit
import ctypes
import functools
import itertools
import os
import weakref

import llvmlite.binding as llvm

LINKS_PER_JIT = 32  # a JIT keeps about 10 kB of each link for as long as it lives

_numbers = itertools.count()

# Any thread that drops a session calls into LLVM. The child of a fork must not find its lock taken.
_llvm_lock = llvm.ffi.lib._lock._lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_llvm_lock.acquire, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
    )


class _LastAtExit:
    """Keeps daemon threads out of LLVM, which would crash as its globals are destroyed under them.

    It acts when `atexit` drops it, since by then the other handlers, which may still need LLVM, have run.
    """

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:
            _llvm_lock.acquire()


atexit.register(_LastAtExit())


@functools.lru_cache(1)
def _jit(generation: int) -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def _unload(tracker: llvm.ResourceTracker, jit: llvm.LLJIT) -> None:
    """It takes `jit` so that this outlives the code in it."""
    tracker.close()


class Library:
    """Gives the address of each name. Dropping it unloads the code."""

    def __init__(self, tracker: llvm.ResourceTracker, jit: llvm.LLJIT) -> None:
        self._tracker = tracker
        weakref.finalize(self, _unload, tracker, jit).atexit = False  # a run may be in flight at exit

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]


def link(code: bytes, *names: str) -> Library:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    number = next(_numbers)
    jit = _jit(number // LINKS_PER_JIT)
    return Library(builder.link(jit, f"library{number}"), jit)


@functools.lru_cache(16)
def link_program(code: bytes) -> Library:
    """The library of a program's "entry". Sessions on one model share it."""
    return link(code, "entry")


_never_unloaded: list[Library] = []


class Support:
    """The code that all programs share. It is never unloaded, since the pool's threads run it."""

    def __init__(self, code: bytes) -> None:
        library = link(code, "call", "call_python", "check_signals", "parallel", "forget_workers")
        _never_unloaded.append(library)
        self.parallel = library["parallel"]
        self.call_python, self.check_signals = library["call_python"], library["check_signals"]
        self.call = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(library["call"])
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library["forget_workers"]))
