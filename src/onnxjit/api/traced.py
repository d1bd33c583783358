"""The tensors that users' functions see while they are traced."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from onnxjit import ir
from onnxjit.api import arrays
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, DType, Tensor, dims, dtypes
from onnxjit.ir.graph import current_trace
from onnxjit.ops import arithmetic, linear, logic, reductions

Axes = int | Sequence[int] | None

active: ContextVar[object | None] = ContextVar("active", default=None)  # stands for the outermost traced call

_NO_VALUE = (
    "a traced tensor has no value until the compiled function runs, so Python cannot branch on it or convert it. "
    "Use ops.where(condition, a, b), ops.if_ or ops.loop, or pass what decides as a Python bool or int"
)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Inside this, operators and jitted functions add to the current trace instead of running."""
    token = active.set(active.get() or object())
    try:
        yield
    finally:
        active.reset(token)


def is_number(value: Any) -> bool:
    """Whether `value` takes the type of the tensors that it meets, as a Python number does."""
    return value.is_number if isinstance(value, Traced) else arrays.is_literal(value) or isinstance(value, dims.Expr)


def lift(value: Any, dtype: DType | None = None) -> Tensor:
    """`value` in the IR. `dtype` is for numbers and lists of them: arrays and tensors keep their own."""
    if isinstance(value, Traced):
        if value.owner is not active.get():
            raise InvalidArgument("a traced tensor was kept after its function was traced; return it instead")
        if not value.is_number or dtype is None:
            return value.tensor
        if dtypes.is_float(value.dtype) and not dtypes.is_float(dtype):
            raise InvalidArgument(f"a Python float cannot stand for a {dtype.name}")
        return ir.cast(value.tensor, dtype)
    if isinstance(value, dims.Expr):
        return ir.constant(value, dtype)
    if isinstance(value, list | tuple) and not arrays.is_literal(value):
        return ir.concat([lift(item, dtype)[None] for item in value], 0)
    return ir.constant(np.array(arrays.dense(value, dtype)))


def on_tensors(function: Callable[..., Any]) -> Callable[..., list[Tensor]]:
    """A user's function as the front end calls an operator or a graph attribute."""

    def call(*inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
        with tracing():
            results = function(*(x if x is None else Traced(x) for x in inputs), **attributes)
            return [lift(result) for result in (results if isinstance(results, list | tuple) else [results])]

    return call


def _promoted(*operands: Any) -> list[Tensor]:
    """The operands in the type that NumPy would compute in."""
    numbers = [x for x in operands if is_number(x) and not isinstance(x, list | tuple)]
    tensors = {id(x): lift(x) for x in operands if not any(x is number for number in numbers)}
    types = [tensor.dtype for tensor in tensors.values()] or [dtypes.BOOL]
    if not any(map(dtypes.is_float, types)):
        samples = [x if isinstance(x, int | float) else lift(x).dtype.type(0).item() for x in numbers]
        types = [np.result_type(*types, *samples)]
    dtype = types[0] if len(set(types)) == 1 else np.result_type(*types)
    return [ir.cast(tensors[id(x)], dtype) if id(x) in tensors else lift(x, dtype) for x in operands]


def _operator(function: Callable[..., Tensor], swap: bool = False) -> Callable[..., Traced]:
    def method(*operands: Any) -> Traced:
        if any(x is None or isinstance(x, str) for x in operands):
            return NotImplemented
        tensors = _promoted(*(operands[::-1] if swap else operands))
        with current_trace().at(function.__name__.strip("_")):
            result = function(*tensors)
        return Traced(result, all(isinstance(x, int | float) or getattr(x, "is_number", False) for x in operands))

    return method


def _both_ways(function: Callable[..., Tensor]) -> tuple[Callable[..., Traced], Callable[..., Traced]]:
    return _operator(function), _operator(function, swap=True)


def _add(a: Tensor, b: Tensor) -> Tensor:
    return a | b if a.dtype == dtypes.BOOL else arithmetic.add(a, b)


def _mul(a: Tensor, b: Tensor) -> Tensor:
    return a & b if a.dtype == dtypes.BOOL else arithmetic.mul(a, b)


def _in_floats(x: Tensor) -> Tensor:
    return x if dtypes.is_float(x.dtype) else ir.cast(x, dtypes.F64)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return arithmetic.div(_in_floats(a), _in_floats(b))


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if not dtypes.is_float(a.dtype):
        return a // b
    # Flooring the rounded quotient would make 1.0 // 0.1 ten.
    x, y = ir.widen(a), ir.widen(b)
    return ir.store_as(ir.where(ir.equal(y, 0), x / y, arithmetic.round((x - arithmetic.mod(x, y)) / y)), a.dtype)


def _not_equal(a: Tensor, b: Tensor) -> Tensor:
    return ~logic.equal(a, b)


def _index(x: Tensor, key: Any) -> Tensor:
    """NumPy's indexing. Beside an array, an integer counts as an array too."""
    keys = [*key] if isinstance(key, tuple) else [key]
    keys = [int(item) if isinstance(item, np.integer) else item for item in keys]
    keys = [slice(*map(_bound, (k.start, k.stop, k.step))) if isinstance(k, slice) else k for k in keys]
    chosen = [at for at, item in enumerate(keys) if not (item is None or item is ... or isinstance(item, slice))]
    if all(type(keys[at]) is int or isinstance(keys[at], dims.Expr) for at in chosen):
        return x[tuple(keys)]
    indices = [lift(keys[at]) for at in chosen]
    if not all(dtypes.is_integer(index.dtype) for index in indices):
        raise InvalidArgument(f"indices must be integers, got {indices}; for a mask use ops.where or ops.compress")
    x = x[tuple(slice(None) if at in chosen else item for at, item in enumerate(keys))]
    ellipsis = next((at for at, item in enumerate(keys) if item is ...), len(keys))
    axes = [at if at < ellipsis else at + x.rank - len(keys) for at in chosen]
    kept = [axis for axis in range(x.rank) if axis not in axes]
    place = axes[0] if chosen[-1] - chosen[0] < len(chosen) else 0  # arrays that stand apart put their axes first
    picked, sizes = ir.broadcast_shapes(*(index.shape for index in indices)), [x.shape[axis] for axis in kept]
    grid = ir.coordinates([*sizes[:place], *picked, *sizes[place:]])
    positions = dict(zip(kept, [*grid[:place], *grid[place + len(picked) :]], strict=True))
    for axis, index in zip(axes, indices, strict=True):
        positions[axis] = ir.reshape(index, [*index.shape, *[1] * (len(kept) - place)])
    return ir.gather(x, [positions[axis] for axis in range(x.rank)])


def _bound(value: Any) -> Dim | None:
    if isinstance(value, Traced):
        return ir.as_dims(ir.reshape(lift(value), ()))[0]
    return value if value is None or isinstance(value, dims.Expr) else value.__index__()


def _spread(arguments: tuple[Any, ...]) -> list[Any]:
    """Sizes or axes, given one by one or as one sequence."""
    items = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple | np.ndarray) else arguments
    return [_bound(item) for item in items]


