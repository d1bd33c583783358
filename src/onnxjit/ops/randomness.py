"""Random tensors. Each element is a hash of its position and a key, so any thread can make any part.

Without a seed the key is new in every run. With one, every run gives the same numbers.
"""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, DType, Tensor, dims, dtypes
from onnxjit.ir.graph import current_trace
from onnxjit.ops.casts import element_type
from onnxjit.ops.registry import operator

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15


def _scrambled(bits: Tensor) -> Tensor:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _key(seed: float | None) -> Tensor:
    if seed is None:
        return _scrambled(ir.cast(ir.entropy(), dtypes.U64))
    key = _scrambled(ir.constant(np.float64(seed).view(dtypes.U64)) + _GOLDEN_GAMMA)
    for trace in current_trace().lineage():
        if trace.iteration is not None:
            key = _scrambled(key + ir.cast(trace.iteration, dtypes.U64))
    return key


def unit_noise(shape: Sequence[Dim], dtype: DType, seed: float | None, stream: int = 0) -> Tensor:
    """Uniform numbers in [0, 1), in the type that `dtype` is computed in. Streams of one seed are independent."""
    if not dtypes.is_float(dtype):
        raise InvalidArgument(f"expected a floating-point type, got {dtype.name}")
    counter = ir.cast(ir.reshape(ir.iota(dims.product(shape)), shape), dtypes.U64)
    bits = _scrambled(counter * _GOLDEN_GAMMA + _scrambled(_key(seed) + stream))
    # Only as many bits as `dtype` holds, so that nothing rounds up to 1.
    precision = ml_dtypes.finfo(dtype).nmant + 1
    whole = ir.cast(bits >> (64 - precision), dtypes.I64 if dtype == dtypes.F64 else dtypes.I32)
    return ir.cast(whole, dtypes.widened(dtype)) * 2.0**-precision


def _uniform(shape: Sequence[Dim], dtype: DType, low: float, high: float, seed: float | None) -> Tensor:
    return ir.cast(unit_noise(shape, dtype, seed) * (high - low) + low, dtype)


def _normal(shape: Sequence[Dim], dtype: DType, mean: float, scale: float, seed: float | None) -> Tensor:
    """The Box-Muller transform."""
    first, second = (unit_noise(shape, dtypes.widened(dtype), seed, stream) for stream in range(2))
    radius = ir.apply("sqrt", -2 * ir.apply("log", 1 - first))
    return ir.cast(radius * ir.apply("cos", math.tau * second) * scale + mean, dtype)


def _type_like(x: Tensor, dtype: int | None) -> DType:
    return x.dtype if dtype is None else element_type(dtype)


@operator("RandomUniform", widen=False)
def random_uniform(
    *, shape: list[int], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    """Numbers spread evenly from low to high."""
    return _uniform(shape, element_type(dtype), low, high, seed)


@operator("RandomUniformLike", widen=False)
def random_uniform_like(
    x: Tensor, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    """Numbers spread evenly from low to high, in the shape of x."""
    return _uniform(x.shape, _type_like(x, dtype), low, high, seed)


@operator("RandomNormal", widen=False)
def random_normal(
    *, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    """Normally distributed numbers, whose standard deviation is `scale`."""
    return _normal(shape, element_type(dtype), mean, scale, seed)


@operator("RandomNormalLike", widen=False)
def random_normal_like(
    x: Tensor, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    """Normally distributed numbers in the shape of x."""
    return _normal(x.shape, _type_like(x, dtype), mean, scale, seed)


@operator("Bernoulli", widen=False)
def bernoulli(x: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    """1 with probability x, and otherwise 0."""
    chance = ir.widen(x)
    return ir.cast(unit_noise(x.shape, chance.dtype, seed) < chance, _type_like(x, dtype))


@operator("Multinomial")
def multinomial(x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    """For each row of unnormalised log-probabilities, `sample_size` classes drawn with replacement."""
    ir.require(x.rank == 2, "expected [batch, classes], got rank {}", x.rank)
    ir.require(sample_size > 0, "sample_size must be positive, got {}", sample_size)
    totals = ir.scan("add", ir.softmax(x, 1), 1)[:, None]
    draws = unit_noise([x.shape[0], sample_size, 1], x.dtype, seed) * totals[..., -1, None]
    passed = ir.cast(totals[..., :-1] <= draws, dtypes.I32)
    return ir.cast(ir.reduce("add", passed, [2], keepdims=False), element_type(dtype))
