"""A random graph under construction, and the feeds for it."""

import random

import numpy as np

from onnxjit import ir
from onnxjit.ir import dims, dtypes, primitives
from onnxjit.ir.graph import ancestors

# After these, two right implementations may differ in their last bits.
_ROUNDING = {*primitives.FLOAT_FUNCTIONS, "pow", "div", "reduce", "scan", "matmul", "conv", "window", "softmax"}
_ROUNDING |= {"normalize", "recurrent", "result", "scatter"}


class Case(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(self.getrandbits(32))
        self.dynamic = self.choice([0, 0, 0.4, 0.8])  # the chance that a size is a symbol
        self.optimistic = self.chance(0.7)
        self.has_extremes = False  # whether fed floats hold NaN and infinities
        self.sizes = {}  # of the first feed
        self.follows = {}  # for a symbol that a feed cannot choose freely, the size that it has
        self.inputs = {}  # for each input, the function that draws it
        self.values = []
        self.depth = 0  # of branches and loops

    def chance(self, probability):
        return self.random() < probability

    def symbol(self, size):
        symbol = ir.Symbol(f"n{len(self.sizes)}", 0, dims.MAX_EXTENT)
        self.sizes[symbol] = size
        return symbol

    def extent(self, *choices):
        size = self.choice(choices)
        return self.symbol(size) if self.chance(self.dynamic) else size

    def is_fed(self, *extents):
        """Whether the feed's shapes decide these sizes, and not its data."""
        return dims.symbols(*extents) <= self.sizes.keys()

    def size(self, extent):
        """What `extent` is in the first feed, or a guess if data decides it."""
        return dims.estimate(dims.substitute(extent, self.sizes), 3)

    def draw(self, shape, dtype, scale=1.0):
        if dtypes.is_float(dtype):
            return np.asarray(self.numbers.standard_normal(shape) * scale).astype(dtype)
        return np.asarray(self.numbers.integers(*((0, 2) if dtype == dtypes.BOOL else (-9, 10)), shape)).astype(dtype)

    def _with_extremes(self, array):
        if self.has_extremes and array.size and dtypes.is_float(array.dtype):
            for value in self.choices([np.nan, np.inf, -np.inf, -np.inf, 0], k=3):
                array.flat[self.choice([0, array.size - 1, self.randrange(array.size)])] = value
        return array

    def fed(self, shape, dtype, draw=None):
        x = ir.placeholder(f"x{len(self.inputs)}", shape, dtype)
        self.inputs[x] = draw or (lambda shape, _: self._with_extremes(self.draw(shape, dtype)))
        return x

    def operand(self, shape, dtype, scale=1.0):
        """A new constant or input that broadcasts to `shape`."""
        shape = [extent if self.is_fed(extent) else 1 for extent in shape]
        if self.depth:  # a body may be traced twice, and can only capture what is older than it
            shape = [extent if isinstance(extent, int) else 1 for extent in shape]
        if self.depth or (dims.is_static(*shape) and self.chance(0.6)):
            return ir.constant(self.draw(shape, dtype, scale))
        return self.fed(shape, dtype, lambda shape, _: self.draw(shape, dtype, scale))

    def full_operand(self, shape, dtype, scale=1.0):
        return ir.broadcast_to(self.operand(shape, dtype, scale), shape)

    def renamed(self, extent):
        """`extent`, or a new symbol that a feed sets to it or to 1."""
        if self.depth or not self.is_fed(extent) or not self.chance(self.dynamic / 3):
            return extent
        follows = extent if self.optimistic or self.chance(0.6) else 1
        symbol = self.symbol(self.size(follows))
        self.follows[symbol] = follows
        return symbol

    def partner(self, x):
        """A tensor of `x`'s type that broadcasts with it: an earlier value if one fits, or a new one."""
        earlier = [y for y in self.values if (y.shape, y.dtype) == (x.shape, x.dtype)]
        if earlier and self.chance(0.5):
            return self.choice(earlier)
        shape = [1 if self.chance(0.35) else self.renamed(extent) for extent in x.shape]
        return self.operand(shape[self.choice([0, 0, self.randint(0, x.rank)]) :], x.dtype)

    def indices(self, shape, extent):
        """Positions on an axis of `extent`, some of them counted from its end."""

        def draw(shape, sizes):
            limit = dims.substitute(extent, sizes) if self.is_fed(extent) else 1
            return np.asarray(self.numbers.integers(-max(limit, 1), max(limit, 1), shape))

        if not self.depth and self.is_fed(*shape) and (not dims.is_static(extent, *shape) or self.chance(0.5)):
            return self.fed(shape, dtypes.I64, draw)
        few = [n if isinstance(n, int) else 1 for n in shape]
        return ir.broadcast_to(ir.constant(draw(few, dict.fromkeys(self.sizes, 0))), shape)

    def is_exact(self, *tensors):
        """Whether every right implementation gives the same bits, so that a step function may follow."""
        return not any(
            (x.primitive in _ROUNDING and dtypes.is_float(x.dtype)) or (x.primitive == "input" and x not in self.inputs)
            for x in ancestors(tensors)
        )

    def feed(self, resized):
        sizes = dict(self.sizes)
        for symbol, size in sizes.items() if resized else ():
            other = self.choice([size, size + 1, size + 3, max(size - 1, 0), size // 2, 1, self.choice([0, 2])])
            sizes[symbol] = max(dims.substitute(self.follows.get(symbol, other), sizes), 0)
        return [draw([max(dims.substitute(n, sizes), 0) for n in x.shape], sizes) for x, draw in self.inputs.items()]