class Traced:
    """A tensor inside a jitted function, with NumPy's operators. It has a shape and a type, but no value yet."""

    __array_ufunc__ = None  # so that NumPy defers to the reflected operators

    def __init__(self, tensor: Tensor, is_number: bool = False) -> None:
        self.tensor, self.owner = tensor, active.get()
        self.is_number = is_number  # it is a Python float argument, or is computed from those alone
        self.shape: tuple[Any, ...] = tensor.shape
        self.dtype, self.ndim, self.size = tensor.dtype, tensor.rank, tensor.size

    __add__, __radd__ = _both_ways(_add)
    __sub__, __rsub__ = _both_ways(arithmetic.sub)
    __mul__, __rmul__ = _both_ways(_mul)
    __truediv__, __rtruediv__ = _both_ways(_divide)
    __floordiv__, __rfloordiv__ = _both_ways(_floor_divide)
    __mod__, __rmod__ = _both_ways(arithmetic.mod)
    __pow__, __rpow__ = _both_ways(arithmetic.pow)
    __matmul__, __rmatmul__ = _both_ways(linear.mat_mul)
    __and__, __rand__ = _both_ways(logic.bitwise_and)
    __or__, __ror__ = _both_ways(logic.bitwise_or)
    __xor__, __rxor__ = _both_ways(logic.bitwise_xor)
    __lshift__, __rlshift__ = _both_ways(Tensor.__lshift__)
    __rshift__, __rrshift__ = _both_ways(Tensor.__rshift__)
    __lt__, __gt__ = _both_ways(logic.less)
    __le__, __ge__ = _both_ways(logic.less_or_equal)
    __eq__: Any = _operator(logic.equal)
    __ne__: Any = _operator(_not_equal)
    __neg__, __abs__, __invert__ = map(_operator, (arithmetic.neg, arithmetic.abs, logic.bitwise_not))

    def __pos__(self) -> Traced:
        return self

    def __getitem__(self, key: Any) -> Traced:
        return Traced(_index(lift(self), key))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a traced tensor cannot be changed; make a new one with ops.where or ops.scatter_nd")

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a tensor of rank 0 has no length")
        return ir.static_dim(self.shape[0])

    def __iter__(self) -> Iterator[Traced]:
        return map(self.__getitem__, range(len(self)))

    def item(self) -> Any:
        """The value of a Python float argument. Each value that is read this way compiles its own program."""
        if not self.is_number:
            raise TypeError(_NO_VALUE)
        return ir.static_value(lift(self)).item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("NumPy cannot compute on a traced tensor; use the functions in onnxjit.ops")

    def __repr__(self) -> str:
        return f"Traced({self.tensor})"

    def _reduce(self, function: Callable[..., Tensor], x: Tensor, axis: Axes, keepdims: bool) -> Traced:
        axes = ir.constant(np.ravel(range(self.ndim) if axis is None else axis), dtypes.I64)
        return Traced(function(x, axes, keepdims=keepdims, noop_with_empty_axes=1))

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Traced:
        dtype = self.dtype if dtypes.is_float(self.dtype) else np.zeros(0, self.dtype).sum().dtype
        return self._reduce(reductions.reduce_sum, ir.cast(lift(self), dtype), axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Traced:
        return self._reduce(reductions.reduce_mean, _in_floats(lift(self)), axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Traced:
        return self._reduce(reductions.reduce_max, lift(self), axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Traced:
        return self._reduce(reductions.reduce_min, lift(self), axis, keepdims)

    def reshape(self, *shape: Any) -> Traced:
        sizes = _spread(shape)
        if sizes.count(-1) == 1 and (others := -math.prod(sizes)) != 0:
            sizes[sizes.index(-1)] = self.size // others
        return Traced(ir.reshape(lift(self), sizes))

    def transpose(self, *axes: Any) -> Traced:
        return Traced(ir.transpose(lift(self), ir.axes_of(_spread(axes) or range(self.ndim)[::-1], self.ndim)))

    T = property(transpose)

    def astype(self, dtype: Any) -> Traced:
        return Traced(ir.cast(lift(self), arrays.element_type(dtype)))
