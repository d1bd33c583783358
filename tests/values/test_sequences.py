"""Sequences and optionals, in every way that their lengths and shapes can be unknown."""

import numpy as np
import onnx
import pytest
from models import noise

from onnxjit import compiler
from onnxjit.backends.cpu import control
from onnxjit.errors import InvalidArgument, InvalidGraph

LISTS = [[noise(2, 3), noise(0, 3), noise(4, 3)], [noise(1, 2)]]


def numbers(**values):
    return {name: np.array(value) for name, value in values.items()}


def test_reading_inserting_and_erasing_at_any_position(compared):
    model = """(seq(float[]) s, float[m, n] x, int64 i)
        => (float[] at, seq(float[]) more, seq(float[]) less, int64 count) {
        at = SequenceAt(s, i)
        more = SequenceInsert(s, x, i)
        listed = SequenceConstruct(x, at, x)
        less = SequenceErase(listed, i)
        shorter = SequenceErase(more)
        count = SequenceLength(shorter)
    }"""
    session = compared(model, *({"s": LISTS[0], "x": noise(2, 2), **numbers(i=i)} for i in range(-3, 3)))
    with pytest.raises(InvalidArgument, match=r"SequenceAt.*position 3 is out of range for a sequence of length 3"):
        session.run(None, {"s": LISTS[0], "x": noise(2, 2), **numbers(i=3)})


def test_tensors_of_any_rank_and_strings_pass_through(compared):
    model = """(seq(float[]) s, seq(string[]) t) => (seq(float[]) a, seq(string[]) b) {
        one = Constant<value_float = 1.0>()
        word = Constant<value_strings = ["w"]>()
        a = SequenceInsert(s, one)
        b = SequenceInsert(t, word)
    }"""
    words = [np.array([["a", "w"]], object), np.array(["b"], object)]
    compared(model, {"s": [noise(2), noise(1, 2, 3)], "t": words}, {"s": [noise(3)], "t": words[:1]})


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("split", ["int64 sizes", "int64[k] sizes", "int64[3] sizes"])
def test_splitting_and_joining(compared, axis, split):
    model = f"""(float[a, b, c] x, {split}) => (seq(float[]) parts, float[] whole, seq(float[]) rows, float[] stack) {{
        parts = SplitToSequence<axis = {axis}>(x, sizes)
        whole = ConcatFromSequence<axis = {axis}>(parts)
        rows = SplitToSequence<axis = {axis}, keepdims = 0>(x)
        stack = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
    }}"""
    compared(model, {"x": noise(5, 5, 5), **numbers(sizes=[1, 0, 4] if "[" in split else 2)})


@pytest.mark.parametrize("sizes", [[1, 1], [4, -1], [2**62] * 4 + [3]])
def test_sizes_that_do_not_add_up_are_refused(opened, sizes):
    session = opened("(float[n] x, int64[k] sizes) => (seq(float[]) y) { y = SplitToSequence(x, sizes) }")
    with pytest.raises(InvalidArgument, match="must add up to the axis's 3"):
        session.run(None, {"x": noise(3), "sizes": sizes})


def test_joining_checks_the_other_axes(compared):
    session = compared("(seq(float[]) s) => (float[] y) { y = ConcatFromSequence<axis = 0>(s) }", {"s": LISTS[0]})
    for bad, message in ([noise(2, 3), noise(3, 2)], "one size on axis 1"), ([noise(2, 3), noise(3)], "one size"):
        with pytest.raises(InvalidArgument, match=message):
            session.run(None, {"s": bad})
    with pytest.raises(InvalidArgument, match="the sequence is empty"):
        session.run(None, {"s": []})


def looping(body, start="SequenceEmpty()"):
    return f"""(float[m, 2] x, int64 n) => (seq(float[]) y) {{
        start = {start}
        y = Loop(n, "", start) <body = b (int64 i, bool go, seq(float[]) s) => (bool again, seq(float[]) t)
            <int64[1] zero = {{0}}, int64 last = {{-1}}, int64 two = {{2}}> {{ again = Identity(go) {body} }}>
    }}"""


APPENDING = {
    "growing": looping("k = Unsqueeze(i, zero) head = Slice(x, zero, k) t = SequenceInsert(s, head)"),
    "reading": looping("p = SequenceAt(s, last) q = Sin(p) t = SequenceInsert(s, q)", "SplitToSequence(x)"),
    "sometimes": looping("""r = Mod(i, two) odd = Cast<to = 9>(r)
        t = If(odd) <then_branch = g () => (seq(float[]) u) { u = SequenceInsert(s, x) },
                     else_branch = g () => (seq(float[]) v) { v = Identity(s) }>"""),
    "nested": looping("""t = Loop(two, "", s) <body = c (int64 j, bool on, seq(float[]) u) => (bool yes, seq(float[]) v)
        { yes = Identity(on) f = Cast<to = 1>(j) z = Mul(x, f) v = SequenceInsert(u, z) }>"""),
}


