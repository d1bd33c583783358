"""One step of gradient descent, for any number of tensors.

Each operator takes the rate and the step's number, then all the tensors, all their gradients, and all of each
kind of state. It gives all the new tensors, then all of each kind of new state.
"""

from collections.abc import Callable, Sequence

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Tensor
from onnxjit.ops.arguments import check_option
from onnxjit.ops.registry import operator

_DOMAIN = "ai.onnx.preview.training"


def _each(
    update: Callable[..., Sequence[Tensor]],
    rate: Tensor,
    step: Tensor,
    inputs: Sequence[Tensor],
    states: int,
    norm: float,
) -> list[Tensor]:
    """`update(rate, step, x, gradient, *state)` for each x. The gradient includes that of norm * x^2 / 2."""
    count, extra = divmod(len(inputs), 2 + states)
    if extra:
        raise InvalidArgument(f"expected {2 + states} inputs for each tensor, got {len(inputs)} in all")
    results = []
    for x, gradient, *state in (inputs[first::count] for first in range(count)):
        results.append(update(ir.cast(rate, x.dtype), ir.cast(step, x.dtype), x, norm * x + gradient, *state))
    return [y for kind in zip(*results, strict=True) for y in kind]


@operator("Momentum", domain=_DOMAIN)
def momentum(
    rate: Tensor, step: Tensor, *inputs: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Tensor]:
    """Descent along a decaying sum of the gradients."""
    check_option("mode", mode, ("standard", "nesterov"))

    def update(rate: Tensor, step: Tensor, x: Tensor, gradient: Tensor, velocity: Tensor) -> Sequence[Tensor]:
        velocity = alpha * velocity + ir.where(step > 0, beta * gradient, gradient)
        return x - rate * (gradient + alpha * velocity if mode == "nesterov" else velocity), velocity

    return _each(update, rate, step, inputs, 1, norm_coefficient)


@operator("Adagrad", domain=_DOMAIN)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    """Descent that slows for each element as its squared gradients add up."""

    def update(rate: Tensor, step: Tensor, x: Tensor, gradient: Tensor, squares: Tensor) -> Sequence[Tensor]:
        squares = squares + gradient * gradient
        return x - rate / (1 + step * decay_factor) * gradient / (ir.apply("sqrt", squares) + epsilon), squares

    return _each(update, rate, step, inputs, 1, norm_coefficient)


@operator("Adam", domain=_DOMAIN)
def adam(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    """Descent along the gradients' running mean, over the root of their running mean square."""

    def update(
        rate: Tensor, step: Tensor, x: Tensor, gradient: Tensor, mean: Tensor, power: Tensor
    ) -> Sequence[Tensor]:
        mean, power = alpha * mean + (1 - alpha) * gradient, beta * power + (1 - beta) * gradient * gradient
        rate = ir.where(step > 0, rate * ir.apply("sqrt", 1 - beta**step) / (1 - alpha**step), rate)
        return (1 - norm_coefficient_post) * (x - rate * mean / (ir.apply("sqrt", power) + epsilon)), mean, power

    return _each(update, rate, step, inputs, 2, norm_coefficient)
