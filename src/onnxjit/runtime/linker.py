"""Loading object files into the process."""

import ctypes
import functools
import itertools
import os
from typing import Any

import llvmlite.binding as llvm

_numbers = itertools.count()


@functools.cache
def _jit() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def link(code: bytes, *names: str) -> Any:
    """A library that gives the address of each name. Dropping it unloads the code."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    return builder.link(_jit(), f"library{next(_numbers)}")


@functools.lru_cache(16)
def link_program(code: bytes) -> Any:
    """The library of a program's "entry". Recent ones are shared, as LLVM keeps about 10 kB of each link for good."""
    return link(code, "entry")


class Support:
    """The code that all programs share. It is never unloaded, since the pool's threads run it."""

    def __init__(self, code: bytes) -> None:
        library = link(code, "call", "parallel", "forget_workers")
        library.detach()
        self.parallel: int = library["parallel"]
        self.call = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(library["call"])
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library["forget_workers"]))
