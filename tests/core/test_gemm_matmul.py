"""Gemm is alpha * op(A) @ op(B) + beta * C, and MatMul is NumPy's."""

import numpy as np
import pytest
from core.harness import FLOATS, STYLES, assert_close, attributes, bfloat16, case, wide
from models import noise, run_model

pytestmark = pytest.mark.usefixtures("instruction_set")

NARROW = [np.float16, bfloat16]
BIASES = {"none": None, "scalar": "", "vector": "n", "row": "1n", "column": "m1", "matrix": "mn"}
PRODUCTS = [
    ((9, 40), (40, 35)),
    ((3, 5, 7), (3, 7, 19)),
    ((2, 3, 17, 8), (2, 3, 8, 33)),
    ((2, 3, 5, 7), (7, 19)),
    ((5, 7), (2, 3, 7, 4)),
    ((2, 1, 5, 7), (1, 3, 7, 4)),
    ((1, 5, 7), (4, 7, 18)),
    ((4, 6, 9), (2, 1, 9, 3)),
    ((130, 520), (520, 70)),
]
VECTOR_PRODUCTS = [
    ((33, 70), (70,)),
    ((33, 70), (70, 1)),
    ((70,), (70, 33)),
    ((1, 300), (300, 129)),
    ((2, 3, 5, 19), (19,)),
    ((19,), (2, 19, 5)),
    ((67,), (67,)),
]
EMPTY_PRODUCTS = [((0, 7), (7, 19)), ((2, 0, 7), (2, 7, 3)), ((0, 5, 7), (7, 3)), ((3, 0), (0, 5)), ((3, 7), (7, 0))]


def check_gemm(m, k, n, trans_a, trans_b, alpha, beta, bias, dtype, fed, dynamic):
    a, b = noise(m, k, dtype=dtype), noise(k, n, seed=1, scale=max(k, 1) ** -0.5, dtype=dtype)
    expected = np.float32(alpha) * wide(a) @ wide(b)
    weights = {"b": b.T.copy() if trans_b else b}
    if BIASES[bias] is not None:
        weights["c"] = noise(*({"m": m, "n": n, "1": 1}[axis] for axis in BIASES[bias]), seed=2, dtype=dtype)
        expected += np.float32(beta) * wide(weights["c"])
    body = f"y = Gemm{attributes(alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)}(a, {', '.join(weights)})"
    shapes = dynamic and {"a": [k, "m"] if trans_a else ["m", k]}
    (y,) = run_model(*case(body, {"a": a.T.copy() if trans_a else a}, weights, fed, shapes))
    assert_close(y, expected, dtype)


@pytest.mark.grid(
    10,
    200,
    m=[1, 2, 7, 16, 37],
    k=[1, 3, 16, 65],
    n=[1, 5, 16, 50, 67],
    transposes=[(0, 0), (0, 1), (1, 0), (1, 1)],
    factors=[(1.0, 1.0), (0.5, 0.0), (-1.7, 0.3), (0.0, -2.0)],
    bias=list(BIASES),
    **STYLES,
)
def test_gemm(m, k, n, transposes, factors, bias, fed, dynamic):
    check_gemm(m, k, n, *transposes, *factors, bias, np.float32, fed, dynamic)


@pytest.mark.grid(6, 64, trans_a=[0, 1], trans_b=[0, 1], dtype=FLOATS, **STYLES)
def test_gemm_in_each_type(trans_a, trans_b, dtype, fed, dynamic):
    check_gemm(19, 530, 45, trans_a, trans_b, 0.37, -1.3, "vector", dtype, fed, dynamic)


@pytest.mark.grid(4, 32, trans_a=[0, 1], trans_b=[0, 1], bias=["none", "vector", "matrix"], **STYLES)
def test_gemm_without_rows(trans_a, trans_b, bias, fed, dynamic):
    check_gemm(0, 7, 19, trans_a, trans_b, 0.5, 2.0, bias, np.float32, fed, dynamic)


def check_matmul(operands, dtype, fed, dynamic):
    a, b = noise(*operands[0], dtype=dtype), noise(*operands[1], seed=1, scale=0.2, dtype=dtype)
    shapes = dynamic and {"a": [None] * a.ndim, "b": [None] * b.ndim}
    (y,) = run_model(*case("y = MatMul(a, b)", {"a": a}, {"b": b}, fed, shapes))
    assert_close(y, np.asarray(wide(a) @ wide(b)), dtype)


@pytest.mark.grid(10, 144, operands=PRODUCTS, dtype=FLOATS, **STYLES)
def test_matmul_batched_and_broadcast(operands, dtype, fed, dynamic):
    check_matmul(operands, dtype, fed, dynamic)


@pytest.mark.grid(7, 80, operands=VECTOR_PRODUCTS, dtype=FLOATS, **STYLES)
def test_matmul_with_a_vector(operands, dtype, fed, dynamic):
    check_matmul(operands, dtype, fed, dynamic)


@pytest.mark.grid(5, 20, operands=EMPTY_PRODUCTS, **STYLES)
def test_matmul_with_an_empty_axis(operands, fed, dynamic):
    check_matmul(operands, np.float32, fed, dynamic)


@pytest.mark.grid(4, 16, operator=["Gemm", "MatMul"], dtype=NARROW, **STYLES)
def test_narrow_types_accumulate_in_float32(operator, dtype, fed, dynamic):
    # A narrow sum of ones stops growing at 2048 or 256, and 256 * 256 is infinite in float16.
    a, b = np.ones((3, 4098), dtype), np.ones((4098, 5), dtype)
    a[:, 0], a[:, -1], b[0], b[-1] = 256, -256, 256, 256
    (y,) = run_model(*case(f"y = {operator}(a, b)", {"a": a}, {"b": b}, fed, dynamic and {"a": ["m", 4098]}))
    np.testing.assert_array_equal(y, np.full((3, 5), 4096, dtype), strict=True)


@pytest.mark.grid(2, 8, dtype=NARROW, **STYLES)
def test_alpha_and_beta_stay_float32(dtype, fed, dynamic):
    # Both factors round to 1 in either narrow type, where the two terms would cancel to 0.
    a, b, c = np.full((3, 16), 16, dtype), np.full((16, 5), 16, dtype), np.full(5, -4096, dtype)
    body = f"y = Gemm{attributes(alpha=1 + 2**-12, beta=1 - 2**-13)}(a, b, c)"
    (y,) = run_model(*case(body, {"a": a}, {"b": b, "c": c}, fed, dynamic and {"a": ["m", 16]}))
    np.testing.assert_array_equal(y, np.full((3, 5), 1.5, dtype), strict=True)


@pytest.mark.grid(2, 4, **STYLES)
def test_alpha_brings_a_product_back_into_float16(fed, dynamic):
    a, b = np.full((2, 64), 4096, np.float16), np.full((64, 3), 4096, np.float16)
    body = f"y = Gemm{attributes(alpha=2.0**-28)}(a, b)"
    (y,) = run_model(*case(body, {"a": a}, {"b": b}, fed, dynamic and {"a": ["m", 64]}))
    np.testing.assert_array_equal(y, np.full((2, 3), 4, np.float16), strict=True)
