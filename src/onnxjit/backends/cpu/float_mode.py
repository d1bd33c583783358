"""The processor's floating-point mode, which belongs to each thread."""

import contextlib
from collections.abc import Iterator

from onnxjit.backends.cpu.language import Function
from onnxjit.backends.cpu.values import Value
from onnxjit.ir.dtypes import I32, I64

_X86_DEFAULT, _X86_FLUSH, _X86_STATUS = 0x1F80, 0x8040, 0x3F
_ARM_FLUSH = 1 << 24


@contextlib.contextmanager
def standard(f: Function, flushes_denormals: Value) -> Iterator[None]:
    """Code that rounds to nearest and has no traps. The caller's mode comes back after it."""
    default, flush = (_X86_DEFAULT, _X86_FLUSH) if f.target.architecture == "x86_64" else (0, _ARM_FLUSH)
    callers_mode = current(f)
    adopt(f, flushes_denormals.differs(0).select(f.value(default | flush), default))
    yield
    adopt(f, callers_mode)


def current(f: Function) -> Value:
    if f.target.architecture != "x86_64":
        return f.call_integer("llvm.aarch64.get.fpcr")
    f.call("llvm.x86.sse.stmxcsr", word := f.array(I32, 1))
    return word[0].to(I64) & ~_X86_STATUS


def adopt(f: Function, mode: Value) -> None:
    with f.when(current(f).differs(mode)):  # changing it stalls the pipeline
        if f.target.architecture != "x86_64":
            f.call("llvm.aarch64.set.fpcr", mode)
        else:
            (word := f.array(I32, 1)).store(mode.to(I32))
            f.call("llvm.x86.sse.ldmxcsr", word)
