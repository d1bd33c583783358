"""Changing a sound model and its feed at random. Each mutation edits a Mutant in place."""

import copy
import math
import random

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from onnxjit.frontend.tensors import DTYPES
from onnxjit.ir import dtypes

_EXTREMES = [2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**31), -(2**40), -(2**63)]
_FLOATS = [0.0, 1.0, -1.0, 0.5, 2.0, 0.3, 7.0, 1e12, math.inf, -math.inf, math.nan]
_NAMES = ["", "{0}{", '%s%n"\n', "*/ \\", "\0", "é" * 99]
_TYPES = [number for number, dtype in DTYPES.items() if dtype.kind in "biu" or dtype.name in ("float16", "float64")]
_FOLLOWERS = ["Abs", "Neg", "Transpose", "Flatten", "Shape", "Size", "ReduceMax", "Squeeze", "Identity"]


class Mutant(random.Random):
    def __init__(self, seed, corpus):
        super().__init__(seed)
        self.corpus = corpus
        self.name, model, feed = self.choice(self.choice(corpus))
        self.model, self.feed = copy.deepcopy(model), dict(feed)
        self.numbers = np.random.default_rng(self.getrandbits(32))

    def graphs(self):
        found = [self.model.graph]
        for graph in found:
            found += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        return found

    def node(self):
        return self.choice([node for graph in self.graphs() for node in graph.node] or [onnx.NodeProto()])

    def input(self):
        return self.choice([x for x in self.model.graph.input if x.name in self.feed] or [None])

    def integer(self, near=0):
        if self.random() < 0.2:
            return self.choice(_EXTREMES)
        return int(np.clip(self.choice([near + 1, near - 1, -near, 0, 1, 2, self.randint(-4, 6)]), -(2**62), 2**62))

    def edit(self, items, draw):
        """Change, drop or add one item of a list."""
        at, chance = self.randrange(len(items) or 1), self.random()
        if not items or chance < 0.1:
            items.append(draw(items[at] if items else 0))
        elif chance < 0.2:
            del items[at]
        else:
            items[at] = draw(items[at])

    def changed(self, array):
        """Integers change in one place, as they may be sizes or indices. Floats are all shuffled too."""
        array = array.copy()
        if array.size and dtypes.is_float(array.dtype):
            array = self.numbers.permutation(array.ravel()).reshape(array.shape)
            if self.random() < 0.5:
                array.flat[self.randrange(array.size)] = np.array(self.choice(_FLOATS)).astype(array.dtype)
        elif array.size:
            at = self.randrange(array.size)
            array.flat[at] = np.array(self.integer(int(array.flat[at]))).astype(array.dtype)
        return array

    def another_feed(self):
        """Other values, and other sizes where the model leaves them open."""
        sizes, feed = {}, dict(self.feed)
        for declared in (x for x in self.model.graph.input if x.name in feed):
            array, names = feed[declared.name], [dim.dim_param for dim in declared.type.tensor_type.shape.dim]
            if len(names) == array.ndim:
                others = [self.choice([n, n, n, n + 1, n + 7, n // 2, 1]) for n in array.shape]
                triples = zip(names, others, array.shape, strict=True)
                array = np.resize(array, [sizes.setdefault(name, other) if name else n for name, other, n in triples])
            feed[declared.name] = self.changed(array) if self.random() < 0.6 else array
        return feed


def _declare(m, value, array):
    m.feed[value.name] = array
    value.CopyFrom(helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape))


def attribute(m):
    """Change an attribute, or add one that the schema knows."""
    node = m.node()
    known = (
        onnx.defs.get_schema(node.op_type, node.domain).attributes if onnx.defs.has(node.op_type, node.domain) else {}
    )
    kinds = {name: int(formal.type) for name, formal in known.items()} | {a.name: a.type for a in node.attribute}
    if not kinds:
        return
    name = m.choice(sorted(kinds))
    a = next((a for a in node.attribute if a.name == name), None) or node.attribute.add(name=name, type=kinds[name])
    if a.type == AttributeProto.INT:
        a.i = m.integer(a.i)
    elif a.type == AttributeProto.FLOAT:
        a.f = m.choice(_FLOATS)
    elif a.type == AttributeProto.INTS:
        m.edit(a.ints, m.integer)
    elif a.type == AttributeProto.FLOATS:
        m.edit(a.floats, lambda _: m.choice(_FLOATS))
    elif a.type == AttributeProto.STRING:
        others = (b for group in m.corpus for _, model, _ in group for b in model.graph.node[0].attribute)
        a.s = m.choice([*sorted({b.s for b in others if b.name == name}), m.choice(_NAMES).encode()])
    elif a.type == AttributeProto.TENSOR:
        m.edit(a.t.dims, m.integer)
    else:
        node.attribute.remove(a)


def values(m):
    if x := m.input():
        m.feed[x.name] = m.changed(m.feed[x.name])


def shape(m):
    if x := m.input():
        sizes = list(m.feed[x.name].shape)
        m.edit(sizes, lambda n: m.choice([0, 1, 2, n + 1, n * 2, n // 2]))
        _declare(m, x, np.resize(m.feed[x.name], sizes))


def declared_shape(m):
    """The feed stays as it is."""
    if x := m.input():
        x.type.tensor_type.shape.dim.add(dim_value=m.integer())


def element_type(m):
    if first := m.input():
        old, new = m.feed[first.name].dtype, DTYPES[m.choice(_TYPES)]
        for x in m.model.graph.input:
            if x.name in m.feed and m.feed[x.name].dtype == old:
                _declare(m, x, (m.feed[x.name].astype(np.float32) * 3).astype(new))


def store(m):
    """Inputs become initializers, which constant folding meets."""
    for _ in range(m.randint(1, 3)):
        if x := m.input():
            m.model.graph.initializer.append(numpy_helper.from_array(m.feed.pop(x.name), x.name))
            m.model.graph.input.remove(x)


def open_sizes(m):
    for dim in (dim for x in m.model.graph.input for dim in x.type.tensor_type.shape.dim):
        if m.random() < 0.7:
            dim.dim_param = f"n{dim.dim_value}"


def follow(m):
    """A further node, which fuses with those before it."""
    if m.model.graph.output:
        y = m.choice(m.model.graph.output)
        m.model.graph.node.append(helper.make_node(m.choice(_FOLLOWERS), [y.name], [f"{y.name}'"]))
        y.name += "'"


def opset(m):
    entry = m.choice(m.model.opset_import)
    entry.version = m.choice([m.randint(1, 25), m.integer(entry.version)])


def operator(m):
    other, node = m.choice(m.choice(m.corpus))[1].graph.node[0], m.node()
    node.op_type, node.domain = other.op_type, other.domain
    del node.attribute[:]
    node.attribute.extend(other.attribute)


def rewire(m):
    names = [name for graph in m.graphs() for node in graph.node for name in (*node.input, *node.output)]
    node = m.node()
    m.edit(m.choice([node.input, node.input, node.output]), lambda _: m.choice([*names, "", "absent"]))


def rename(m):
    m.node().name = m.choice(_NAMES)


def damaged(m, data):
    """The bytes of a file after a bad disk or download."""
    data, at = bytearray(data), m.randrange(len(data))
    match m.randrange(5):
        case 0:
            del data[at:]
        case 1:
            data[at : at + m.randint(0, 4)] = m.randbytes(m.randint(0, 4))
        case _:
            data[at] ^= 1 << m.randrange(8)
    return bytes(data)


CHANGES = [attribute] * 6 + [values, shape] * 3 + [element_type, opset, operator, rewire] * 2 + [declared_shape]
DISGUISES = [store, open_sizes, follow, rename]  # these leave a sound model sound
