"""An NVIDIA GPU, through the driver API. This is the only part of the back end that needs one."""

# mypy: disable-error-code="import-untyped"

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cu

from onnxjit.backends.cuda.arguments import Block, address_of, numbers_of
from onnxjit.backends.cuda.target import Target
from onnxjit.errors import Fail
from onnxjit.runtime import memory
from onnxjit.runtime.gpu.driver import Dispatch, Pointer, Unavailable

OLDEST = 60  # compute capability
MAX_PROGRAMS = 2**31 - 1
PLAIN_SHARED_BYTES = 48 << 10  # a kernel must ask for more


def _call(name: str, *arguments: Any) -> Any:
    """The result of a driver function, if it has one."""
    status, *results = getattr(cu, name)(*arguments)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(name)
    if status != cu.CUresult.CUDA_SUCCESS:
        raise Fail(f"{name} failed with {status.name}")
    return results[0] if results else None


class _Context:
    """A device's primary context, which PyTorch and other libraries use too."""

    def __init__(self, device: Any) -> None:
        self.handle = _call("cuDevicePrimaryCtxRetain", device)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Afterwards the thread has its own context again, so that no other library finds its device changed."""
        _call("cuCtxPushCurrent", self.handle)
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    def call(self, name: str, *arguments: Any) -> Any:
        with self.current():
            return _call(name, *arguments)

    def release_with(self, owner: object, name: str, handle: Any) -> None:
        """At exit the driver frees everything itself."""
        weakref.finalize(owner, self._release, name, handle).atexit = False

    def _release(self, name: str, handle: Any) -> None:
        with contextlib.suppress(Fail):  # after a fault or a fork, nothing is left to release
            self.call(name, handle)


class Function:
    def __init__(self, context: _Context, image: bytes, name: str, threads: int, shared: int) -> None:
        module = context.call("cuModuleLoadData", image)
        context.release_with(self, "cuModuleUnload", module)
        self.handle = context.call("cuModuleGetFunction", module, name.encode())
        self.threads, self.shared = threads, shared
        if shared > PLAIN_SHARED_BYTES:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            context.call("cuFuncSetAttribute", self.handle, limit, shared)


class _Packed(NamedTuple):
    """A dispatch as the driver takes it, and copies it."""

    function: Function
    programs: int
    values: np.ndarray
    table: np.ndarray  # the address of each value

    @staticmethod
    def of(dispatch: Dispatch) -> _Packed:
        """Every parameter has 64 bits. Triton adds two pointers to scratch memory, which no kernel here uses."""
        (programs,) = dispatch.grid
        if programs > MAX_PROGRAMS:
            raise Fail(f"a tensor is too large for CUDA: its kernel would need {programs:,} programs")
        values = np.array([*numbers_of(dispatch), 0, 0], np.int64)
        start = memory.address(values)
        return _Packed(dispatch.kernel, programs, values, np.arange(start, start + values.nbytes, 8, dtype=np.int64))


class Graph:
    """Built node by node, since another thread's call can break the capture of a stream."""

    def __init__(self, stream: Stream, dispatches: Sequence[Dispatch]) -> None:
        self.stream, self.dispatches = stream, dispatches  # which keep their kernels and memory alive
        with stream.context.current():
            graph, previous = _call("cuGraphCreate", 0), list[Any]()
            try:
                for packed in map(_Packed.of, dispatches):
                    node = cu.CUDA_KERNEL_NODE_PARAMS()
                    node.func, node.sharedMemBytes = packed.function.handle, packed.function.shared
                    node.gridDimX, node.gridDimY, node.gridDimZ = packed.programs, 1, 1
                    node.blockDimX, node.blockDimY, node.blockDimZ = packed.function.threads, 1, 1
                    node.kernelParams = memory.address(packed.table)
                    previous = [_call("cuGraphAddKernelNode", graph, previous, len(previous), node)]
                self.handle = _call("cuGraphInstantiate", graph, 0)
            finally:
                cu.cuGraphDestroy(graph)
        stream.context.release_with(self, "cuGraphExecDestroy", self.handle)

    def __call__(self) -> None:
        self.stream.context.call("cuGraphLaunch", self.handle, self.stream.handle)


class Stream:
    def __init__(self, context: _Context) -> None:
        self.context = context
        self.handle = context.call("cuStreamCreate", int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        context.release_with(self, "cuStreamDestroy", self.handle)

    def upload(self, target: Pointer, data: np.ndarray) -> None:
        self.context.call("cuMemcpyHtoDAsync", address_of(target), memory.address(data), data.nbytes, self.handle)

    def download(self, source: Pointer, into: np.ndarray) -> None:
        self.context.call("cuMemcpyDtoHAsync", memory.address(into), address_of(source), into.nbytes, self.handle)
        self.synchronize()

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        self.context.call("cuMemcpyDtoDAsync", address_of(target), address_of(source), size, self.handle)

    def launch(self, dispatch: Dispatch) -> None:
        packed, function = _Packed.of(dispatch), dispatch.kernel
        sizes = packed.programs, 1, 1, function.threads, 1, 1, function.shared
        self.context.call("cuLaunchKernel", function.handle, *sizes, self.handle, memory.address(packed.table), 0)

    def record(self, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        return Graph(self, dispatches)

    def synchronize(self) -> None:
        self.context.call("cuStreamSynchronize", self.handle)


class Device:
    device_type, is_gpu = "cuda", True

    def __init__(self, device_id: int, use_tf32: bool) -> None:
        try:
            self._open(device_id, use_tf32)
        except (RuntimeError, MemoryError, Fail) as error:  # a missing libcuda is a RuntimeError
            raise Unavailable(f"the NVIDIA driver could not be started: {error!r}") from None
        self.identity: Any = [*self.target, importlib.metadata.version("triton")]

    def _open(self, device_id: int, use_tf32: bool) -> None:
        _call("cuInit", 0)
        if device_id >= (count := _call("cuDeviceGetCount")):
            raise Unavailable(f"device_id is {device_id}, but CUDA has {count} devices")
        device = _call("cuDeviceGet", device_id)

        def attribute(name: str) -> int:
            return _call("cuDeviceGetAttribute", getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)

        self.device_id, self.name = device_id, _call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        if capability < OLDEST:
            raise Unavailable(f"{self.name} is sm_{capability}, and the oldest that is supported is sm_{OLDEST}")
        shared = max(attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), PLAIN_SHARED_BYTES)
        self.target, self._device = Target(capability, attribute("MULTIPROCESSOR_COUNT"), shared, use_tf32), device

    @functools.cached_property
    def _context(self) -> _Context:
        """It takes hundreds of megabytes, which merely listing the providers should not."""
        return _Context(self._device)

    def allocate(self, size: int) -> Block:
        block = Block(int(self._context.call("cuMemAlloc", size)), size)
        self._context.release_with(block, "cuMemFree", block.address)
        return block

    def wrap(self, address: int, size: int, owner: object) -> Block:
        return Block(address, size, owner)

    def wait_for_others(self) -> None:
        self._context.call("cuCtxSynchronize")

    def load(self, code: bytes, kernels: Sequence[Any]) -> list[Function]:
        functions, end = [], 0
        for kernel in kernels:
            image = code[end : (end := end + kernel["bytes"])]
            try:
                functions.append(Function(self._context, image, kernel["name"], kernel["threads"], kernel["shared"]))
            except MemoryError:
                raise Fail(f"out of memory on {self.name}") from None
        return functions

    def stream(self) -> Stream:
        return Stream(self._context)