@pytest.mark.parametrize("name", APPENDING)
def test_a_loop_appends_without_copying_what_it_has(compared, monkeypatch, tmp_path, name):
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", str(tmp_path / "cache"))
    plans, compile_plan = [], compiler.compile_plan
    monkeypatch.setattr(compiler, "compile_plan", lambda plan, *rest: plans.append(plan) or compile_plan(plan, *rest))
    compared(APPENDING[name], *({"x": noise(4, 2), **numbers(n=n)} for n in (0, 1, 7, 300)))
    ((body,),) = [step.plans for step in plans[0].steps if getattr(step, "kind", "") == "loop"]
    assert len(control._extended(body, 2)) == 2
    # The old elements are read to be extended, and at most once more, for the one that SequenceAt takes.
    kernels = [kernel for stage in body.stages() for kernel in stage.kernels]
    assert sum(body.inputs[1] in kernel.reads() for kernel in kernels) == 1 + (name == "reading")
    assert not any(body.inputs[1] in getattr(step, "operands", ()) for step in body.steps)


def test_a_loop_that_erases(compared):
    model = looping("a = SequenceInsert(s, x) first = Squeeze(zero) t = SequenceErase(a, first)", "SplitToSequence(x)")
    compared(model, *({"x": noise(3, 2), **numbers(n=n)} for n in (0, 2, 5)))


def test_mapping(compared):
    model = """(seq(float[]) s, float[1] w) => (seq(float[]) y, seq(int64[]) z) {
        y, z = SequenceMap(s, w) <body = b (float[] a, float[1] c) => (float[] p, int64[] q)
            { p = Mul(a, c) q = Shape(a) }>
    }"""
    compared(model, *({"s": s, "w": noise(1)} for s in (*LISTS, [])))


def test_an_optional_is_none_or_left_out(compared):
    model = """(optional(float[n]) x, float[2] y) => (float[] z, optional(float[]) same) {
        has = OptionalHasElement(x)
        same = Identity(x)
        z = If(has) <then_branch = g () => (float[] a) { a = OptionalGetElement(x) },
                     else_branch = g () => (float[] b) { b = Neg(y) }>
    }"""
    session = compared(model, {"x": noise(3), "y": noise(2)}, {"x": None, "y": noise(2)})
    assert session.run(["same"], {"y": noise(2)}) == [None]


def test_an_empty_optional_takes_the_rank_of_the_other_branch(opened):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[1, 1] x) => (optional(float[]) y) {
        c = Cast<to = 9>(x)
        y = If(c) <then_branch = g () => (a) { a = Optional(x) }, else_branch = g () => (b) { b = Optional() }>
    }""")
    unranked = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    model.graph.node[1].attribute[1].g.node[0].attribute.append(onnx.helper.make_attribute("type", unranked))
    session = opened(model)
    assert session.run(None, {"x": [[0]]}) == [None]
    assert session.run(None, {"x": [[2]]})[0].tolist() == [[2]]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"s": noise(2)}, "must be a list of arrays, got ndarray"),
        ({"s": [np.arange(2)]}, "'s' must have type float32, got int64"),
        ({}, r"inputs are \['s'\], but the feed lacks"),
        ({"s": [], "s (shapes)": 1}, "has the unknown"),
    ],
)
def test_a_bad_feed(opened, feed, message):
    with pytest.raises(InvalidArgument, match=message):
        opened("(seq(float[]) s) => (int64 n) { n = SequenceLength(s) }").run(None, feed)


@pytest.mark.parametrize(
    ("body", "message"),
    [("y = SequenceConstruct(x)", "declared as tensor"), ("s = SequenceConstruct(x) y = Neg(s)", "got a sequence")],
)
def test_a_sequence_is_no_tensor(opened, body, message):
    with pytest.raises(InvalidGraph, match=message):
        opened(f"(float[2] x) => (float[2] y) {{ {body} }}")


def test_unbind_as_pytorch_writes_it(compared):
    model = """(float[2, n] x) => (seq(float[]) y) <int64 one = {1}> {
        y = SplitToSequence<axis = 1, keepdims = 0>(x, one) }"""
    compared(model, {"x": noise(2, 3)})


def test_bags_whose_bounds_are_slices(compared):
    model = """(float[m, 2] x, int64[k] bounds, int64 n) => (float[] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        start = SequenceEmpty()
        bags = Loop(n, "", start) <body = b (int64 i, bool go, seq(float[]) s) => (bool again, seq(float[]) t) {
            again = Identity(go) p = Unsqueeze(i, zero) q = Add(p, one) r = Add(q, one)
            first = Slice(bounds, p, q) stop = Slice(bounds, q, r) rows = Slice(x, first, stop)
            total = ReduceSum(rows, zero) t = SequenceInsert(s, total) }>
        y = ConcatFromSequence<axis = 0>(bags)
    }"""
    compared(model, {"x": noise(6, 2), **numbers(bounds=[0, 2, 3, 6], n=3)})
