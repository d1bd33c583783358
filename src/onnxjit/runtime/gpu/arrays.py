"""Tensors in a device's memory."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from onnxjit.errors import Fail
from onnxjit.runtime.gpu.driver import Block, Driver, Pointer, Stream


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A view of a dense array."""
    return array.reshape(-1).view(np.uint8)


def is_same_device(a: Driver | None, b: Driver | None) -> bool:
    return a is not None and b is not None and (a.device_type, a.device_id) == (b.device_type, b.device_id)


def allocate(driver: Driver, size: int) -> Block:
    try:
        return driver.allocate(max(size, 1))
    except MemoryError:
        raise Fail(f"out of memory: could not allocate {size:,} bytes on {driver.name}") from None


@functools.cache
def _shared_stream(driver: Driver) -> tuple[threading.Lock, Stream]:
    return threading.Lock(), driver.stream()


@contextlib.contextmanager
def _transfer(driver: Driver) -> Iterator[Stream]:
    lock, stream = _shared_stream(driver)
    with lock:
        try:
            driver.wait_for_others()
            yield stream
            stream.synchronize()
        except MemoryError:
            raise Fail(f"out of memory on {driver.name}") from None


class DeviceArray:
    """Dense and row-major. It has as much of an ndarray's interface as choosing a program takes."""

    strides = None

    def __init__(self, driver: Driver, pointer: Pointer, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
        self.driver, self.pointer, self.shape, self.dtype = driver, pointer, tuple(shape), dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * dtype.itemsize

    @classmethod
    def from_host(cls, driver: Driver, array: np.ndarray) -> Self:
        result = cls(driver, Pointer(allocate(driver, array.nbytes)), array.shape, array.dtype)
        result.assign(array)
        return result

    def is_on(self, driver: Driver | None) -> bool:
        return is_same_device(self.driver, driver)

    def overlaps(self, other: "DeviceArray") -> bool:
        """OpenCL's addresses are handles, so there any two tensors in one buffer count."""
        start, other_start = (x.pointer.block.address + x.pointer.offset for x in (self, other))
        if self.driver.device_type == "opencl":
            return self.pointer.block.address == other.pointer.block.address
        return start < other_start + other.nbytes and other_start < start + self.nbytes

    def assign(self, source: "np.ndarray | DeviceArray") -> None:
        """Take the elements of a tensor of the same type and size."""
        if not self.nbytes:
            return
        if isinstance(source, DeviceArray) and source.is_on(self.driver) and not source.overlaps(self):
            with _transfer(self.driver) as stream:
                stream.copy(self.pointer, source.pointer, self.nbytes)
        else:
            data = as_bytes(np.ascontiguousarray(source))
            with _transfer(self.driver) as stream:
                stream.upload(self.pointer, data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"a tensor on {self.driver.name} can only be copied to the host")
        array = np.empty(self.shape, self.dtype)
        if self.nbytes:
            with _transfer(self.driver) as stream:
                stream.download(self.pointer, as_bytes(array))
        return np.asarray(array, dtype)

    def tobytes(self) -> bytes:
        return np.asarray(self).tobytes()


class Targets(dict[int, DeviceArray | None]):
    """The outputs that stay on the device. Each is written straight into its array, if that fits and overlaps none.

    A run that needed only launches sets `repeat`. It launches them again, and returns False if it no longer can.
    """

    repeat: Callable[[], bool] | None = None


Array = np.ndarray | DeviceArray
