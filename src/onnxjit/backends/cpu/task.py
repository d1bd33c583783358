"""A task: the function that the thread pool calls for each share of a stage's work."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from onnxjit.backends.cpu.language import Function, Module
from onnxjit.backends.cpu.values import Pointer, Value
from onnxjit.ir import Dim, DType, Symbol, dims
from onnxjit.ir.dtypes import I64, U8
from onnxjit.ir.scalar import Buffer
from onnxjit.runtime import abi

THREADS = Symbol("threads", 1, abi.MAX_THREADS)
CONTEXT = Symbol("context")  # the address of the run's context
NEXT_OPENING = tuple(Symbol(f"next {name}") for name in ("address", "stride", "size"))
CACHE_LINE = 64
TASK_CYCLES = 6000  # handing less than this to another thread costs more than it saves
TASKS_PER_THREAD = 4  # so that threads that finish early can help the others


@dataclass(frozen=True)
class Message:
    """An argument that stands for the number of this error message."""

    text: str


@dataclass(frozen=True)
class Opening:
    """The weights that a stage reads first: thread t reads `size` bytes, from `t * stride` bytes into `buffer`."""

    buffer: Buffer
    stride: Dim
    size: Dim


@functools.cache
def lane_symbol(width: int) -> Symbol:
    return Symbol(f"lane{width}", extent=width)


@dataclass(frozen=True)
class Lanes:
    """A vector's place on an axis: `width` lanes from `first`, of which `count` exist."""

    first: Dim
    width: int
    count: Dim

    @property
    def index(self) -> Dim:
        return self.first if self.width == 1 else self.first + lane_symbol(self.width)

    def overlapping(self, extent: Dim) -> Lanes:
        """For work that may be repeated: a whole vector that ends at `extent`, which is quicker than a partial one."""
        is_partial = self.count != self.width
        fits = is_partial and dims.nonnegative(extent - self.width)
        return Lanes(extent - self.width, self.width, self.width) if fits else self


SINGLE = Lanes(0, 1, 1)


def task_count(units: Dim, cycles: Dim, per_thread: int = TASKS_PER_THREAD) -> Dim:
    """Into how many tasks to split work of about `cycles`. It is a multiple of the threads where it can be."""
    wanted = dims.clamp(cycles // TASK_CYCLES, 1, THREADS * per_thread)
    even = dims.maximum(wanted // THREADS * THREADS, dims.minimum(wanted, THREADS))
    return 1 if wanted == 1 else dims.minimum(even, dims.maximum(units, 1)) if units != 0 else 0


class Task(Function):
    """Buffers and symbols become arguments as they are first used, so equal kernels have equal text."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.opening: Opening | None = None
        self._block_of_arguments = self.pointer_parameter(I64)
        self.number = self.integer_parameter()
        self._scratch = self.pointer_parameter(U8)
        self.arguments: dict[Hashable, str] = {}
        self.count: Dim = 1  # of tasks
        self.scratch_bytes: Dim = 0
        self.changing: set[Buffer] = set()  # buffers in which the task reads the very elements that it writes
        self.streams = False  # whether whole vectors are now stored past the caches

    def _argument(self, key: Hashable, kind: str) -> str:
        if key not in self.arguments:
            place = self.hoisted(f"getelementptr i64, {self._block_of_arguments}, i64 {len(self.arguments)}")
            self.arguments[key] = self.hoisted(f"load {kind}, ptr {place}")
        return self.arguments[key]

    def free_symbol(self, symbol: Symbol) -> Value:
        if symbol.extent is not None:
            assert isinstance(symbol.extent, int) and symbol is lane_symbol(symbol.extent), symbol
            lanes = ", ".join(f"i64 {lane}" for lane in range(symbol.extent))
            return Value(self, f"<{lanes}>", I64, symbol.extent)
        return Value(self, self._argument(symbol, "i64"), I64)

    def buffer(self, buffer: Buffer) -> Pointer:
        return Pointer(self, self._argument(buffer, "ptr"), buffer.dtype, invariant=buffer not in self.changing)

    def passed(self, dim: Dim) -> Dim:
        """A dimension that is at least 0, which the entry point works out once for all the tasks."""
        if isinstance(dim, int):
            return dim
        symbol = Symbol("passed")
        self.known.maps[-1][symbol] = Value(self, self._argument(dim, "i64"), I64)
        return symbol

    def upcoming(self, start: Pointer, size: Dim, is_finishing: Dim) -> tuple[Pointer, Dim]:
        """The bytes to prefetch: those given, or the next stage's `opening` as the thread's last task finishes."""
        address, stride, length = (Value(self, self._argument(key, "i64"), I64) for key in NEXT_OPENING)
        thread, later = (self.let((self.number + step) * THREADS // self.passed(self.count)) for step in (0, 1))
        moves_on = self.value(is_finishing * dims.less(thread, later)).differs(0)
        chosen = moves_on.select(address + stride * thread, start.address())
        return self.pointer(chosen, U8), self.symbol(moves_on.select(length, size))

    def share_out(self, routine: str, tasks: Dim, *arguments: Dim | Value) -> None:
        """Call `routine(arguments, task, _)` for each of `tasks`, on the pool if this stage has left it free.

        Each has a thread, so there must be no more than THREADS.
        """
        block, context = self.array(I64, len(arguments)), self.pointer(self.value(CONTEXT), I64)
        for at, argument in enumerate(arguments):
            block[at] = argument
        self.call(self.pointer(context[abi.PARALLEL], U8), f"ptr @{routine}", block, tasks, tasks, "ptr null", 0)

    def scratch(self, dtype: DType, count: Dim) -> Pointer:
        """Memory of the thread's own. It holds whatever was last left there."""
        pointer = (self._scratch + self.passed(self.scratch_bytes)).view(dtype)
        self.scratch_bytes += dims.round_up(count * dtype.itemsize, CACHE_LINE)
        return pointer

    def divide(self, units: Dim, cycles: Dim, per_thread: int = TASKS_PER_THREAD) -> tuple[Dim, Dim]:
        """Split `units` of work among tasks, and return the range of this one."""
        self.count = task_count(units, cycles, per_thread)
        return self.part(self.passed(units), self.passed(self.count), self.number)

    def vectors(
        self, extent: Dim, width: int, first: Dim = 0, end: Dim | None = None, together: int = 1
    ) -> Iterator[Lanes]:
        """The vectors that cover an axis, or those numbered [first, end): whole ones in a loop, then the rest."""
        whole = self.let(extent // width)
        stop = whole if end is None else self.let(dims.minimum(end, whole))
        if together > 1:
            groups = self.let(dims.maximum(stop - first, 0) // together)
            for group in self.loop(groups):
                for later in self.lockstep(range(together)):
                    yield Lanes((first + group * together + later) * width, width, width)
            first += groups * together
        for vector in self.loop(first, stop):
            yield Lanes(vector * width, width, width)
        if extent % width != 0:
            rest = self.let(extent % width, width)
            with self.when(dims.less(0, rest) * (1 if end is None else dims.less(whole, end))):
                yield Lanes(whole * width, width, rest)

    def fail(self, message: str, *values: Dim | Value) -> None:
        """Make the run end with an error once this stage is over. The first failure is the one reported."""
        context = self.pointer(self.value(CONTEXT), I64)
        with self.when((context + abi.STATUS).replace_if(0, Value(self, self._argument(Message(message), "i64"), I64))):
            for at, value in enumerate(values):
                context[abi.VALUES + at] = value
