"""Weights quantised in blocks: onnxruntime's answers, from codes that stay narrow."""

import ml_dtypes
import numpy as np
import pytest
from models import model, noise

from onnxjit.compiler import Compiler
from onnxjit.errors import InvalidArgument
from onnxjit.ir.graph import ancestors
from onnxjit.passes.pipeline import optimize
from onnxjit.runtime.variant import Variant


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def nbits(node, bits, depth, columns, zero_points=None, groups=None, dtype=np.float32, fed=1, **attributes):
    count = -(-depth // 32)
    packed = random_bytes(columns, -(-count * bits // 8))
    floats = ((packed[..., None] >> np.arange(0, 8, bits)) % 2**bits).reshape(columns, -1)[:, :count].astype(dtype)
    zero_points = {"packed": packed, "float": floats, "fractions": floats / 3}.get(zero_points)
    weights = random_bytes(columns, count, 4 * bits), noise(columns, count, scale=0.5**bits, dtype=dtype)
    inputs = noise(2, 3, depth, dtype=dtype), *weights, zero_points, groups, noise(columns, dtype=dtype)
    return node("MatMulNBits", *inputs, fed=fed, K=depth, N=columns, bits=bits, block_size=32, **attributes)


@pytest.mark.grid(3, 12, bits=[4, 2, 8], depth=[32, 96, 75], zero_points=[None, "packed"], fed=[1, 4])
def test_matmul_nbits(node, bits, depth, zero_points, fed):
    nbits(node, bits, depth, 70, zero_points, fed=fed).check(tolerance=1e-4)


def test_float_zero_points_and_float16(node):
    nbits(node, 4, 96, 70, "fractions").check(tolerance=1e-4)
    nbits(node, 4, 96, 70, "packed", dtype=np.float16).check(tolerance=5e-3)


def test_accuracy_level_does_not_cost_accuracy(node):
    nbits(node, 4, 96, 70, accuracy_level=4).check(nbits(node, 4, 96, 70).in_onnxruntime(), tolerance=1e-4)


@pytest.mark.parametrize("is_even", [True, False])
def test_groups(node, is_even):
    groups = np.random.default_rng(0).permutation(np.arange(96, dtype=np.int32) // (32 if is_even else 40))
    # With groups, onnxruntime ignores packed zero points, so it gets the same ones as floats.
    nbits(node, 4, 96, 70, "packed", groups).check(nbits(node, 4, 96, 70, "float", groups).in_onnxruntime(), 1e-4)


def test_sizes_are_checked(node):
    inputs = noise(3, 64), random_bytes(8, 2, 16), noise(8, 3)
    with pytest.raises(InvalidArgument, match="scales must have 16 elements, got 24"):
        node("MatMulNBits", *inputs, K=64, N=8, block_size=32).run()


def right_operand(proto, feed):
    variant = Variant(tuple((name, x.dtype.name, x.shape) for name, x in feed.items()), exact=False)
    (product,) = (x for x in optimize(Compiler(proto, None).trace(variant)).nodes() if x.primitive == "matmul")
    return product.inputs[1]


def spelling(x):
    inner = ", ".join(map(spelling, x.inputs))
    return f"{x.primitive}({inner})" if inner else str(x)


def test_both_domains_give_back_ends_one_form(node):
    product = nbits(node, 4, 250, 96, "packed")
    feed, codes = {"x": noise(3, 256)}, (random_bytes(264, 96) & 15).astype(ml_dtypes.uint4)
    weights = {"codes": codes[:256], "scales": noise(8, 96), "zeros": codes[256:]}
    standard = model(
        "w = DequantizeLinear<axis=0, block_size=32>(codes, scales, zeros) y = MatMul(x, w)", feed, weights
    )
    zero_points, scales = (f"reshape(broadcast({dtype}[8, 1, 96]))" for dtype in ("uint4", "float32"))
    for b in right_operand(product.model, product.feed), right_operand(standard, feed):
        assert spelling(b) == f"mul(sub(cast(uint4[256, 96]), cast({zero_points})), {scales})"
    assert [kernel.kind for kernel in product.kernels()] == ["contract"]


@pytest.mark.grid(2, 4, quant_type=[0, 1], shape=[(64, 70), (75, 71)])
def test_matmul_bnb4(node, quant_type, shape):
    depth, columns = shape
    weights = random_bytes(-(-depth * columns // 2)), np.abs(noise(-(-depth * columns // 32)))
    product = node("MatMulBnb4", noise(3, depth), *weights, K=depth, N=columns, block_size=32, quant_type=quant_type)
    product.check()
    constants = [x for x in ancestors([right_operand(product.model, product.feed)]) if x.primitive == "constant"]
    assert [x.dtype.name for x in constants if x.size >= depth * columns] == ["uint4"]


INDICES = np.int64([[1, -1, 0], [19, 25, 17]])


@pytest.mark.grid(3, 6, bits=[2, 4, 8], zero_points=[False, True])
def test_gather_from_bytes(node, bits, zero_points):
    zeros = random_bytes(20, -(-3 * bits // 8)) if zero_points else None
    inputs = random_bytes(20, 6 * bits), INDICES, noise(20, 3), zeros
    node("GatherBlockQuantized", *inputs, fed=[1], bits=bits, block_size=16).check()


def test_gather_from_float8_with_one_scale(node):
    inputs = noise(20, 6).astype(ml_dtypes.float8_e4m3fn), INDICES, np.float32([[0.3]])
    node("GatherBlockQuantized", *inputs, fed=[1], block_size=0).check()


@pytest.mark.grid(3, 12, dtype=[ml_dtypes.int4, ml_dtypes.uint4], axes=[(0, 1), (0, 0), (1, 0)], zeros=[False, True])
def test_gather_from_nibbles(node, dtype, axes, zeros):
    shape = (2, 22) if axes[1] == 0 else (20, 2)
    inputs = random_bytes(20, 22).astype(dtype), INDICES, noise(*shape), random_bytes(*shape).astype(dtype)
    attributes = {"gather_axis": axes[0], "quantize_axis": axes[1], "block_size": 16}
    node("GatherBlockQuantized", *inputs[: 3 + zeros], fed=[1], **attributes).check()
