"""Recurrent layers: RNN, GRU and LSTM."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Shape, Tensor, dims, dtypes
from onnxjit.ir.anchors import Step
from onnxjit.ops.activations import softplus
from onnxjit.ops.arguments import check_option
from onnxjit.ops.registry import operator

Scalars = Sequence[Tensor]
Activation = Callable[[Tensor], Tensor]
Cell = Sequence[tuple[int, Tensor, Step]]  # the phases of `ir.recurrent`
Floats = Sequence[float] | None

_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

# Each function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (lambda x: ir.maximum(x, 0), ()),
    "tanh": (lambda x: ir.apply("tanh", x), ()),
    "sigmoid": (lambda x: ir.apply("logistic", x), ()),
    "affine": (lambda alpha, beta, x: alpha * x + beta, (1, 0)),
    "leakyrelu": (lambda alpha, x: ir.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: ir.where(x > alpha, x, 0), (1,)),
    "scaledtanh": (lambda alpha, beta, x: alpha * ir.apply("tanh", beta * x), (1, 1)),
    "hardsigmoid": (lambda alpha, beta, x: ir.clamp(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda alpha, x: ir.where(x < 0, alpha * ir.apply("expm1", x), x), (1,)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (softplus, ()),
}


@dataclass(frozen=True)
class _Layer:
    """The checked arguments that every kind of cell has."""

    x: Tensor  # [steps, batch, features]
    w: Tensor  # [directions, gates * hidden, features]
    r: Tensor  # [directions, hidden, gates * hidden]
    biases: Tensor  # [directions, 2, gates, hidden]: of the input, and of the state
    lengths: Tensor
    has_lengths: bool
    backward: list[bool]
    batch_first: bool

    @property
    def hidden(self) -> ir.Dim:
        return self.r.shape[1]

    def parameters(self, values: Tensor | None = None, count: int = 0) -> Tensor:
        directions = len(self.backward)
        if values is None:
            return ir.full((directions, 0, self.hidden), 0, self.x.dtype)
        values = ir.conform(values, (directions, count * self.hidden), "P")
        return ir.reshape(values, (directions, count, self.hidden))

    def gate_inputs(self, bias: Tensor | None = None) -> Tensor:
        """What the input adds to each gate, for all steps and directions in one product."""
        bias = self.biases[:, 0] + self.biases[:, 1] if bias is None else bias
        weights = ir.transpose(ir.reshape(self.w, (bias.size, self.w.shape[2])), [1, 0])
        projected = self.x @ weights + ir.reshape(bias, [bias.size])
        return ir.move_axis(ir.reshape(projected, (*self.x.shape[:2], *bias.shape)), 2, 1)

    def initial(self, **states: Tensor | None) -> Tensor:
        shape = (len(self.backward), self.x.shape[1], self.hidden)
        if all(state is None for state in states.values()):
            return ir.full((len(states), *shape), 0, self.x.dtype)
        return ir.concat([self._state(state, shape, name)[None] for name, state in states.items()], 0)

    def _state(self, state: Tensor | None, shape: Shape, name: str) -> Tensor:
        if state is None:
            return ir.full(shape, 0, self.x.dtype)
        if self.batch_first:
            return ir.move_axis(ir.conform(state, (shape[1], shape[0], shape[2]), name), 0, 1)
        return ir.conform(state, shape, name)

    def run(
        self, inputs: Tensor, initial: Tensor, parameters: Tensor, cells: Sequence[Cell], final_count: int
    ) -> tuple[Tensor, ...]:
        """Y and the first `final_count` final states. `cells` has one cell for all directions, or one for each."""
        runs = []
        for index, cell in enumerate(cells):
            part = slice(index, index + 1) if len(cells) > 1 else slice(None)
            phases = [(source, weights[part], step) for source, weights, step in cell]
            operands = inputs[:, part], self.lengths, initial[:, part], parameters[part]
            runs.append(ir.recurrent(*operands, phases, self.backward[part]))
        steps, finals = (ir.concat(parts, 1) for parts in zip(*runs, strict=True))
        if self.has_lengths:  # onnxruntime gives an empty sequence zeros, and not its initial state
            finals = ir.where(self.lengths[:, None] > 0, finals, 0)
        outputs = [steps, *(finals[state] for state in range(final_count))]
        return tuple(ir.move_axis(y, -2, 0) if self.batch_first else y for y in outputs)


def _layer(
    gates: int,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
) -> _Layer:
    check_option("direction", direction, _BACKWARD)
    if (x.rank, w.rank, r.rank) != (3, 3, 3):
        raise InvalidArgument(f"X, W and R must have rank 3, got {x}, {w} and {r}")
    x, directions = ir.move_axis(x, 0, 1) if layout else x, len(_BACKWARD[direction])
    hidden = ir.static_dim(r.shape[2]) if hidden_size is None else hidden_size
    ir.require(hidden > 0, "hidden_size must be positive, got {}", hidden)
    w = ir.conform(w, (directions, gates * hidden, w.shape[2]), "W")
    r = ir.transpose(ir.conform(r, (directions, gates * hidden, hidden), "R"), [0, 2, 1])
    flat = (directions, 2 * gates * hidden)
    b = ir.full(flat, 0, x.dtype) if b is None else ir.conform(b, flat, "B")
    biases = ir.reshape(b, (directions, 2, gates, hidden))
    return _Layer(
        x, w, r, biases, _lengths(lengths, *x.shape[:2]), lengths is not None, _BACKWARD[direction], bool(layout)
    )


def _lengths(given: Tensor | None, steps: ir.Dim, batch: ir.Dim) -> Tensor:
    if given is None:
        return ir.full([batch], steps, dtypes.I64)
    lengths = ir.cast(ir.conform(given, [batch], "sequence_lens"), dtypes.I64)
    bad = ir.cast((lengths < 0) | (lengths > steps), dtypes.I64)
    count = ir.bind(ir.reduce("add", bad, [0]))
    ir.require(dims.equal(count, 0), "{} of sequence_lens lie outside [0, {}]", count, steps)
    return lengths


def _activations(
    layer: _Layer, defaults: Sequence[str], names: Sequence[str] | None, alphas: Floats, betas: Floats
) -> list[list[Activation]]:
    """The functions of each direction, or just one set if the directions share it."""
    count = len(defaults) * len(layer.backward)
    names = [name.lower() for name in names or [*defaults] * len(layer.backward)]
    if len(names) not in (count, 2 * len(defaults)) or not set(names) <= _ACTIVATIONS.keys():
        raise InvalidArgument(f"activations must be {count} of {', '.join(_ACTIVATIONS)}, got {names}")
    # Only a function that takes an alpha or a beta consumes one.
    supplies: tuple[Iterator[float], ...] = iter(alphas or ()), iter(betas or ())
    calls = [(name, tuple(map(next, supplies, _ACTIVATIONS[name][1]))) for name in names[:count]]
    sets = dict.fromkeys(tuple(calls[start : start + len(defaults)]) for start in range(0, count, len(defaults)))
    return [[functools.partial(_ACTIVATIONS[name][0], *values) for name, values in found] for found in sets]


def _clipping(function: Activation, clip: float | None) -> Activation:
    return function if clip is None else lambda x: function(ir.clamp(x, -clip, clip))


@operator("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """A simple recurrent layer: the state at every step, and the last one."""
    layer = _layer(1, x, w, r, b, sequence_lens, direction, hidden_size, layout)

    def cell(f: Activation) -> Cell:
        return [(0, layer.r, lambda inputs, products, *_: [_clipping(f, clip)(inputs[0] + products[0])])]

    cells = [cell(*chosen) for chosen in _activations(layer, ["Tanh"], activations, activation_alpha, activation_beta)]
    return layer.run(layer.gate_inputs(), layer.initial(initial_h=initial_h), layer.parameters(), cells, 1)


def _gru_resetting_product(r: Tensor, f: Activation, g: Activation) -> Cell:
    """One phase. The parameter is the candidate's state bias, which the reset gate scales too."""

    def step(inputs: Scalars, products: Scalars, states: Scalars, parameters: Scalars) -> Scalars:
        update, reset = f(inputs[0] + products[0]), f(inputs[1] + products[1])
        candidate = g(inputs[2] + reset * (products[2] + parameters[0]))
        return [(1 - update) * candidate + update * states[0]]

    return [(0, r, step)]


