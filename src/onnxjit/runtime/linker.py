"""Loading object files into the process."""

import ctypes
import functools
import io
import itertools
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence

import llvmlite.binding as llvm

from onnxjit.runtime import llvm_lock

LINKS_PER_JIT = 32  # a JIT keeps about 10 kB of each link for as long as it lives
_LENGTH_BYTES = 8

_numbers = itertools.count()
llvm_lock.guard_fork_and_exit()


@functools.lru_cache(1)
def _jit(generation: int) -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps each section by itself, and aborts if two of them land more than 2 GB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)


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


def archive(objects: Sequence[bytes]) -> bytes:
    """Object files as one string, each after its length."""
    return b"".join(len(code).to_bytes(_LENGTH_BYTES) + code for code in objects)


def _members(archived: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(archived)
    while length := stream.read(_LENGTH_BYTES):
        yield stream.read(int.from_bytes(length))


def link(objects: Iterable[bytes], *names: str) -> Library:
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name in names:
        builder.export_symbol(name)
    number = next(_numbers)
    jit = _jit(number // LINKS_PER_JIT)
    return Library(builder.link(jit, f"library{number}"), jit)


@functools.lru_cache(16)
def link_program(archived: bytes) -> Library:
    """The library of a program's "entry". Sessions on one model share it."""
    return link(_members(archived), "entry")


_never_unloaded: list[Library] = []


class Support:
    """The code that all programs share. It is never unloaded, since the pool's threads run it."""

    def __init__(self, code: bytes) -> None:
        library = link([code], "call", "call_python", "check_signals", "parallel", "forget_workers")
        _never_unloaded.append(library)
        self.parallel = library["parallel"]
        self.call_python, self.check_signals = library["call_python"], library["check_signals"]
        self.call = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(library["call"])
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library["forget_workers"]))
