"""The printer and the validator."""

import pytest
from properties.guarded import HOST

from onnxjit import ir
from onnxjit.backends.cpu.select import Selector
from onnxjit.ir import Graph, Tensor
from onnxjit.ir.dtypes import F32, I32
from onnxjit.ir.printer import graph_text, plan_text
from onnxjit.ir.validate import MalformedGraph, validate
from onnxjit.passes.pipeline import make_plan

X = ir.placeholder("x", [ir.Symbol("n", 0, 100), 4], F32)


def swish_of_padded():
    with ir.Trace() as trace, trace.at("gate"):
        padded = ir.pad(X, [0, 1], [0, 0])
        return trace.graph([X], [padded * ir.apply("logistic", padded)])


def test_a_graph_as_text():
    assert graph_text(swish_of_padded()).splitlines() == [
        "graph(%0: float32[n, 4])",
        "  %1: float32[] = constant(0.0)  # gate",
        "  %2: float32[n, 5] = pad(%0, %1, before=(0, 1))  # gate",
        "  %3: float32[n, 5] = logistic(%2)  # gate",
        "  %4: float32[n, 5] = mul(%2, %3)  # gate",
        "  return %4",
    ]


def test_a_plan_as_text():
    assert plan_text(make_plan(swish_of_padded(), Selector(HOST, False))).splitlines() == [
        "plan(b0: float32[n, 4])",
        "  output b1: float32[n, 5]",
        "  loop()  # gate",
        "    output[i0 < n, i1 < 5]: b1[5*i0 + i1] = mul(t0, logistic(t0))",
        "      where t0 = (b0[4*i0 + i1 - 1] if i1 - 1 >= 0 else 0.0)",
        "  return b1",
    ]


@pytest.mark.parametrize(
    ("primitive", "inputs", "shape", "dtype", "attrs", "rule"),
    [
        ("neg", [X], (4,), F32, {}, "operands' shape"),
        ("neg", [X], X.shape, I32, {}, "right type"),
        ("neg", [ir.placeholder("y", [4], F32)], (4,), F32, {}, "graph's inputs"),
        ("iota", [], (ir.Symbol("m"),), F32, {}, "symbols that have values"),
        ("transpose", [X], X.shape, F32, {"order": (1, 0)}, "permute the shape"),
        ("broadcast", [X], (X.shape[0], 8), F32, {}, "only unit axes"),
        ("concat", [X, X], X.shape, F32, {"axis": 1}, "add up"),
        ("gather", [X, X, X], X.shape, F32, {}, "int64 index"),
        ("reduce", [X], X.shape, F32, {"axes": (1,)}, "as units"),
        ("matmul", [X, X], X.shape, F32, {}, "inner size"),
    ],
)
def test_a_malformed_node_is_named(primitive, inputs, shape, dtype, attrs, rule):
    with pytest.raises(MalformedGraph, match=rule):
        validate(Graph([X], [Tensor(primitive, tuple(inputs), shape, dtype, attrs, "")]))
