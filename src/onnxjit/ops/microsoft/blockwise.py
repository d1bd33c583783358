"""Weights of 2, 4 or 8 bits, with a scale for each block of them."""

import ml_dtypes
import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument, Unsupported
from onnxjit.ir import Dim, Tensor, blocks, dims, dtypes
from onnxjit.ops.microsoft.domain import biased, operator
from onnxjit.ops.microsoft.products import transposed
from onnxjit.ops.quantization import dequantized_blocks

_CODE_TYPES = {2: np.dtype(ml_dtypes.uint2), 4: np.dtype(ml_dtypes.uint4), 8: dtypes.U8}

# What the codes of bitsandbytes stand for.
_FLOAT4 = [sign * level / 12 for sign in (1, -1) for level in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NORMAL_FLOAT4 = [
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]


def unpacked(data: Tensor, bits: int, high_first: bool = False) -> Tensor:
    """The codes in the bytes along the last axis."""
    if data.dtype != dtypes.U8 or bits not in _CODE_TYPES:
        raise InvalidArgument(f"expected codes of 2, 4 or 8 bits packed in uint8, got {bits} bits in {data}")
    shifts = ir.constant(range(0, 8, bits)[:: -1 if high_first else 1], dtypes.U8)
    codes = ir.cast((data[..., None] >> shifts) & (2**bits - 1), _CODE_TYPES[bits])
    return ir.reshape(codes, (*data.shape[:-1], data.shape[-1] * 8 // bits))


def _block_count(extent: Dim, block_size: int) -> Dim:
    is_valid = block_size >= 16 and block_size.bit_count() == 1
    ir.require(is_valid, "block_size must be a power of 2 from 16 up, got {}", block_size)
    return dims.ceil_div(extent, block_size)


def _table(x: Tensor, rows: Dim, columns: Dim, what: str) -> Tensor:
    """Files hold these flat, or with more axes."""
    ir.require(dims.equal(x.size, rows * columns), f"{what} must have {{}} elements, got {{}}", rows * columns, x.size)
    return ir.reshape(x, (rows, columns))


def _block_order(groups: Tensor, block_size: int) -> Tensor | None:
    """The order of the rows that makes each group a block, if the groups are known and are that large."""
    known = ir.known_value(groups)
    if known is None or not np.array_equal(np.sort(known), np.arange(known.size) // block_size):
        return None
    return ir.constant(np.argsort(known, kind="stable"))


@operator("MatMulNBits", widen=False)
def matmul_nbits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """a @ ((b - zero_points) * scales) + bias. `a` is never rounded, which satisfies every `accuracy_level`."""
    if weight_prepacked:
        raise Unsupported("weights that are packed for one of onnxruntime's CUDA kernels are not supported")
    ir.require(bits in _CODE_TYPES, "bits must be 2, 4 or 8, got {}", bits)
    x, count = ir.conform(ir.widen(a), (*a.shape[:-1], K), "A"), _block_count(K, block_size)
    if b.size == 0:  # a projection that is left out
        return ir.store_as(biased(ir.full((*a.shape[:-1], N), 0, x.dtype), bias), a.dtype)
    codes = transposed(unpacked(_table(b, N, count * block_size * bits // 8, "B"), bits), True)
    scales = transposed(_table(scales, N, count, "scales"), True)
    if zero_points is None:
        zero_points = ir.constant(2 ** (bits - 1), x.dtype)
    elif dtypes.is_float(zero_points.dtype):
        zero_points = transposed(_table(zero_points, N, count, "zero_points"), True)
    else:
        packed = _table(zero_points, N, dims.ceil_div(count * bits, 8), "zero_points")
        zero_points = transposed(unpacked(packed, bits)[:, :count], True)
    if g_idx is not None:
        groups = ir.narrow(ir.reshape(g_idx, [g_idx.size]), 0, 0, K)
        if (order := _block_order(groups, block_size)) is not None:
            x, codes = ir.take(x, order, -1), ir.take(codes, order, 0)
            codes = ir.pad(codes, [0, 0], [count * block_size - K, 0])
        else:
            codes, scales, block_size = codes[:K], ir.take(scales, groups, 0), 1
            zero_points = ir.take(zero_points, groups, 0) if zero_points.rank else zero_points
    x = ir.pad(x, [0] * x.rank, [*[0] * (x.rank - 1), codes.shape[0] - K])
    return ir.store_as(biased(x @ dequantized_blocks(codes, scales, zero_points, 0, block_size), bias), a.dtype)


@operator("MatMulBnb4")
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """A product with the [N, K] matrix whose codes pick FP4 (0) or NF4 (1) values. Blocks run across its rows."""
    ir.require(quant_type in (0, 1), "quant_type must be 0 or 1, got {}", quant_type)

    def matrix(flat: Tensor) -> Tensor:
        return transposed(ir.reshape(ir.narrow(flat, 0, 0, N * K), (N, K)), transB)

    codes = unpacked(_table(b, 1, dims.ceil_div(N * K, 2), "B")[0], 4, high_first=True)
    scales = blocks.spread(_table(absmax, 1, _block_count(N * K, block_size), "absmax")[0], 0, block_size, N * K)
    levels = ir.constant(_NORMAL_FLOAT4 if quant_type else _FLOAT4, a.dtype)
    return a @ (ir.take(levels, matrix(codes), 0) * matrix(scales))


@operator("GatherBlockQuantized", widen=False)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Gather, and dequantise only what was gathered. An index that is out of range gives zeros."""
    gathered, blocked = ir.axis_of(gather_axis, data.rank), ir.axis_of(quantize_axis, data.rank)
    is_packed, extent = data.dtype == dtypes.U8, data.shape[gathered]
    ir.require(scales.rank == data.rank, "scales must have rank {}, got {}", data.rank, scales.rank)
    ir.require(not is_packed or bits == 8 or gathered < data.rank - 1, "cannot gather along the packed axis")
    indices = ir.cast(indices, dtypes.I64)
    inside = (indices >= -extent) & (indices < extent)
    rows = ir.where(inside, ir.where(indices < 0, indices + extent, indices), 0)
    codes = ir.take(data, rows, gathered)
    codes = unpacked(codes, bits) if is_packed else codes
    length = data.shape[blocked] * (8 // bits if is_packed and blocked == data.rank - 1 else 1)
    count = _block_count(length, block_size) if block_size else 1
    block_size = block_size or ir.static_dim(length)
    others = [*data.shape[:-1], data.shape[-1] * (8 // bits if is_packed else 1)]

    def picked(parameter: Tensor) -> Tensor:
        parameter = ir.broadcast_to(parameter, (*others[:blocked], count, *others[blocked + 1 :]))
        return ir.take(parameter, rows // block_size if blocked == gathered else rows, gathered)

    if zero_points is not None:
        zero_points = picked(unpacked(zero_points, bits)[..., : scales.shape[-1]] if is_packed else zero_points)
    elif is_packed:
        zero_points = ir.constant(2 ** (bits - 1), dtypes.F32)
    if blocked == gathered:  # each code has fetched its own scale
        zero_points = None if zero_points is None else zero_points[None]
        y = dequantized_blocks(codes[None], picked(scales)[None], zero_points, 0, 1)[0]
    else:
        axis = blocked + (indices.rank - 1) * (blocked > gathered)
        y = dequantized_blocks(codes, picked(scales), zero_points, axis, block_size)
    inside = ir.reshape(inside, (*inside.shape, *[1] * (data.rank - gathered - 1)))
    return ir.store_as(ir.where(inside, y, 0), scales.dtype)
