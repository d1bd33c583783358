"""An OpenCL device, as the executor sees it."""

import contextlib
import functools
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from onnxjit.backends.opencl.limits import MOST_GROUP, Limits
from onnxjit.errors import Fail, InvalidArgument
from onnxjit.runtime.gpu.driver import Dispatch, Pointer

_HANDLE, _LONG = struct.Struct("P").pack, struct.Struct("q").pack


@contextlib.contextmanager
def _own_errors() -> Iterator[None]:
    """OpenCL allocates lazily, so any call may be the one that finds memory exhausted."""
    try:
        yield
    except cl.MemoryError:
        raise MemoryError from None
    except cl.Error as error:
        raise Fail(f"OpenCL failed: {error}") from None


class Block(NamedTuple):
    address: int  # the cl_mem handle
    size: int
    owner: object


class Kernel(NamedTuple):
    handle: cl.Kernel
    group: int
    lock: threading.Lock  # a kernel's arguments are shared by all threads


def _buffer(pointer: Pointer) -> Any:
    return cl.Buffer.from_int_ptr(pointer.block.address, retain=True)


def _packed(dispatch: Dispatch) -> tuple[Kernel, int, list[bytes]]:
    """A pointer is passed as its buffer and its offset, since sub-buffers need more alignment and more calls."""
    values = []
    for x in dispatch.arguments:
        values += [_HANDLE(x.block.address), _LONG(x.offset)] if isinstance(x, Pointer) else [_LONG(x)]
    return dispatch.kernel, dispatch.grid[0] * dispatch.kernel.group, values


class Stream:
    def __init__(self, context: cl.Context) -> None:
        self.queue = cl.CommandQueue(context)

    @_own_errors()
    def upload(self, target: Pointer, data: np.ndarray) -> None:
        cl.enqueue_copy(self.queue, _buffer(target), data, dst_offset=target.offset)

    @_own_errors()
    def download(self, source: Pointer, into: np.ndarray) -> None:
        cl.enqueue_copy(self.queue, into, _buffer(source), src_offset=source.offset)

    @_own_errors()
    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        into, out_of = _buffer(target), _buffer(source)
        cl.enqueue_copy(self.queue, into, out_of, byte_count=size, src_offset=source.offset, dst_offset=target.offset)

    @_own_errors()
    def _enqueue(self, launches: Sequence[tuple[Kernel, int, list[bytes]]]) -> None:
        for (kernel, group, lock), items, values in launches:
            with lock:
                for number, value in enumerate(values):
                    kernel.set_arg(number, value)
                cl.enqueue_nd_range_kernel(self.queue, kernel, (items,), (group,))

    def launch(self, dispatch: Dispatch) -> None:
        self._enqueue([_packed(dispatch)])

    def record(self, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        return functools.partial(self._enqueue, [*map(_packed, dispatches)])

    @_own_errors()
    def synchronize(self) -> None:
        self.queue.finish()


class Driver:
    device_type = "opencl"

    def __init__(self, device: cl.Device, device_id: int) -> None:
        self.device, self.device_id, self.context = device, device_id, cl.Context([device])
        self.name, self.is_gpu = device.name.strip(), bool(device.type & cl.device_type.GPU)
        group = min(MOST_GROUP, device.max_work_group_size, device.max_work_item_sizes[0])
        has_float64 = "cl_khr_fp64" in device.extensions.split()
        self.limits = Limits(1 << (group.bit_length() - 1), has_float64, device.max_parameter_size)
        self.identity = [device.platform.version, device.name, device.version, device.driver_version, self.limits]
        self._options = ["-w", "-cl-std=CL1.2"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    @_own_errors()
    def allocate(self, size: int) -> Block:
        if size > self.device.max_mem_alloc_size:
            raise MemoryError
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
        return Block(buffer.int_ptr, size, buffer)

    @_own_errors()
    def wrap(self, address: int, size: int, owner: object) -> Block:
        block = Block(address, size, owner)
        buffer = _buffer(Pointer(block))
        if buffer.context != self.context or buffer.size < size:
            raise InvalidArgument(f"the OpenCL buffer must hold {size} bytes and belong to onnxjit's context")
        return block

    def wait_for_others(self) -> None:
        """OpenCL cannot wait for a queue that it was not given: whoever shares a buffer finishes their own."""

    @_own_errors()
    def compile(self, source: str) -> bytes:
        program: Any = cl.Program(self.context, source)
        return bytes(program.build(self._options, cache_dir=False).binaries[0])  # onnxjit's cache keeps the binary

    @_own_errors()
    def load(self, code: bytes, kernels: Sequence[Any]) -> Sequence[Kernel]:
        if not kernels:
            return []
        program = cl.Program(self.context, [self.device], [code]).build(self._options)
        return [Kernel(cl.Kernel(program, name), group, threading.Lock()) for name, group in kernels]

    @_own_errors()
    def stream(self) -> Stream:
        return Stream(self.context)
