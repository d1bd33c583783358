"""What a GPU back end supplies at compile time. `runtime.gpu.driver` has the other half.

    graph ─ Generator.selector ─▶ Plan ─ Generator.launches ─▶ launches ─ Generator.build ─▶ Artifact

`lower.compile_plan(plan, generator)` takes the last two steps. A `Kernel` has one of these kinds, with the
operands and attributes of the primitive of that name (see `ir.anchors` and `ir.evaluate`):

    loop        no operands: `output` at every index
    scatter     the same, but elements may collide, and the last one wins or a combiner joins them
    reduce, normalize, softmax, scan, argsort, window, matmul, conv, attention, recurrent, forest

A kernel whose output is empty is never launched, but an operand may be empty when the output is not.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from onnxjit.ir import Dim, Symbol, dtypes
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Buffer
from onnxjit.passes.pipeline import Device

# Zero at the start of a run. A kernel that meets a bad index changes word 0 from 0 to its `Message` with an atomic
# compare-and-swap (of the word or of its low half), and if that succeeds stores the index and the axis's size in
# words 1 and 2. It skips the access and carries on, as do later kernels.
STATUS = Buffer(dtypes.I64, (3,))
# The value of a `Seed`. It is in memory so that a recorded launch sees a new one in each run.
SEED = Buffer(dtypes.I64, (1,))


class Scratch(Buffer):
    """Uninitialised memory that the launches of one `Kernel` share. It costs nothing unless one that runs takes it."""


@dataclass(frozen=True)
class Message:
    """An error's text, with a {} for each of two values. The kernel gets a positive number in its place."""

    text: str


Argument: TypeAlias = Buffer | Dim | Message  # a pointer that is aligned to 16 bytes, or an integer within int64


@dataclass(frozen=True)
class Launch:
    """It is skipped if its condition, or an extent of its grid, is 0. Dims may use any symbol of the model."""

    code: Hashable  # the back end's own. Equal codes are built once, so keep names and addresses out of it.
    grid: tuple[Dim, ...]
    arguments: Sequence[Argument]
    condition: Dim = 1


@dataclass(frozen=True)
class Repeat:
    """The launches in turn, for each value of `index` below its extent. Their dims may use it."""

    index: Symbol
    launches: Sequence[Launch]


class Generator(Protocol):
    @property
    def selector(self) -> Device:
        """Usually `select.Selector`, or a subclass."""

    def launches(self, kernel: Kernel) -> Sequence[Launch | Repeat]:
        """What carries out the kernel, in order. An `Unsupported` from here gets the node's name put before it."""

    def build(self, codes: Sequence[Any]) -> tuple[bytes, list[Any]]:
        """Compile a program's distinct codes: bytes for them all, and JSON values for each. `Driver.load` gets both."""
