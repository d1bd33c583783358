"""Products and convolutions of floats, with their neighbours fused in."""

from collections.abc import Callable, Sequence
from typing import Any

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor
from onnxjit.ops import activations, sliding
from onnxjit.ops.arithmetic import tanh
from onnxjit.ops.convolution import conv
from onnxjit.ops.linear import gemm
from onnxjit.ops.microsoft.activations import fast_gelu
from onnxjit.ops.microsoft.domain import on_image, operator

# Each function, and the names of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (ir.clamp, ("low", "high")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "Relu": (activations.relu, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def _activation(name: str) -> tuple[Callable[..., Tensor], tuple[str, ...]]:
    if name not in _ACTIVATIONS:
        raise InvalidArgument(f"activation must be one of {', '.join(filter(None, _ACTIVATIONS))}, got {name!r}")
    return _ACTIVATIONS[name]


def transposed(x: Tensor, flag: int) -> Tensor:
    return ir.move_axis(x, -1, -2) if flag and x.rank > 1 else x


@operator("FusedMatMul")
@operator("TransposeMatMul")
def fused_mat_mul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """alpha * op(a) @ op(b). With `transBatch`, the rows come before the batch axes."""
    a, b = ir.move_axis(a, 0, -2) if transBatchA else a, ir.move_axis(b, 0, -2) if transBatchB else b
    return transposed(a, transA) @ transposed(b, transB) * alpha


@operator("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    function, names = _activation(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    ir.require(given.keys() >= set(names), f"{activation} cannot follow a Gemm")
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return function(y, **{name: given[name] for name in names if given[name] is not None})


@operator("GemmFastGelu")
def gemm_fast_gelu(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(x @ w, bias)


@operator("FusedConv", like=conv)
def fused_conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    """activation(Conv(x, w, b) + z)."""
    function, names = _activation(activation)
    count = len(activation_params)
    ir.require(not names or count == len(names), f"{activation} needs {len(names)} activation_params, got {count}")
    y = conv(x, w, b, **attributes)
    y = y if z is None else y + ir.conform(z, y.shape, "Z")
    return function(y, **dict(zip(names, activation_params, strict=False)))


@operator("NhwcConv", like=conv)
def nhwc_conv(x: Tensor, w: Tensor, b: Tensor | None = None, **attributes: Any) -> Tensor:
    """Conv with the channels last in both the image and the filters."""
    return on_image(lambda image: conv(image, sliding.channels_first(w), b, **attributes), x, True)


@operator("CDist")
def cdist(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    """The distance from each row of `a` to each row of `b`."""
    if metric not in ("euclidean", "sqeuclidean") or (a.rank, b.rank) != (2, 2):
        raise InvalidArgument(f"expected two matrices and euclidean or sqeuclidean, got {a}, {b} and {metric!r}")
    # Summed differences, since |a|² - 2ab + |b|² cancels for just the near neighbours that these files look for.
    columns = ir.transpose(ir.conform(b, (b.shape[0], a.shape[1]), "B"), [1, 0])
    squares = ir.reduce("add", (a[:, :, None] - columns) ** 2, [1], keepdims=False)
    return ir.apply("sqrt", squares) if metric == "euclidean" else squares
