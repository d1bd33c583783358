"""The fast Fourier transform of [rows, samples, parts], where the parts are (real,) or (real, imaginary).

A known length is split into small matrix products. A large prime, or a length that only the run can tell,
becomes a convolution whose length is a power of two (Bluestein's algorithm).
"""

import math
from collections.abc import Callable, Sequence

from onnxjit import ir
from onnxjit.ir import Dim, DType, Tensor, dtypes
from onnxjit.ops.interpolation import table_positions

_LARGEST_RADIX = 64
_LARGEST_DENSE_PRIME = 512


def conjugate(z: Tensor) -> Tensor:
    return z * ir.constant([1, -1], z.dtype)


def _times_i(z: Tensor) -> Tensor:
    return conjugate(z)[..., ::-1]


def _product(z: Tensor, w: Tensor) -> Tensor:
    """The real or complex `z` times the complex `w`."""
    return z * w if z.shape[-1] == 1 else z[..., :1] * w + z[..., 1:] * _times_i(w)


def _roots(powers: Tensor, order: Dim, sign: int, dtype: DType) -> Tensor:
    """exp(sign * 2 pi i * powers / order). Whole turns are dropped first, and zeros are exact."""
    angles = ir.cast(ir.apply("rem", powers, order), dtypes.F64)[..., None] * (sign * math.tau) / order
    parts = ir.where(ir.constant([True, False]), ir.apply("cos", angles), ir.apply("sin", angles))
    return ir.cast(ir.where(abs(parts) < 1e-15, 0, parts), dtype)


def _root_table(rows: Dim, columns: Dim, order: Dim, sign: int, dtype: DType) -> Tensor:
    return _roots(table_positions(rows)[:, None] * table_positions(columns), order, sign, dtype)


def _dense(x: Tensor, sign: int, bins: Dim) -> Tensor:
    rows, length, parts = x.shape
    roots = _root_table(length, bins, length, sign, x.dtype)[:, None]
    matrix = roots if parts == 1 else ir.concat([roots, _times_i(roots)], 1)
    y = ir.reshape(x, (rows, length * parts)) @ ir.reshape(matrix, (length * parts, bins * 2))
    return ir.reshape(y, (rows, bins, 2))


def _swap(x: Tensor) -> Tensor:
    return ir.transpose(x, [0, 2, 1, 3])


def _split(x: Tensor, sign: int, radix: int) -> Tensor:
    """One Cooley-Tukey step: transforms of length `radix`, a twist, and transforms of what is left."""
    rows, length, parts = x.shape
    rest = length // radix
    columns = ir.reshape(_swap(ir.reshape(x, (rows, radix, rest, parts))), (rows * rest, radix, parts))
    short = ir.reshape(_dense(columns, sign, radix), (rows, rest, radix, 2))
    twisted = _swap(_product(short, _root_table(rest, radix, length, sign, x.dtype)))
    y = transform(ir.reshape(twisted, (rows * radix, rest, 2)), sign, rest)
    return ir.reshape(_swap(ir.reshape(y, (rows, radix, rest, 2))), (rows, length, 2))


def _butterflies(x: Tensor, sign: int, stages: Tensor) -> Tensor:
    """The transform of a complex signal of length 2 ** stages, by Stockham's self-sorting passes."""
    length = x.shape[1]
    at = ir.iota(length)
    roots = _roots(at, length, sign, x.dtype)

    def merge(stage: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        span = ir.constant(1) << stage
        even = ((at >> (stage + 1)) << stage) + (at & (span - 1))
        twist = ir.take(roots, (at & (2 * span - 1)) << (stages - 1 - stage), 0)
        merged = ir.take(state[0], even, 1) + _product(ir.take(state[0], even + length // 2, 1), twist)
        return ir.constant(True), [merged], []

    return ir.loop(stages, None, [x], merge)[0]


def _convolved(x: Tensor, sign: int, size: Dim, fast: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Bluestein's algorithm, over `fast` transforms whose `size` is at least twice the length less one."""
    length, at = x.shape[1], table_positions(size)
    distance = ir.minimum(at, size - at)
    chirp = _roots(distance * distance, 2 * length, sign, x.dtype)
    head = ir.narrow(chirp, 0, 0, length)
    padded = ir.pad(_product(x, head), [0] * 3, [0, size - length, 0])
    spectrum = _product(fast(padded, -1), fast(conjugate(chirp)[None], -1) / size)
    return _product(ir.narrow(fast(spectrum, 1), 1, 0, length), head)


def _of_any_length(x: Tensor, sign: int) -> Tensor:
    too_short = ir.constant([1 << power for power in range(42)]) < 2 * x.shape[1] - 1
    stages = ir.reduce("add", ir.cast(too_short, dtypes.I64), [0], keepdims=False)
    size = ir.bind(ir.constant(1) << stages, 1)
    # Three long transforms in a row would lose a digit in float32.
    return ir.cast(_convolved(ir.cast(x, dtypes.F64), sign, size, lambda z, s: _butterflies(z, s, stages)), x.dtype)


def transform(x: Tensor, sign: int, bins: Dim) -> Tensor:
    """y[row, k] = sum over j of x[row, j] * exp(sign * 2 pi i * j * k / samples), for k below `bins`."""
    length = x.shape[1]
    if not isinstance(length, int):
        return ir.narrow(_of_any_length(x, sign), 1, 0, bins)
    radices = [radix for radix in range(2, _LARGEST_RADIX + 1) if length % radix == 0]
    if length <= (2 * _LARGEST_RADIX if radices else _LARGEST_DENSE_PRIME):
        return _dense(x, sign, bins)
    if radices:
        y = _split(x, sign, min(radices, key=lambda radix: radix + length // radix))
    else:
        size = 1 << (2 * length - 2).bit_length()
        y = _convolved(x, sign, size, lambda z, s: transform(z, s, size))
    return ir.narrow(y, 1, 0, bins)
