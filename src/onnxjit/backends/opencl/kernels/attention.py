"""Attention as two products and a softmax, a band of queries at a time, so that memory is linear in the length."""

from onnxjit.backends.gpu import accesses
from onnxjit.backends.gpu.casts import Term
from onnxjit.backends.gpu.interface import Launch, Repeat, Scratch
from onnxjit.backends.opencl.kernels import reductions
from onnxjit.backends.opencl.kernels.products import product_of
from onnxjit.backends.opencl.limits import Limits
from onnxjit.ir import Shape, Symbol, dims
from onnxjit.ir.plan import Kernel
from onnxjit.ir.scalar import Access, Given, Scalar, inline

BAND_SCORES = 1 << 24
LEAST_BAND = 64


def attention(limits: Limits, kernel: Kernel) -> list[Launch | Repeat]:
    (q, k, v, *extras), output = kernel.operands, kernel.output
    (*heads, queries, _), keys = q.shape, v.shape[-2]
    most = dims.maximum(BAND_SCORES // dims.product((*heads, keys)), LEAST_BAND)
    bands = dims.ceil_div(queries, most)
    band, number = dims.ceil_div(queries, bands), Symbol("band", extent=bands)
    scores = Scratch(q.dtype, (*heads, band, keys))

    def whole(index: Shape) -> Shape:
        """The last band may repeat the last query, and write the same results again."""
        *head, row, last = index
        return index if bands == 1 else (*head, dims.minimum(number * band + row, queries - 1), last)

    def banded(x: Access) -> Access:
        return Access.over((*heads, band, x.shape[-1]), lambda index: x.at(*whole(index)))

    def score(index: Shape) -> Scalar:
        (value,) = inline(kernel.attrs["score"], [Given(q.dtype), *(x.at(*whole(index)) for x in extras)])
        return accesses.store(scores, index, value)

    def weight(index: Shape) -> Scalar:
        p = Term(Given(q.dtype))
        return accesses.store(
            scores, index, (p.unless(p("eq", p)("not"), 0) if kernel.attrs["zeroes_nan"] else p).scalar
        )

    weights = accesses.reading(scores)
    launches = [
        *product_of(limits, banded(q), k, Access.over(scores.shape, score)),
        *reductions.softmax(limits, Kernel("softmax", [weights], Access.over(scores.shape, weight))),
        *product_of(limits, weights, v, banded(output)),
    ]
    return [Repeat(number, launches)]
