"""Rules for elementwise primitives."""

import math
from collections.abc import Callable

from onnxjit import ir
from onnxjit.autodiff.rules import rule, where_it_matters
from onnxjit.autodiff.sweep import no_gradient
from onnxjit.ir import Tensor, dtypes


def _sqrt(x: Tensor) -> Tensor:
    return ir.apply("sqrt", x)


def _sign(x: Tensor) -> Tensor:
    return ir.cast(x > 0, x.dtype) - ir.cast(x < 0, x.dtype)


# For each operand, its cotangent from the result's cotangent, the result and the operands.
Partials = tuple[Callable[..., Tensor | None], ...]
_BOUNDED: dict[str, Partials] = {
    "neg": (lambda dy, y, x: -dy,),
    "abs": (lambda dy, y, x: dy * _sign(x),),
    "add": (lambda dy, y, a, b: dy, lambda dy, y, a, b: dy),
    "sub": (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy),
    "mul": (lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a),
    "rem": (lambda dy, y, a, b: dy, lambda dy, y, a, b: dy * ir.apply("round", (y - a) / b)),
    "logistic": (lambda dy, y, x: dy * (y * (1 - y)),),
    "tanh": (lambda dy, y, x: dy * (1 - y * y),),
    "erf": (lambda dy, y, x: dy * (2 / math.sqrt(math.pi) * ir.apply("exp", -(x * x))),),
    "sin": (lambda dy, y, x: dy * ir.apply("cos", x),),
    "cos": (lambda dy, y, x: -dy * ir.apply("sin", x),),
    "atan": (lambda dy, y, x: dy / (1 + x * x),),
    "asinh": (lambda dy, y, x: dy / _sqrt(1 + x * x),),
    "select": (
        lambda dy, y, condition, a, b: None,
        lambda dy, y, condition, a, b: ir.where(condition, dy, 0),
        lambda dy, y, condition, a, b: ir.where(condition, 0, dy),
    ),
    "clamp": (
        lambda dy, y, x, low, high: ir.where((low < y) & (y < high), dy, 0),
        lambda dy, y, x, low, high: ir.where((x <= low) & (low < high), dy, 0),
        lambda dy, y, x, low, high: ir.where(high <= y, dy, 0),
    ),
}
# These slopes may be infinite or NaN, for instance on the side of a Where that is not chosen.
_UNBOUNDED: dict[str, Partials] = {
    "div": (lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -(dy / b) * y),
    "pow": (
        lambda dy, y, a, b: ir.where(ir.equal(b, 0), 0, dy * b * a ** (b - 1)),
        lambda dy, y, a, b: ir.where(ir.equal(a, 0), 0, dy * y * ir.apply("log", a)),
    ),
    "sqrt": (lambda dy, y, x: dy / (y + y),),
    "exp": (lambda dy, y, x: dy * y,),
    "expm1": (lambda dy, y, x: dy * ir.apply("exp", x),),
    "log": (lambda dy, y, x: dy / x,),
    "log1p": (lambda dy, y, x: dy / (1 + x),),
    "tan": (lambda dy, y, x: dy * (1 + y * y),),
    "asin": (lambda dy, y, x: dy / _sqrt((1 - x) * (1 + x)),),
    "acos": (lambda dy, y, x: -dy / _sqrt((1 - x) * (1 + x)),),
    "sinh": (lambda dy, y, x: dy * ir.apply("cosh", x),),
    "cosh": (lambda dy, y, x: dy * ir.apply("sinh", x),),
    "acosh": (lambda dy, y, x: dy / _sqrt((x - 1) * (x + 1)),),
    "atanh": (lambda dy, y, x: dy / ((1 - x) * (1 + x)),),
}


@rule(*_BOUNDED)
def _bounded(node: Tensor, dy: Tensor, position: int) -> Tensor | None:
    return _BOUNDED[node.primitive][position](dy, node, *node.inputs)


@rule(*_UNBOUNDED)
def _unbounded(node: Tensor, dy: Tensor, position: int) -> Tensor | None:
    dx = _UNBOUNDED[node.primitive][position](dy, node, *node.inputs)
    if dx is None or (node.primitive == "div" and ir.uniform(node.inputs[1])):
        return dx
    return where_it_matters(dy, dx)


@rule("max", "min")
def _extremum(node: Tensor, dy: Tensor, position: int) -> Tensor:
    """A tie is shared, unless it is with a fixed bound, as in Relu. The result is read so that x need not be kept."""
    other = node.inputs[1 - position]
    wins = other < node if node.primitive == "max" else node < other
    if ir.uniform(other) is not None:
        return ir.where(wins, dy, 0)
    return ir.where(wins, dy, ir.where(ir.equal(*node.inputs), dy * 0.5, 0))


@rule("cast", "bitcast")
def _cast(node: Tensor, dy: Tensor, _: int) -> Tensor:
    (x,) = node.inputs
    if node.primitive == "bitcast" and x.dtype != node.dtype:
        raise no_gradient(node, "it reads bits as another type")
    return ir.cast(dy, dtypes.widened(x.dtype))
