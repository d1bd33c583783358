"""Running compiled code in memory that shows its mistakes: fenced by unreadable pages, and full of NaN."""

import contextlib
import ctypes
import functools
import mmap
from dataclasses import replace
from unittest import mock

import numpy as np

from onnxjit import compiler
from onnxjit.backends.cpu import targets
from onnxjit.backends.cpu.compile import compile_plan, compile_support
from onnxjit.backends.cpu.select import Selector
from onnxjit.ir.plan import Allocate
from onnxjit.passes.pipeline import make_plan
from onnxjit.runtime import cache, linker, memory
from onnxjit.runtime.program import Call, Program

FENCE = 64 * mmap.PAGESIZE
HOST = targets.supported()[0]
# An instruction set that the host lacks still decides the vectors and tiles: LLVM splits them to fit.
_SHAPING = ("name", "vector_bytes", "registers", "multiplies_by_lane")
TARGETS = [
    target
    if target in targets.supported()
    else HOST._replace(dot_product="", **{field: getattr(target, field) for field in _SHAPING})
    for target in targets.TARGETS.values()
    if target in targets.supported() or not target.dot_product
]
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced(size, at_end=True):
    """`size` bytes of NaN whose end, or else start, touches memory that cannot be read."""
    room = size + -size % mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, room + 2 * FENCE), np.uint8)
    block[FENCE : FENCE + room] = 0xFF
    for start in (0, FENCE + room):
        assert _mprotect(memory.address(block) + start, FENCE, 0) == 0
    return block[FENCE + (room - size) * at_end :][:size]


def _fenced_copy(array, at_end):
    copy = fenced(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _with_cells_apart(plan):
    """Each cell of the arena as a segment of its own, so that it gets its own fences."""
    apart = ([Allocate([cell]) for cell in step.cells] if isinstance(step, Allocate) else [step] for step in plan.steps)
    return replace(plan, steps=[step for steps in apart for step in steps])


@functools.cache
def _support():
    return linker.Support(compile_support(HOST).code)


def compiled(graph, target=HOST, exact=False):
    """`run(feed, threads, at_end)`, which gives the graph's outputs."""
    artifact = compile_plan(_with_cells_apart(make_plan(graph, Selector(target, exact))), target)

    def run(feed, threads=1, at_end=True):
        moved = artifact._replace(weights=_fenced_copy(artifact.weights, at_end))
        program = Program(moved, _support(), len(feed), threads)
        inputs = [_fenced_copy(array, at_end) for array in feed]
        with mock.patch.object(memory, "aligned", functools.partial(fenced, at_end=at_end)):
            outputs = program.run(Call(program, [array.shape for array in feed]), inputs)
        assert [array.tobytes() for array in inputs] == [array.tobytes() for array in feed], "the feed was changed"
        return outputs

    return run


@contextlib.contextmanager
def sessions(at_end, largest):
    """Inside, every session is compiled anew and fenced, and a block of more than `largest` bytes cannot be had."""
    plain_run = Program.run

    def allocate(size):
        if size > largest:
            raise MemoryError
        return fenced(size, at_end)

    def fetch(_, build):
        artifact = build()
        return artifact._replace(weights=_fenced_copy(artifact.weights, at_end))

    def run(program, call, feed, *options):
        call.outputs = None  # so that they are allocated by the program, and not by NumPy
        program._idle.clear()
        inputs = [_fenced_copy(array, at_end) for array in feed]
        outputs = plain_run(program, call, inputs, *options)
        assert [array.tobytes() for array in inputs] == [array.tobytes() for array in feed], "the feed was changed"
        return outputs

    with (
        mock.patch.object(compiler, "make_plan", lambda *arguments: _with_cells_apart(make_plan(*arguments))),
        mock.patch.object(cache, "fetch", fetch),
        mock.patch.object(memory, "aligned", allocate),
        mock.patch.object(Program, "run", run),
    ):
        yield
