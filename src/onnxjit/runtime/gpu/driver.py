"""What the executor needs from a device. Nothing here imports the compiler, so a warm start stays quick.

The package of a back end, such as `onnxjit.backends.cuda`, exports two functions and imports little until
they are called:

    open_driver(options: Mapping[str, str]) -> Driver
        The device that the provider's options choose. It is called once for each set of options. `device_id` is
        a string of digits, `use_tf32` is "0" or "1", and either may be absent. It raises `Unavailable` or
        `ImportError` if a package, a driver or the device is missing, and ignores options that it does not know.
    generator(driver: Driver) -> onnxjit.backends.gpu.interface.Generator
        The writer of that device's kernels. Only a cache miss calls this.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

ALIGNMENT = 256  # bytes: of each buffer's offset in its block
FOREIGN_ALIGNMENT = 16  # bytes: memory from outside that is aligned to less is copied before a kernel sees it


class Unavailable(Exception):
    """The provider cannot be used. The message is the reason, for the user's warning."""


class Block(Protocol):
    """Device memory. It is freed with its last reference, which the executor keeps while any work needs it."""

    @property
    def address(self) -> int:
        """What DLPack calls `data`. No two live blocks share one, unless they wrap the same memory."""

    @property
    def size(self) -> int: ...


class Pointer(NamedTuple):
    block: Block
    offset: int = 0  # in bytes


class Dispatch(NamedTuple):
    """A launch with numbers for its sizes. No extent of its grid is 0."""

    kernel: Any  # from `Driver.load`
    grid: tuple[int, ...]
    arguments: Sequence[Pointer | int]


class Stream(Protocol):
    """Work that is done in order. One thread uses it at a time, though not always the same thread.

    Sizes are never 0, and host arrays are dense uint8.
    """

    def upload(self, target: Pointer, data: np.ndarray) -> None:
        """`data` stays as it is until the stream is next waited for."""

    def download(self, source: Pointer, into: np.ndarray) -> None:
        """Wait for all earlier work, and then for this copy."""

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        """The two may lie in one block, but do not overlap."""

    def launch(self, dispatch: Dispatch) -> None: ...

    def record(self, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        """A function that launches them all on this stream. Recording runs nothing.

        The executor records the launches between two binds the second time that it meets them with the same
        sizes and addresses. It drops the function when it is no longer wanted.
        """

    def synchronize(self) -> None:
        """Wait for all earlier work."""


class Driver(Hashable, Protocol):
    """One device. Any thread may call it. Exhausted device memory is a `MemoryError`, whichever call meets it."""

    name: str  # for people
    device_type: str  # as `OrtValue` spells it: "cuda" or "opencl"
    device_id: int
    is_gpu: bool  # a device that is not one is never preferred to the CPU provider
    identity: Any  # JSON values for cache keys: all that the code depends on, options and tool versions included

    def allocate(self, size: int) -> Block:
        """At least one byte. A block serves every `Driver` of the same device, whatever its options."""

    def wrap(self, address: int, size: int, owner: object) -> Block:
        """Memory that someone else allocated. The block keeps `owner` alive."""

    def wait_for_others(self) -> None:
        """Wait for the work that other libraries have queued, before a run touches memory from `wrap`."""

    def load(self, code: bytes, kernels: Sequence[Any]) -> Sequence[Any]:
        """From the results of `Generator.build`: for each of `kernels`, what `Dispatch.kernel` will hold."""

    def stream(self) -> Stream:
        """A new stream. Each concurrent run has its own."""
