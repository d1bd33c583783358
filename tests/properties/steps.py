"""The steps that random graphs are made of. Each takes a Case and a tensor, and returns a tensor, or None to pass."""

import math

import numpy as np

from onnxjit import ir
from onnxjit.ir import dims
from onnxjit.ir.dtypes import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U32

TYPES = [F32, F32, F32, F32, F32, F64, F16, BF16, I64, I32, I16, I8, U8, U32, BOOL]


def _number(x):
    return ir.cast(x, I32) if x.dtype == BOOL else ir.widen(x)


def _real(x):
    if x.dtype.kind in "iub":
        return ir.cast(ir.cast(x, I8), F32) / 16
    return ir.widen(x)


def _ranked(c, x, rank):
    """`x` with its leading axes merged, or with unit axes added."""
    shape = list(x.shape)
    while len(shape) < rank:
        shape.insert(c.randint(0, len(shape)), 1)
    cut = len(shape) - rank + 1
    return ir.reshape(x, [dims.product(shape[:cut]), *shape[cut:]])


def _axis(c, x):
    return c.choice([x.rank - 1, c.randrange(x.rank)])


def _axes(c, x):
    return c.choice([[x.rank - 1], c.sample(range(x.rank), c.randint(1, x.rank))])


def unary(c, x):
    x = _number(x)
    if x.dtype.kind != "f":
        return ir.apply(c.choice(["neg", "abs", "not"]), x)
    smooth = [lambda: ir.apply(c.choice(["neg", "abs", "tanh", "logistic", "erf"]), x), lambda: ir.maximum(x, 0)]
    smooth += [lambda: x * ir.apply("logistic", x), lambda: ir.clamp(x * 0.2 + 0.5, 0, 1), lambda: x * 0.5 + 1]
    smooth += [lambda: ir.apply("exp", -abs(x)), lambda: ir.apply(c.choice(["log", "sqrt"]), abs(x) + 1)]
    return c.choice(smooth)()


def binary(c, x):
    x = _number(x)
    names = ["add", "add", "sub", "mul", "max", "min"] + ["div", "rem", "floordiv", "xor"] * (x.dtype.kind != "f")
    return ir.apply(c.choice(names), *c.sample([x, c.partner(x)], 2))


def select(c, x):
    condition = c.operand([c.choice([1, extent]) for extent in x.shape], BOOL)
    if c.is_exact(x) and c.chance(0.5):
        condition = _number(x) < 1
    return ir.where(condition, *c.sample([x, c.partner(x)], 2))


def cast(c, x):
    return ir.cast(x, c.choice(TYPES)) if c.is_exact(x) else None


