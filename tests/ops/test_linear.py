"""Matrix products, Einstein sums and determinants."""

import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument

pytestmark = pytest.mark.parametrize("dynamic", [False, True])


def result(node, dynamic, **feed):
    return run_model(model(f"y = {node}({', '.join(feed)})", feed), feed, dynamic)[0]


def test_float16_products_accumulate_in_float32(dynamic):
    a = 200 * np.float16([[1, 1, -1, -1], [1, 1, -1, 0]])
    y = result("MatMul", dynamic, a=a, b=np.full(4, 200, np.float16))
    np.testing.assert_array_equal(y, np.float16([0, 40000]), strict=True)


@pytest.mark.parametrize(("rows", "depth"), [(3, 7), (0, 7), (3, 0)])
def test_gemm_ignores_c_when_beta_is_zero(rows, depth, dynamic):
    a, b = noise(depth, rows), noise(5, depth)
    y = result("Gemm<alpha=0.5, beta=0.0, transA=1, transB=1>", dynamic, a=a, b=b, c=np.full(5, np.nan, np.float32))
    np.testing.assert_allclose(y, 0.5 * a.T @ b.T, atol=1e-6, strict=True)


def test_integer_gemm_keeps_a_fractional_alpha(dynamic):
    y = result("Gemm<alpha=0.5>", dynamic, a=np.int32([[2, 4]]), b=np.int32([[1], [3]]), c=np.int32([1]))
    np.testing.assert_array_equal(y, np.int32([[8]]), strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("iji,jk->ki", [(3, 2, 3), (2, 4)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("i,i,i", [(3,), (3,), (3,)]),
        ("aB,", [(2, 3), ()]),
        ("ij,k->kj", [(2, 3), (4,)]),
        ("i...i", [(3, 2, 3)]),
    ],
)
def test_einsum(equation, shapes, dynamic):
    feed = {f"x{i}": np.asarray(noise(*shape, seed=i)) for i, shape in enumerate(shapes)}
    y = result(f'Einsum<equation="{equation}">', dynamic, **feed)
    np.testing.assert_allclose(y, np.einsum(equation, *feed.values()), atol=1e-5, strict=True)


@pytest.mark.parametrize("n", [0, 1, 6])
def test_det_pivots_and_survives_singular_matrices(n, dynamic):
    x = np.stack([noise(n, n), np.eye(n)[::-1], np.ones((n, n)), np.zeros((n, n))])
    np.testing.assert_allclose(result("Det", dynamic, x=x), np.linalg.det(x), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("MatMul", "inner sizes differ"),
        ('Einsum<equation="ij">', "1 terms for 2 inputs"),
        ('Einsum<equation="ij,j">', "does not fit"),
        ('Einsum<equation="ij,ij->k">', "occur in an input"),
        ('Einsum<equation="ij,jk">', "cannot broadcast"),
    ],
)
def test_refusals(node, message, dynamic):
    with pytest.raises(InvalidArgument, match=message):
        result(node, dynamic, a=noise(2, 3), b=noise(2, 3))