def _gru_resetting_state(r: Tensor, f: Activation, g: Activation) -> Cell:
    """Two phases, since the candidate's product needs the reset gate. Two more states pass between them."""

    def open_gates(inputs: Scalars, products: Scalars, states: Scalars, _: Scalars) -> Scalars:
        return [states[0], f(inputs[0] + products[0]), f(inputs[1] + products[1]) * states[0]]

    def blend(inputs: Scalars, products: Scalars, states: Scalars, _: Scalars) -> Scalars:
        h, update, reset_h = states
        return [(1 - update) * g(inputs[2] + products[0]) + update * h, update, reset_h]

    split = 2 * r.shape[1]
    return [(0, r[..., :split], open_gates), (2, r[..., split:], blend)]


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    """A gated recurrent layer: the state at every step, and the last one."""
    layer = _layer(3, x, w, r, b, sequence_lens, direction, hidden_size, layout)
    cell = _gru_resetting_product if linear_before_reset else _gru_resetting_state
    functions = _activations(layer, ["Sigmoid", "Tanh"], activations, activation_alpha, activation_beta)
    cells = [cell(layer.r, _clipping(f, clip), _clipping(g, clip)) for f, g in functions]
    if not linear_before_reset:
        initial = layer.initial(initial_h=initial_h, update=None, reset_h=None)
        return layer.run(layer.gate_inputs(), initial, layer.parameters(), cells, 1)
    of_input, of_state = layer.biases[:, 0], layer.biases[:, 1]
    inputs = layer.gate_inputs(of_input + ir.pad(of_state[:, :2], [0, 0, 0], [0, 1, 0]))
    return layer.run(inputs, layer.initial(initial_h=initial_h), of_state[:, 2:], cells, 1)


def _lstm_cell(r: Tensor, f: Activation, g: Activation, h: Activation, coupled: bool) -> Cell:
    def step(inputs: Scalars, products: Scalars, states: Scalars, peepholes: Scalars) -> Scalars:
        def gate(index: int, memory: Tensor) -> Tensor:
            total = inputs[index] + products[index]
            return f(total + peepholes[index] * memory if peepholes else total)

        admit = gate(0, states[1])
        keep = 1 - admit if coupled else gate(2, states[1])
        memory = keep * states[1] + admit * g(inputs[3] + products[3])
        return [gate(1, memory) * h(memory), memory]

    return [(0, r, step)]


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """A long short-term memory layer: the output at every step, the last output and the last memory."""
    layer = _layer(4, x, w, r, b, sequence_lens, direction, hidden_size, layout)
    functions = _activations(layer, ["Sigmoid", "Tanh", "Tanh"], activations, activation_alpha, activation_beta)
    cells = [
        _lstm_cell(layer.r, _clipping(f, clip), _clipping(g, clip), h, bool(input_forget)) for f, g, h in functions
    ]
    initial = layer.initial(initial_h=initial_h, initial_c=initial_c)
    return layer.run(layer.gate_inputs(), initial, layer.parameters(p, 3), cells, 2)