def positions(c, x):
    at = c.choice(ir.coordinates(x.shape))
    at = c.choice([at, at * 3 - 5, (at - 4) // 3, ir.apply("rem", at, 3), ir.minimum(at, 2), x.shape[-1] - at])
    return ir.where(at < 2, x, c.partner(x)) if c.chance(0.5) else _number(x) + ir.cast(at & 3, _number(x).dtype)


def transpose(c, x):
    return ir.transpose(x, c.sample(range(x.rank), x.rank))


def reshape(c, x):
    shape = list(x.shape)
    for _ in range(c.randint(1, 3)):
        axis = c.randrange(len(shape))
        factors = [n for n in (2, 3, 4, 5, 8) if shape[axis] % n == 0]
        if axis and c.chance(0.6):
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        elif len(shape) < 5:
            factor = c.choice(factors or [1])
            shape[axis : axis + 1] = c.sample([factor, shape[axis] // factor], 2)
    return ir.reshape(x, c.sample(shape, len(shape)) if c.chance(0.15) else shape)


def broadcast(c, x):
    x = x[(*[slice(None)] * c.randint(0, x.rank), None)] if x.rank < 5 else x
    return ir.broadcast_to(x, [c.choice([2, 3, 9]) if extent == 1 else extent for extent in x.shape])


def subscript(c, x):
    def key():
        start, stop = c.choice([None, None, 1, 2]), c.choice([None, None, -1, 5, 20])
        step = c.choice([1, 1, 1, 2, 3, -1, -2])
        return slice(start, stop, step) if step > 0 else slice(stop, start and start - 1, step)

    chosen = _axes(c, x)
    return x[tuple(key() if axis in chosen and c.size(n) > 1 else slice(None) for axis, n in enumerate(x.shape))]


def bound_slice(c, x):
    """A size that data decides."""
    if c.depth:
        return None
    count = ir.bind(c.fed((), I64, lambda shape, _: np.array(c.randint(0, 12))), 0)
    return x[(*[slice(None)] * _axis(c, x), c.choice([slice(count), slice(count // 4, None)]))]


def bound_reshape(c, x):
    """To sizes that are known only once `x` is."""
    one = ir.bind(ir.cast(ir.reduce("max", ir.cast(_number(x) < 0, I64), range(x.rank)) < 2, I64), 0)
    return ir.reshape(x, [one, *x.shape])


def pad(c, x):
    chosen = _axes(c, x)
    sides = [[c.choice([0, 1, 2, 3, 8, -(c.size(n) > 2)]) * (a in chosen) for a, n in enumerate(x.shape)] for _ in "ab"]
    return ir.pad(x, *sides, c.choice([0, 1]) if c.chance(0.7) else c.operand((), x.dtype))


def concat(c, x):
    axis = _axis(c, x)
    shape = [c.choice([1, 3, 8]) if other == axis else extent for other, extent in enumerate(x.shape)]
    parts = [x, c.full_operand(shape, x.dtype), *(y for y in c.values if (y.shape, y.dtype) == (x.shape, x.dtype))]
    return ir.concat(c.sample(parts, c.randint(2, min(len(parts), 4))), axis)


def unfold(c, x):
    x = _ranked(c, x, 3)
    return ir.unfold(x, [c.randint(1, 3)], [c.randint(1, 2)], [c.randint(1, 2)])


def _nonempty(x, axis):
    """`x` with one more element on `axis`, unless that always has one: an index on an empty axis is an error."""
    after = [int(other == axis and not dims.nonnegative(extent - 1)) for other, extent in enumerate(x.shape)]
    return ir.pad(x, [0] * x.rank, after)


def gather(c, x):
    x = _nonempty(x, axis := _axis(c, x))
    extent, kind = x.shape[axis], c.randrange(4)
    if kind == 0:
        return ir.take(x, c.indices([c.choice([1, 2, 5, 9]) for _ in range(c.randint(0, 2))], extent), axis)
    if kind == 1:
        at = ir.iota(extent * 2)
        return ir.take(x, c.choice([at // 2, ir.clamp(at - 2, 0, extent - 1), at - extent]), axis)
    shape = [c.choice([1, 4, 11]) if other == axis else n for other, n in enumerate(x.shape)]
    grid = ir.coordinates(shape)
    grid[axis] = c.indices(shape, extent)
    return ir.gather(x, grid)


def scatter(c, x):
    x = _nonempty(_number(x), axis := _axis(c, x))
    shape = [c.choice([1, 2, 5]) if other == axis else n for other, n in enumerate(x.shape)]
    grid = ir.coordinates(shape)
    grid[axis] = c.indices(shape if c.chance(0.5) else grid[axis].shape, x.shape[axis])
    updates = c.full_operand(shape, x.dtype) if c.chance(0.6) else ir.gather(x, grid) + 1
    return ir.scatter(x, grid, updates, c.choice([None, "add", "max", "min"]))


def reduce(c, x):
    combiner, axes, keepdims = c.choice(["add", "add", "max", "min"]), _axes(c, x), c.chance(0.6)
    total = ir.reduce(combiner, _number(x), axes, keepdims)
    if total.dtype.kind != "f":
        return total
    count = max(c.size(dims.product(x.shape[axis] for axis in axes)), 1)
    return total * count**-0.75 if combiner == "add" else ir.clamp(total, -50, 50)  # an empty maximum is infinite


def scan(c, x):
    x, axis = _number(x), _axis(c, x)
    totals = ir.scan(c.choice(["add", "max", "min"]), x, axis)
    return totals / max(c.size(x.shape[axis]), 1) if x.dtype.kind == "f" else totals


def argsort(c, x):
    if not c.is_exact(x):
        return None
    axis = _axis(c, x)
    order = ir.argsort(_number(x), axis, dims.minimum(x.shape[axis], c.choice([1, 3, 10**6])), c.chance(0.5))
    grid = ir.coordinates(order.shape)
    return order if c.chance(0.5) else ir.gather(x, [*grid[:axis], order, *grid[axis + 1 :]])


def softmax(c, x):
    return ir.softmax(_real(x), _axis(c, x)) * 4


def normalize(c, x):
    return ir.normalize(_real(x), _axes(c, x), 0.05, c.chance(0.7))


def spelled_normalize(c, x):
    """As exporters write it, and sometimes almost so."""
    x, axes = _real(x), _axes(c, x)
    if not all(dims.nonnegative(extent - 1) for extent in x.shape):
        x = ir.pad(x, [0] * x.rank, [1] * x.rank)
    centred = x - ir.mean(x, axes if c.chance(0.8) else _axes(c, x)) if c.chance(0.7) else x
    squares = c.choice([centred * centred, centred**2, centred**2, x * x])
    variance = ir.mean(squares, axes) if c.chance(0.8) else ir.reduce("add", squares, axes) / 7
    root = ir.apply("sqrt", variance + 0.05)
    return c.choice([centred / root, centred * (1 / root), centred * (variance + 0.05) ** -0.5, centred / (root + 1)])


def group_normalize(c, x):
    """On a channels-last tensor, through the views that an exporter's channels-first model has."""
    first = ir.move_axis(_real(_ranked(c, x, max(x.rank, 3))), -1, 1)
    groups = c.choice([n for n in (1, 2, 3, 4, 8) if first.shape[1] % n == 0])
    rows = ir.reshape(first, [first.shape[0], groups, dims.product(first.shape[1:]) // groups])
    return ir.move_axis(ir.reshape(ir.normalize(rows, [2], 0.05), first.shape), 1, -1)


def matmul(c, x):
    x = _real(x) if c.chance(0.85) else ir.cast(x, I32) if c.is_exact(x) else _real(x)
    depth, columns = x.shape[-1], c.choice([1, 3, 8, 16, 17, 40, 70])
    batch = [c.choice([1, extent]) for extent in x.shape[:-2]] if c.chance(0.3) else []
    scale = max(c.size(depth), 1) ** -0.5
    if c.chance(0.15):
        return x @ ir.move_axis(x, -1, -min(x.rank, 2)) * (scale**2 if x.dtype.kind == "f" else 1)
    stored = c.choice([x.dtype, x.dtype, F16]) if x.dtype == F32 else x.dtype
    if c.chance(0.3):
        return x @ ir.move_axis(ir.widen(c.full_operand([*batch, columns, depth], stored, scale)), -1, -2)
    weights = ir.widen(c.full_operand([*batch, depth, columns], stored, scale))
    if c.chance(0.2):
        return ir.move_axis(weights, -1, -2) @ ir.move_axis(x, -1, -min(x.rank, 2))
    return x @ weights


def attention(c, x):
    """Sometimes with another user of the scores, or with the softmax on the wrong axis."""
    q = _real(_ranked(c, x, c.randint(2, 4)))
    *batch, rows, depth = q.shape
    length, shared = c.choice([rows, 1, 5, 16, 37]), batch if c.chance(0.8) else [1] * len(batch)
    keys = c.full_operand([*shared, length, depth], q.dtype)
    scores = q @ ir.move_axis(keys, -1, -2) * max(c.size(depth), 1) ** -0.5
    if c.chance(0.5):
        scores = c.choice([binary, unary])(c, scores)
    if c.chance(0.3):
        row, column = ir.coordinates(scores.shape)[-2:]
        scores = ir.where(column <= row, scores, -math.inf)
    elif c.chance(0.2):
        c.values.append(scores)
    elif c.chance(0.2):
        scores = ir.move_axis(ir.softmax(ir.move_axis(scores, -1, -2), -1), -1, -2)
    values = keys if c.chance(0.2) else c.full_operand([*shared, length, c.choice([1, 8, 20])], q.dtype)
    return ir.softmax(scores, -1) @ values


def _image(c, x):
    return _real(_ranked(c, x, x.rank if 3 <= x.rank <= 5 else 4))


def _window(c, x, kernel):
    """Strides, dilations and pads with which the kernel fits the first feed."""
    strides, dilations = ([c.choice([1, 1, 1, 2, n]) for _ in kernel] for n in (3, 1))
    before, after = ([c.choice([0, taps // 2, taps // 2, c.randrange(taps)]) for taps in kernel] for _ in "ab")
    for axis, taps in enumerate(kernel):
        after[axis] = max(after[axis], (taps - 1) * dilations[axis] + 1 - c.size(x.shape[1 + axis]) - before[axis])
    return strides, dilations, before, after


def _convolved(c, x, kernel, groups, filters, window):
    if isinstance(x.shape[-1], int) and x.shape[-1]:
        shape = [*kernel, x.shape[-1] // groups, filters]
        return ir.conv(x, c.operand(shape, x.dtype, math.prod(shape[:-1]) ** -0.5), *window, groups)
    return None


def conv(c, x):
    x = _image(c, x)
    kernel = [c.choice([1, 2, 3, 3, 5]) for _ in x.shape[2:]]
    groups = c.choice([1, 1, *(n for n in (2, 3, 4) if x.shape[-1] % n == 0)])
    return _convolved(c, x, kernel, groups, groups * c.choice([1, 3, 8, 12, 17]), _window(c, x, kernel))


def pointwise(c, x):
    x = _image(c, x)
    ones, zeros = [1] * (x.rank - 2), [0] * (x.rank - 2)
    return _convolved(c, x, ones, 1, c.choice([5, 8, 16, 24, 40, 72]), (ones, ones, zeros, zeros))


def depthwise(c, x):
    x = _image(c, pointwise(c, x) if isinstance(x.shape[-1], int) and x.shape[-1] and c.chance(0.6) else x)
    x = unary(c, x) if c.chance(0.5) else x
    kernel, channels = [c.choice([1, 2, 3, 3, 3, 5]) for _ in x.shape[2:]], max(c.size(x.shape[-1]), 1)
    return _convolved(c, x, kernel, channels, channels * c.choice([1, 1, 1, 2]), _window(c, x, kernel))


def three_by_three(c, x):
    before, after = ([c.choice([1, 1, 1, 0, 2]) for _ in "hw"] for _ in "ab")
    return _convolved(
        c, _real(_ranked(c, x, 4)), [3, 3], 1, c.choice([16, 32, 35, 64]), ([1, 1], [1, 1], before, after)
    )


def long_filter(c, x):
    """Dense and unstrided along one axis or two, which Winograd's method may also serve."""
    x = _real(_ranked(c, x, c.choice([3, 4])))
    kernel = [c.choice([1, 3, 3, 5, 7, 11][: 6 if x.rank == 3 else 4]) for _ in x.shape[2:]]
    _, *window = _window(c, x, kernel)
    return _convolved(c, x, kernel, 1, c.choice([16, 32, 35]), ([1] * len(kernel), *window))


def pool(c, x):
    x, combiner = _image(c, x), c.choice(["max", "add"])
    kernel = [c.randint(1, 3) for _ in x.shape[2:]]
    return ir.maximum(ir.window(combiner, x, kernel, *_window(c, x, kernel)), -50) * 0.5


def bytes_product(c, x):
    """A product of 8-bit operands with zero points, as quantised models have."""
    if not c.is_exact(x) or not isinstance(x.shape[-1], int):
        return None
    x, kind = ir.cast(ir.cast(_number(x) * 13, c.choice([I8, U8])), I32) - c.choice([0, 3]), c.choice([I8, U8])
    columns = c.choice([1, 8, 17, 40])
    if x.rank not in (3, 4) or not x.shape[-1] or c.chance(0.5):
        return x @ (ir.cast(c.operand([x.shape[-1], columns], kind), I32) - c.choice([0, 5]))
    kernel = [c.randint(1, 3) for _ in x.shape[2:]]
    return ir.conv(x, ir.cast(c.operand([*kernel, x.shape[-1], columns], kind), I32), *_window(c, x, kernel))


def recurrent(c, x):
    x = _real(_ranked(c, x, 3))
    (steps, batch, depth), hidden, directions = x.shape, c.choice([1, 3, 8, 20]), c.randint(1, 2)

    def weights(products):
        return c.operand([directions, hidden, products * hidden], x.dtype, 0.5 * hidden**-0.5)

    def gate(gates, products, states, parameters):
        return [states[0], states[0] * ir.apply("logistic", gates[0] + products[0] + parameters[0])]

    def update(gates, products, states, _):
        return [ir.apply("tanh", gates[1] + products[-1]) * 0.5 + states[1] * 0.5, states[1]]

    def both(gates, products, states, parameters):
        return update(gates, products, gate(gates, products, states, parameters), parameters)

    gates = x @ c.full_operand([depth, directions * 2 * hidden], x.dtype, max(c.size(depth), 1) ** -0.5)
    gates = ir.move_axis(ir.reshape(gates, [steps, batch, directions, 2, hidden]), 2, 1)
    lengths = ir.full([batch], steps, I64) if c.chance(0.5) else ir.clamp(c.full_operand([batch], I64), 0, steps)
    phases = [(0, weights(2), both)] if c.chance(0.6) else [(0, weights(1), gate), (1, weights(1), update)]
    initial, parameters = c.full_operand([2, directions, batch, hidden], x.dtype), weights(1)[:, :1]
    return c.choice(ir.recurrent(gates, lengths, initial, parameters, phases, [c.chance(0.5), True][:directions]))


def _inside(c, function):
    """`function` as a branch or a body, which makes the same choices each time that it is traced."""
    seed = c.random()

    def traced(*arguments):
        c.seed(seed)
        c.depth += 1
        try:
            return function(*arguments)
        finally:
            c.depth -= 1

    return traced


def _same_kind(c, x):
    """A few steps that keep the rank and the type."""
    y = x
    for step in c.choices([unary, binary, subscript, pad, scan, softmax], k=c.randint(0, 2)):
        y = step(c, y)
    return y


def branch(c, x):
    x = _real(x)
    then, otherwise = (_inside(c, lambda: [_same_kind(c, x), x]) for _ in "ab")
    return c.choice(ir.cond(c.operand((), BOOL) if c.depth else c.fed((), BOOL), then, otherwise))


def loop(c, x):
    x = _real(x)
    count = c.randint(0, 3) if c.depth or c.chance(0.5) else c.fed((), I64, lambda *_: np.array(c.randint(-1, 3)))
    stop = c.choice([1, 100])

    def body(iteration, states):
        grown = branch(c, states[0]) if c.chance(0.2) else _same_kind(c, states[0])
        return iteration < stop, [grown, states[2] + x, states[1]], [states[1] * ir.cast(iteration, x.dtype)]

    *results, _, stacked = ir.loop(count, None, [x, x, -x], _inside(c, body))
    c.values.append(stacked)
    return c.choice(results)


ELEMENTWISE = [unary, unary, binary, binary, binary, select, cast, positions]
MOVEMENT = [transpose, transpose, reshape, reshape, broadcast, subscript, subscript, pad, concat]
INDEXING = [gather, gather, scatter, argsort, unfold, bound_slice, bound_reshape]
ROWS = [reduce, reduce, scan, softmax, normalize, spelled_normalize, group_normalize]
PRODUCTS = [matmul, matmul, attention, recurrent, bytes_product]
WINDOWS = [conv, conv, pointwise, depthwise, depthwise, pool]
WINOGRAD = [three_by_three, long_filter]
CONTROL = [branch, loop]
