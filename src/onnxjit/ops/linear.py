"""Linear algebra."""

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor, dtypes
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
    if (a.rank, b.rank) != (2, 2):
        raise InvalidArgument(f"expected two matrices, got {a} and {b}")
    product = (ir.transpose(a, [1, 0]) if transA else a) @ (ir.transpose(b, [1, 0]) if transB else b)
    whole = float(alpha).is_integer() and float(beta).is_integer()
    dtype = a.dtype if whole or dtypes.is_float(a.dtype) else dtypes.F64
    y = alpha * ir.cast(product, dtype)
    if c is not None and beta != 0:
        y = y + beta * ir.broadcast_to(ir.cast(c, dtype), y.shape)
    return ir.cast(y, a.dtype)
