"""DequantizePacked: GGUF's block formats. Each decoder turns bytes [blocks, size] into floats [blocks, elements]."""

from collections.abc import Callable, Sequence

from onnxjit import ir
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ir import DType, Tensor, dims, dtypes
from onnxjit.ops.casts import element_type
from onnxjit.ops.registry import operator

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = tuple(sign * level for sign in (1, -1) for level in (0, 1, 2, 3, 4, 6, 8, 12))


def _rows(x: Tensor) -> Tensor:
    return ir.reshape(x, (x.shape[0], dims.product(x.shape[1:])))


def _number(data: Tensor, at: int, dtype: DType = dtypes.F16) -> Tensor:
    """The little-endian float at one offset of each block."""
    word = dtypes.U16 if dtype == dtypes.F16 else dtypes.U32
    bits = ir.cast(data[:, at, None], word)
    for place in range(1, dtype.itemsize):
        bits = bits | (ir.cast(data[:, at + place, None], word) << 8 * place)
    return ir.widen(ir.bitcast(bits, dtype))


def _fields(data: Tensor, bits: int, run: int) -> Tensor:
    """Fields of `bits` as int32: the lowest of each of `run` bytes, then their next, and so on, run after run."""
    runs = ir.reshape(ir.cast(data, dtypes.I32), (data.shape[0], data.shape[1] // run, 1, run))
    return _rows((runs >> ir.constant(range(0, 8, bits), dtypes.I32)[:, None]) & (2**bits - 1))


def _signed(data: Tensor) -> Tensor:
    return ir.bitcast(data, dtypes.I8)


def _look_up(table: Sequence[float], codes: Tensor) -> Tensor:
    return ir.take(ir.constant(table, dtypes.F32), codes, 0)


def _scaled(scales: Tensor, levels: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each column of `scales` and `offsets` serves an equal share of the block."""
    blocks, shares = scales.shape
    y = scales[..., None] * ir.reshape(ir.cast(levels, dtypes.F32), (blocks, shares, levels.shape[1] // shares))
    return _rows(y if offsets is None else y + offsets[..., None])


def _five_bits(data: Tensor) -> Tensor:
    return _fields(data[:, 4:], 4, 16) + 16 * _fields(data[:, :4], 1, 1)


def _q2_k(b: Tensor) -> Tensor:
    both = _fields(b[:, :16], 4, 16)
    return _scaled(
        _scaled(_number(b, 80), both[:, :16]), _fields(b[:, 16:80], 2, 32), -_scaled(_number(b, 82), both[:, 16:])
    )


def _q3_k(b: Tensor) -> Tensor:
    scales = _fields(b[:, 96:104], 4, 8) + 16 * _fields(b[:, 104:108], 2, 4) - 32
    return _scaled(_scaled(_number(b, 108), scales), _fields(b[:, 32:96], 2, 32) + 4 * _fields(b[:, :32], 1, 32) - 4)


def _with_six_bit_scales(b: Tensor, levels: Tensor) -> Tensor:
    """Four scales, then four minima, have a byte each. Its top bits complete the nibbles of four more."""

    def eight(first: Tensor, nibbles: Tensor) -> Tensor:
        return ir.concat([first & 63, nibbles + 16 * (first >> 6)], 1)

    scales, minima = eight(b[:, 4:8], b[:, 12:16] & 15), eight(b[:, 8:12], b[:, 12:16] >> 4)
    return _scaled(_scaled(_number(b, 0), scales), levels, -_scaled(_number(b, 2), minima))


def _q6_k(b: Tensor) -> Tensor:
    levels = _fields(b[:, :128], 4, 64) + 16 * _fields(b[:, 128:192], 2, 32) - 32
    return _scaled(_scaled(_number(b, 208), _signed(b[:, 192:208])), levels)


def _iq4_xs(b: Tensor) -> Tensor:
    scales = _fields(b[:, 4:8], 4, 1) + 16 * _fields(b[:, 2:4], 2, 1) - 32
    return _scaled(_scaled(_number(b, 0), scales), _look_up(_NONLINEAR_LEVELS, _fields(b[:, 8:], 4, 16)))


def _tq1_0(b: Tensor) -> Tensor:
    def digits(data: Tensor, count: int) -> Tensor:
        """Each byte is a fraction of 256, written in base three."""
        powers = ir.constant([[3**place] for place in range(count)], dtypes.I32)
        return _rows((ir.cast(data[:, None], dtypes.I32) * powers & 255) * 3 >> 8)

    trits = ir.concat([digits(b[:, :32], 5), digits(b[:, 32:48], 5), digits(b[:, 48:52], 4)], 1)
    return _scaled(_number(b, 52), trits - 1)


def _float4(data: Tensor, scales: Sequence[float], count: int) -> Tensor:
    """`count` bytes that each pick one of `scales`, and then a run of 4-bit floats for each."""
    codes = _fields(data[:, count:], 4, (ir.static_dim(data.shape[1]) - count) // count)
    return _scaled(_look_up([scale / 2 for scale in scales], data[:, :count]), _look_up(_DOUBLED_FLOAT4, codes))


def _unsigned_float8(byte: int) -> float:
    exponent, fraction = divmod(byte % 128, 8)
    return 0 if byte == 127 else (fraction + 8 * (exponent > 0)) * 2.0 ** (max(exponent, 1) - 10)


# name: (elements in a block, its bytes, decoder)
_FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "gguf:q1_0": (128, 18, lambda b: _scaled(_number(b, 0), 2 * _fields(b[:, 2:], 1, 1) - 1)),
    "gguf:q2_0": (64, 18, lambda b: _scaled(_number(b, 0), _fields(b[:, 2:], 2, 1) - 1)),
    "gguf:q4_0": (32, 18, lambda b: _scaled(_number(b, 0), _fields(b[:, 2:], 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b: _scaled(_number(b, 0), _fields(b[:, 4:], 4, 16), _number(b, 2))),
    "gguf:q5_0": (32, 22, lambda b: _scaled(_number(b, 0), _five_bits(b[:, 2:]) - 16)),
    "gguf:q5_1": (32, 24, lambda b: _scaled(_number(b, 0), _five_bits(b[:, 4:]), _number(b, 2))),
    "gguf:q8_0": (32, 34, lambda b: _scaled(_number(b, 0), _signed(b[:, 2:]))),
    "gguf:q8_1": (32, 36, lambda b: _scaled(_number(b, 0), _signed(b[:, 4:]))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, _fields(b[:, 16:], 4, 32))),
    "gguf:q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, _fields(b[:, 48:], 4, 32) + 16 * _fields(b[:, 16:48], 1, 32)),
    ),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _scaled(_number(b, 0, dtypes.F32), _signed(b[:, 4:260]))),
    "gguf:iq4_nl": (32, 18, lambda b: _scaled(_number(b, 0), _look_up(_NONLINEAR_LEVELS, _fields(b[:, 2:], 4, 16)))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _scaled(_number(b, 64), _fields(b[:, :64], 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, lambda b: _float4(b, [2.0 ** (byte - 127) for byte in range(256)], 1)),
    "gguf:nvfp4": (64, 36, lambda b: _float4(b, [_unsigned_float8(byte) for byte in range(256)], 4)),
}


@operator("DequantizePacked", widen=False)
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1) -> Tensor:
    """The tensor of `shape` whose quantised blocks are the bytes `x`."""
    if format not in _FORMATS:
        raise Unsupported(f"the format {format!r} is not among those supported: {', '.join(_FORMATS)}")
    elements, size, decode = _FORMATS[format]
    if x.dtype != dtypes.U8:
        raise InvalidArgument(f"the packed data must be uint8, got {x}")
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise InvalidArgument(f"shape must be sizes of which the last is a multiple of {elements}, got {list(shape)}")
    blocks = dims.product(shape) // elements
    y = decode(ir.reshape(ir.conform(x, [blocks * size], "the packed data"), (blocks, size)))
    return ir.store_as(ir.reshape(y, shape), element_type(output_dtype))
