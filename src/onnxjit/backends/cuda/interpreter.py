"""For tests: Triton's interpreter on host memory, with the plans and the arguments that an H100 would get."""

# mypy: disable-error-code="import-untyped"

import contextlib
import ctypes
import dataclasses
import functools
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from onnxjit.backends.cuda.arguments import Block, address_of, numbers_of
from onnxjit.backends.cuda.build import function_of
from onnxjit.backends.cuda.target import H100, Code
from onnxjit.runtime import memory
from onnxjit.runtime.gpu.driver import Dispatch, Pointer, Unavailable

_LOCK = threading.Lock()  # the interpreter patches Triton's modules while it runs


class _Libdevice:
    """NumPy's function for each of libdevice's, which the interpreter cannot call."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = np.vectorize(math.erf, otypes=[float]) if name == "erf" else getattr(np, name)

        def call(first: Any, *others: Any) -> Any:
            result = function(*(x.handle.data.astype(np.float64) for x in (first, *others)))
            return tl.tensor(TensorHandle(result.astype(first.handle.data.dtype), first.dtype), first.type)

        return call


def _range(*limits: Any) -> range:
    """Triton 3.6 cannot make loop limits of its scalars with NumPy 2.4."""
    return range(*(limit.handle.data.item() for limit in limits))


def _widened(x: Any) -> Any:
    return TensorHandle(x.data.view(ml_dtypes.bfloat16).astype(np.float32), tl.float32) if x.dtype.is_bf16() else x


@contextlib.contextmanager
def _completed(blocks: Sequence[Any]) -> Iterator[None]:
    """Teach the interpreter to round and multiply bfloat16, and to refuse an access outside `blocks`."""
    builder = interpreter.interpreter_builder
    cast, dot, splat = builder.cast_impl, builder.create_dot, builder.create_splat
    load, store = builder.create_masked_load, builder.create_masked_store
    edges = np.sort(np.array([(x.address, x.address + x.size) for x in set(blocks)], np.uint64), axis=0)

    def checked(places: Any, mask: Any) -> Any:
        touched = places.data[mask.data != 0]
        entered, left = (np.searchsorted(edges[:, side], touched, "right") for side in (0, 1))
        assert (entered > left).all(), "a kernel touched memory outside its arguments"
        return places

    def rounding_cast(x: Any, into: Any) -> Any:
        if into.scalar.is_bf16():
            return TensorHandle(x.data.astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)
        return cast(_widened(x), into)

    def wide_dot(a: Any, b: Any, *rest: Any) -> Any:
        return dot(_widened(a), _widened(b), *rest)

    def typed_splat(into: Any, x: Any) -> Any:
        """A comparison's result is labelled with its operands' type, which a splat would convert it to."""
        return splat(into, TensorHandle(x.data, tl.int1) if x.data.dtype == bool else x)

    replacements = {
        "cast_impl": rounding_cast,
        "create_dot": wide_dot,
        "create_splat": typed_splat,
        "create_masked_load": lambda places, mask, *rest: load(checked(places, mask), mask, *rest),
        "create_masked_store": lambda places, x, mask, *rest: store(checked(places, mask), x, mask, *rest),
        "options": dataclasses.replace(builder.options, sanitize_overflow=False),  # slow, and never reported
    }
    with mock.patch.dict(vars(builder), replacements):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield


class Function:
    def __init__(self, code: Code) -> None:
        self.code = code

    @functools.cached_property
    def _function(self) -> Callable[..., None]:
        return function_of(self.code, libdevice=_Libdevice(), range=_range)

    def __call__(self, programs: int, numbers: Sequence[int], blocks: Sequence[Any]) -> None:
        arguments = []
        for kind, number in zip(self.code.parameters, numbers, strict=True):
            assert not (kind.endswith(":16") and number % 16), f"{self.code.name} was promised a multiple of 16"
            dtype = tl.str_to_ty(kind.removesuffix(":16"), None)
            data = np.array([number], np.uint64 if dtype.is_ptr() else np.int64)
            arguments.append(tl.tensor(TensorHandle(data, dtype), dtype))
        names = self._function.__code__.co_varnames[: len(arguments)]
        with _LOCK, _completed(blocks):
            interpreter.GridExecutor(self._function, names, (programs,))(*arguments)


class Stream:
    def upload(self, target: Pointer, data: np.ndarray) -> None:
        ctypes.memmove(address_of(target), memory.address(data), data.nbytes)

    def download(self, source: Pointer, into: np.ndarray) -> None:
        ctypes.memmove(memory.address(into), address_of(source), into.nbytes)

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        ctypes.memmove(address_of(target), address_of(source), size)

    def launch(self, dispatch: Dispatch) -> None:
        blocks = [x.block for x in dispatch.arguments if isinstance(x, Pointer)]
        dispatch.kernel(*dispatch.grid, numbers_of(dispatch), blocks)

    def record(self, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        def replay() -> None:
            for dispatch in dispatches:
                self.launch(dispatch)

        return replay

    def synchronize(self) -> None:
        """All work is done at once."""


class Interpreter:
    name, device_type, device_id, is_gpu = "Triton's interpreter", "cuda", 0, False

    def __init__(self, device_id: int, use_tf32: bool) -> None:
        if device_id:
            raise Unavailable(f"device_id is {device_id}, but the interpreter is one device")
        self.target = H100._replace(use_tf32=use_tf32)
        self.identity: Any = ["interpreter", *self.target, triton.__version__]

    def allocate(self, size: int) -> Block:
        data = memory.aligned(size)
        data.fill(0xFF)  # NaN, which shows up whatever is read before it is written
        return Block(memory.address(data), size, data)

    def wrap(self, address: int, size: int, owner: object) -> Block:
        return Block(address, size, owner)

    def wait_for_others(self) -> None:
        """There are none."""

    def load(self, code: bytes, kernels: Sequence[Any]) -> list[Function]:
        return [Function(Code(*kernel)) for kernel in kernels]

    def stream(self) -> Stream:
        return Stream()
