"""The CUDA driver's functions on host memory. A stream puts its work off until it is waited for."""

import collections
import contextlib
import ctypes
import functools
import itertools
import threading

from cuda.bindings import driver as cu

from onnxjit.backends.cuda import interpreter
from onnxjit.backends.cuda.arguments import Block
from onnxjit.runtime import memory

_WITHOUT_CONTEXT = ("cuInit", "cuDevice", "cuCtxPush")
_ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 132,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
}
_REAL = {name: function for name, function in vars(cu).items() if name.startswith("cu")}
_parsed = set()


@functools.cache
def _has_library():
    try:
        return bool(_REAL["cuDriverGetVersion"]())
    except RuntimeError:
        return False


def _parse(name, arguments):
    """With no library to call, the real binding still converts its arguments, and raises TypeError for a bad one."""
    if name not in _parsed and not _has_library():
        _parsed.add(name)
        with contextlib.suppress(RuntimeError):
            _REAL[name](*arguments)


class FakeDriver:
    def __init__(self):
        self.kernels = {}  # by cubin: the code that it was compiled from, and Triton's metadata
        self.failures, self.calls = {}, collections.Counter()
        self.blocks, self.modules, self.streams, self.graphs, self.limits = {}, {}, {}, {}, {}
        self.homes, self._numbers, self._thread = {}, itertools.count(100), threading.local()

    @property
    def contexts(self):
        return vars(self._thread).setdefault("stack", [])

    def functions(self):
        return {name: functools.partial(self._call, name) for name in dir(self) if name.startswith("cu")}

    def _call(self, name, *arguments):
        _parse(name, arguments)
        self.calls[name] += 1
        if name in self.failures:
            return self.failures[name], None
        if not name.startswith(_WITHOUT_CONTEXT) and not self.contexts:
            return cu.CUresult.CUDA_ERROR_INVALID_CONTEXT, None
        result = getattr(self, name)(*arguments)
        return (cu.CUresult.CUDA_SUCCESS,) if result is None else (cu.CUresult.CUDA_SUCCESS, result)

    def _new(self, table, kind, value):
        table[number := next(self._numbers)] = value
        self.homes[number] = self.contexts[-1]
        return kind(number)

    def _own(self, table, handle):
        assert self.homes[int(handle)] == self.contexts[-1], "the handle belongs to another device"
        return table[int(handle)]

    def cuInit(self, flags):
        assert flags == 0

    def cuDeviceGetCount(self):
        return 2

    def cuDeviceGet(self, ordinal):
        return cu.CUdevice(ordinal)

    def cuDeviceGetName(self, length, device):
        return f"Fake {int(device)}\0".encode().ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        return _ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return cu.CUcontext(1 + int(device))

    def cuCtxPushCurrent(self, context):
        self.contexts.append(int(context) - 1)

    def cuCtxPopCurrent(self):
        return cu.CUcontext(1 + self.contexts.pop())

    def cuCtxSynchronize(self):
        for stream in list(self.streams):
            if self.homes[stream] == self.contexts[-1]:
                self.cuStreamSynchronize(stream)

    def cuMemAlloc(self, size):
        assert size > 0
        data = memory.aligned(size)
        address = memory.address(data)
        self.blocks[address], self.homes[address] = Block(address, size, data), self.contexts[-1]
        return cu.CUdeviceptr(address)

    def cuMemFree(self, address):
        del self.blocks[address]

    def cuModuleLoadData(self, image):
        return self._new(self.modules, cu.CUmodule, self.kernels[image])

    def cuModuleUnload(self, module):
        del self.modules[int(module)]

    def cuModuleGetFunction(self, module, name):
        assert name.decode() == self._own(self.modules, module)[1].name
        return cu.CUfunction(int(module))

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.limits[int(function)] = value

    def cuStreamCreate(self, flags):
        return self._new(self.streams, cu.CUstream, collections.deque())

    def cuStreamDestroy(self, stream):
        assert not self.streams.pop(int(stream))

    def cuStreamSynchronize(self, stream):
        work = self._own(self.streams, stream)
        while work:
            work.popleft()()

    def _copy(self, target, source, size, stream, on_device):
        def copy():
            for at in on_device:
                assert any(x.address <= at <= x.address + x.size - size for x in list(self.blocks.values()))
            ctypes.memmove(target, source, size)

        self._own(self.streams, stream).append(copy)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, [target])

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, [source])

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, [target, source])

    def _work(self, function, grid, block, shared, table):
        """The parameters are copied at once, as the driver does."""
        code, metadata = self._own(self.modules, function)
        assert (grid[1:], block) == ((1, 1), (32 * metadata.num_warps, 1, 1))
        assert metadata.shared == shared <= self.limits.get(int(function), 48 << 10)
        places = (ctypes.c_size_t * (len(code.parameters) + 2)).from_address(table)
        *numbers, scratch, profile = (ctypes.c_int64.from_address(place).value for place in places)
        assert scratch == profile == 0
        return lambda: interpreter.Function(code)(grid[0], numbers, list(self.blocks.values()))

    def cuLaunchKernel(self, function, x, y, z, width, height, depth, shared, stream, table, extra):
        assert extra == 0
        self._own(self.streams, stream).append(self._work(function, (x, y, z), (width, height, depth), shared, table))

    def cuGraphCreate(self, flags):
        return self._new(self.graphs, cu.CUgraph, [])

    def cuGraphAddKernelNode(self, graph, dependencies, count, node):
        nodes = self._own(self.graphs, graph)
        assert [int(x) for x in dependencies[:count]] == ([len(nodes)] if nodes else [])
        grid, block = (tuple(getattr(node, f"{kind}Dim{axis}") for axis in "XYZ") for kind in ("grid", "block"))
        nodes.append(self._work(node.func, grid, block, node.sharedMemBytes, node.kernelParams))
        return cu.CUgraphNode(len(nodes))

    def cuGraphInstantiate(self, graph, flags):
        return self._new(self.graphs, cu.CUgraphExec, list(self._own(self.graphs, graph)))

    def cuGraphLaunch(self, graph, stream):
        self._own(self.streams, stream).extend(self._own(self.graphs, graph))

    def cuGraphDestroy(self, graph):
        del self.graphs[int(graph)]

    cuGraphExecDestroy = cuGraphDestroy
