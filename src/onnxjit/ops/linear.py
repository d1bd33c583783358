"""Linear algebra."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, dims, dtypes
from onnxjit.ops.registry import operator


@operator("MatMul")
def mat_mul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and batches."""
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """alpha * op(a) @ op(b) + beta * c, where op may transpose."""
    if a.rank < 1 or b.rank != 2:
        raise InvalidArgument(f"A must have at least one axis and B exactly two, got {a} and {b}")
    product = (ir.move_axis(a, -1, -2) if transA and a.rank > 1 else a) @ (ir.transpose(b, [1, 0]) if transB else b)
    whole = float(alpha).is_integer() and float(beta).is_integer()
    dtype = a.dtype if whole or dtypes.is_float(a.dtype) else dtypes.F64
    y = alpha * ir.cast(product, dtype)
    if c is not None and beta != 0:
        y = y + beta * ir.broadcast_to(ir.cast(c, dtype), y.shape)
    return ir.cast(y, a.dtype)


def _eliminate(column: Tensor, matrices: Tensor, determinants: Tensor) -> list[Tensor]:
    """One step of Gaussian elimination with partial pivoting, on matrices [count, n, n]."""
    batch, rows, columns = ir.coordinates(matrices.shape)
    candidates = ir.where(rows >= column, abs(ir.gather(matrices, [batch, rows, column])), -1)
    best = ir.argsort(candidates, 1, 1, descending=True)
    pivot = ir.gather(matrices, [batch, best, column])
    # The pivot's row is not read again, so only the other half of the swap is needed.
    source = ir.where(ir.equal(rows, best), column, rows)
    factors = ir.gather(matrices, [batch, source, column]) / ir.where(ir.equal(pivot, 0), 1, pivot)
    reduced = ir.gather(matrices, [batch, source, columns]) - factors * ir.gather(matrices, [batch, best, columns])
    return [reduced, determinants * ir.where(ir.equal(best, column), pivot, -pivot)]


@operator("Det")
def det(x: Tensor) -> Tensor:
    """The determinant of each square matrix in the last two axes."""
    ir.require(x.rank > 1, "expected matrices, got rank {}", x.rank)
    batch, n = x.shape[:-2], x.shape[-1]
    if x.shape[-2:] == (0, 0):
        return ir.full(batch, 1, x.dtype)
    matrices = ir.reshape(ir.conform(x, (*batch, n, n), "the input"), (dims.product(batch), n, n))

    def body(column: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        return ir.constant(True), _eliminate(column, *states), []

    _, determinants = ir.loop(n, None, [matrices, ir.full((matrices.shape[0], 1, 1), 1, x.dtype)], body)
    return ir.reshape(determinants, batch)
