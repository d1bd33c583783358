"""Exact local simplifications, applied to each node as it is made."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxjit.ir import dims, dtypes, evaluate, movement, primitives
from onnxjit.ir.build import SMALL, constant, make, remake, simplifies, uniform
from onnxjit.ir.dims import Dim
from onnxjit.ir.graph import Tensor
from onnxjit.ir.values import known_elements


def _nonnegative_quotient(a: Dim, b: Dim) -> Dim | None:
    return a // b if dims.nonnegative(a) and dims.nonnegative(b - 1) else None


# Integer primitives on dimensions. None means that the result is no dimension.
DIM_FUNCTIONS: dict[str, Callable[..., Dim | None]] = {
    "neg": lambda a: -a,
    "abs": lambda a: dims.maximum(a, -a),
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": _nonnegative_quotient,
    "floordiv": lambda a, b: a // b if dims.nonnegative(b - 1) else None,
    "rem": lambda a, b: None if _nonnegative_quotient(a, b) is None else a % b,
    "max": dims.maximum,
    "min": dims.minimum,
    "clamp": dims.clamp,
    "eq": dims.equal,
    "lt": dims.less,
    "le": dims.at_most,
    "select": dims.choose,
}
_LOGIC: dict[str, Callable[..., Dim]] = {"not": lambda a: 1 - a, "and": dims.minimum, "or": dims.maximum}


@simplifies(*primitives.ELEMENTWISE, *primitives.VIEWS, "slice", "concat", "gather", "reduce")
def _fold_dimensions(node: Tensor) -> Tensor | None:
    """Compute on tensors of dimensions, so that shape arithmetic leaves nothing to run."""
    sources = (operand.inputs[0] if operand.primitive == "broadcast" else operand for operand in node.inputs)
    if all(source.primitive != "dims" for source in sources) or node.symbols():
        return None
    if node.dtype not in (dtypes.I64, dtypes.I32, dtypes.BOOL) or not 0 < dims.estimate(node.size) <= SMALL:
        return None
    operands: list[Any] = [known_elements(operand) for operand in node.inputs]
    if any(operand is None for operand in operands):
        return None
    result: Any
    if node.primitive == "cast":
        result = np.frompyfunc(lambda a: 1 - dims.equal(a, 0) if node.dtype == dtypes.BOOL else a, 1, 1)(*operands)
    elif node.primitive in primitives.ELEMENTWISE:
        function = (DIM_FUNCTIONS | _LOGIC if node.dtype == dtypes.BOOL else DIM_FUNCTIONS).get(node.primitive)
        result = None if function is None else np.frompyfunc(function, len(operands), 1)(*operands)
    elif node.primitive == "reduce":
        combine = np.frompyfunc(DIM_FUNCTIONS[node.attrs["combiner"]], 2, 1)
        result = operands[0]
        for axis in node.attrs["axes"]:
            result = combine.reduce(result, axis, keepdims=True)
    elif node.primitive == "gather":
        if not all(dims.is_static(*index.flat) for index in operands[1:]):
            return None
        result = evaluate.MEANINGS["gather"](node, operands[0], *(index.astype(np.int64) for index in operands[1:]))
    else:
        result = evaluate.MEANINGS[node.primitive](node, *operands)
    result = np.asarray(result, object)
    return None if any(item is None for item in result.flat) else constant(result, node.dtype)


@simplifies(*primitives.ELEMENTWISE)
def _compute_before_broadcasting(node: Tensor) -> Tensor | None:
    if any(operand.primitive != "broadcast" for operand in node.inputs):
        return None
    sources = [operand.inputs[0] for operand in node.inputs]
    shape = tuple(n if any(s.shape[axis] != 1 for s in sources) else 1 for axis, n in enumerate(node.shape))
    if shape == node.shape:
        return None
    return movement.expand(remake(node, [movement.expand(source, shape) for source in sources], shape), node.shape)


@simplifies("add", "sub", "mul", "div", "pow")
def _drop_neutral_operand(node: Tensor) -> Tensor | None:
    left, right = node.inputs
    neutral, value = int(node.primitive not in ("add", "sub")), uniform(right)
    if value == neutral:
        return left
    if node.primitive in ("add", "mul") and uniform(left) == neutral:
        return right
    if value is None or not dtypes.is_float(node.dtype):
        return None
    if node.primitive == "pow" and value in (2, 3):
        return left * left if value == 2 else left * left * left
    if node.primitive == "div" and abs(math.frexp(value)[0]) == 0.5 and 1e-30 < abs(value) < 1e30:
        return left * (1 / value)
    return None


@simplifies("select")
def _known_condition(node: Tensor) -> Tensor | None:
    condition, then, otherwise = node.inputs
    value = True if then is otherwise else uniform(condition)
    return None if value is None else then if value else otherwise


@simplifies("reshape", "broadcast", "pad", "cast", "bitcast")
def _drop_no_op(node: Tensor) -> Tensor | None:
    x = node.inputs[0]
    return x if (x.shape, x.dtype) == (node.shape, node.dtype) else None


@simplifies("reshape", "broadcast")
def _merge_repeated(node: Tensor) -> Tensor | None:
    (x,) = node.inputs
    return remake(node, x.inputs) if x.primitive == node.primitive else None


@simplifies("transpose")
def _merge_transposes(node: Tensor) -> Tensor | None:
    (x,), order = node.inputs, node.attrs["order"]
    if x.primitive == "transpose":
        return movement.transpose(x.inputs[0], [x.attrs["order"][axis] for axis in order])
    if x.primitive == "broadcast":
        return movement.expand(movement.transpose(x.inputs[0], order), node.shape)
    moved = [axis for axis in order if x.shape[axis] != 1]
    return make("reshape", [x], node.shape, node.dtype) if moved == sorted(moved) else None


@simplifies("reshape")
def _reshape_before_broadcasting(node: Tensor) -> Tensor | None:
    (x,) = node.inputs
    if x.primitive != "broadcast":
        return None
    source, shape = x.inputs[0], list(node.shape)
    for old, new in movement.reshape_groups(x.shape, node.shape):
        if all(source.shape[axis] == 1 for axis in old):
            shape[new.start : new.stop] = [1] * len(new)
        elif any(source.shape[axis] != x.shape[axis] for axis in old):
            return None
    return movement.expand(make("reshape", [source], shape, node.dtype), node.shape)


@simplifies("slice")
def _simplify_slice(node: Tensor) -> Tensor | None:
    (x,), starts, steps = node.inputs, node.attrs["starts"], node.attrs["steps"]
    if node.shape == x.shape and all(start == 0 for start in starts) and all(step == 1 for step in steps):
        return x
    value = uniform(x)
    return None if value is None else movement.expand(constant(np.full([1] * node.rank, value)), node.shape)


@simplifies(*primitives.VIEWS, "slice")
def _move_before_widening(node: Tensor) -> Tensor | None:
    """Rearranging narrow weights can be folded, though widening them is not."""
    (x,) = node.inputs
    if x.primitive != "cast" or x.inputs[0].primitive != "constant":
        return None
    return remake(x, [make(node.primitive, x.inputs, node.shape, x.inputs[0].dtype, **node.attrs)], node.shape)


@simplifies("cast")
def _widen_before_moving(node: Tensor) -> Tensor | None:
    """Views between a rounding and its widening would hide the pair from the passes."""
    source = view = node.inputs[0]
    while source.primitive in primitives.VIEWS:
        source = source.inputs[0]
    if source is view or node.attrs or not source.attrs.get("optional") or source.inputs[0].dtype != node.dtype:
        return None
    return make(view.primitive, [remake(node, view.inputs, view.inputs[0].shape)], node.shape, node.dtype, **view.attrs)
