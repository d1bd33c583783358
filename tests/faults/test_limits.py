"""A small file cannot ask for endless time or memory. Each case runs in a process with a cap on both."""

import multiprocessing
import resource
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import model, noise, run_model
from onnx import helper, numpy_helper

import onnxjit
from onnxjit import compiler
from onnxjit.errors import Fail, InvalidArgument, Unsupported
from onnxjit.frontend import limits
from onnxjit.ir import budget
from onnxjit.runtime.variant import Variant

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")

CPU_SECONDS, SPARE_BYTES = 20, 1 << 30
X = {"x": noise(1)}


def capped(function):
    def child():
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + SPARE_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (size, size))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        function()

    process = multiprocessing.get_context("fork").Process(target=child)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
        process.start()
    process.join()
    assert process.exitcode == 0


def opened(proto):
    options = onnxjit.SessionOptions()
    options.intra_op_num_threads = 1  # each thread's stack would count against the cap
    return onnxjit.InferenceSession(proto.SerializeToString(), options)


def calls(depth, fan):
    """Functions that each call the next `fan` times."""
    proto = model("y = local.F0(x)", X)
    proto.opset_import.append(helper.make_opsetid("local", 1))
    for level in range(depth):
        callee = f"local.F{level + 1}" if level + 1 < depth else "Neg"
        body = " ".join(f"v{n + 1} = {callee}(v{n})" for n in range(fan))
        header = '<domain: "local", opset_import: ["": 24, "local": 1]>'
        proto.functions.append(onnx.parser.parse_function(f"{header} F{level}(v0) => (v{fan}) {{ {body} }}"))
    return proto


def nested_branches(depth):
    proto = model("", X | {"c": np.array(True)})
    graph = proto.graph
    for _ in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[graph.output[0].name])
        graph, other = (node.attribute.add(name=f"{side}_branch", type="GRAPH").g for side in ("then", "else"))
        graph.output.add(name=node.output[0] + "'")
        other.output.add(name="x")
    graph.output[0].name = "x"
    return proto


def nested_loops(depth):
    """Each changes its value's shape, and so has its body traced again."""
    body = f"u{depth} = Concat<axis=0>(v{depth}, x)"
    for n in reversed(range(depth)):
        graph = f"g (i{n}, c{n}, v{n + 1}) => (c{n}, u{n + 1}) {{ {body} }}"
        body = f'l{n} = Loop(n, "", x) <body = {graph}> u{n} = Concat<axis=0>(v{n}, l{n})'
    return model(f"v0 = Neg(x) {body} y = Neg(u0)", X | {"n": np.array(1)})


def many_nodes():
    proto = model("y = Neg(x)", X)
    proto.graph.MergeFromString(onnx.GraphProto(node=[onnx.NodeProto()]).SerializeToString() * limits.MAX_NODES)
    return proto


def sparse(shape):
    proto, parts = model("y = Add(x, w)", X), (numpy_helper.from_array(x, "w") for x in (noise(1), np.array([0])))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, shape))
    return proto


def squarings(count):
    body = " ".join(f"m{n} = Mul(s{n}, s{n}) s{n + 1} = Add(m{n}, s0)" for n in range(count))
    return model(f"s0 = Shape(x) {body} y = Expand(x, s{count})", X, shapes={"x": ["n"]})


def ones(count):
    return {"ones": np.ones(count, np.int64)}


SQUARE = "a = Expand(x, s) b = Transpose(a) p = MatMul(a, b) d = ReduceMax<keepdims=0>(p)"
REFUSED = {
    "nodes": (many_nodes, Unsupported, "over 1,000,000 nodes"),
    "calls that multiply": (lambda: calls(30, 10), Unsupported, "over 1,000,000 nodes"),
    "calls that nest": (lambda: calls(5000, 1), Unsupported, "more than 32 deep"),
    "graphs that nest": (lambda: nested_branches(limits.MAX_DEPTH + 1), Unsupported, "nest past"),
    "loops that retrace": (lambda: nested_loops(24), Unsupported, "traced over 100 times"),
    "declared size": (lambda: model("y = Neg(x)", X, shapes={"x": [2**40] * 2}), InvalidArgument, r"2\*\*56"),
    "declared rank": (lambda: model("y = Neg(x)", X, shapes={"x": [1] * 10**5}), Unsupported, "limit is 32"),
    "computed size": (lambda: model("y = Expand(x, s)", X, {"s": [2**31] * 3}), InvalidArgument, r"2\*\*56"),
    "computed rank": (lambda: model("y = Reshape(x, ones)", X, ones(10**5)), Unsupported, "limit is 32"),
    "long list": (lambda: model("y = Split(x, ones)", X, ones(10**5)), Unsupported, "limit is 65,536"),
    "parts": (lambda: model("y = Split<num_outputs=1000000000>(x)", X), Unsupported, "limit is 65,536"),
    "window": (lambda: model("y = LRN<size=1000000000>(x)", {"x": noise(1, 1, 1)}), Unsupported, "limit is 1,024"),
    "sparse tensor": (lambda: sparse([2**20, 2**20]), Unsupported, "limit is 1,073,741,824"),
    "sparse tensor in too little memory": (lambda: sparse([2**30]), Fail, "cannot read the tensor 'w'"),
    "formula": (lambda: squarings(40), Unsupported, "formula is past the limit"),
    "costly axis": (
        lambda: model(f"{SQUARE} e = Cast<to=7>(d) y = CumSum(x, e)", {}, X | {"s": [10**5] * 2}),
        Unsupported,
        "limit of constant folding",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_past_a_limit_is_refused_on_opening(name):
    build, error, message = REFUSED[name]

    def refuse():
        with pytest.raises(error, match=message):
            opened(build())

    capped(refuse)


@pytest.mark.parametrize("build", [lambda: calls(limits.MAX_DEPTH, 1), lambda: nested_branches(limits.MAX_DEPTH)])
def test_a_model_just_within_the_limit_on_depth_runs(build):
    proto = build()
    feed = X | {x.name: np.array(True) for x in proto.graph.input[1:]}
    assert abs(run_model(proto, feed)[0]) == abs(X["x"])


def test_the_sizes_of_an_empty_reshape_do_not_multiply_out():
    feed = {"s": np.array([2, 1, 0] * 5)}
    proto = model("r = Reshape<allowzero=1>(x, s) y = Abs(r)", feed, {"x": noise(0, 3)})
    assert run_model(proto, feed)[0].shape == (2, 1, 0) * 5


ENDLESS = 'd = Loop("", c, x) <body = g (i, b, v) => (b, u) { u = Cos(v) }>'


@pytest.mark.parametrize("body", [SQUARE, ENDLESS], ids=["product", "loop"])
def test_costly_constants_are_left_to_the_run(body):
    branch = "g () => (x) {}"
    body += f" e = Cast<to=9>(d) y = If(e) <then_branch = {branch}, else_branch = {branch}>"
    proto = model(body, {}, X | {"s": [10**5] * 2, "c": True})

    def open_():
        assert opened(proto).get_outputs()[0].shape == [1]

    capped(open_)


def test_many_cheap_folds_share_one_budget():
    count, size = 200, budget.FOR_ONE_FOLD
    steps = " ".join(f"v{n + 1} = Add(v{n}, one)" for n in range(count))
    proto = model(f"v0 = Range(one, end, one) {steps} y = Neg(v{count})", {}, {"one": 1, "end": size + 1})

    def fold():
        graph = compiler.Compiler(proto, None).trace(Variant((), False))
        folded = count - sum(node.primitive == "add" for node in graph.nodes())
        assert 0 < folded <= budget.FOR_ALL_FOLDS // size
        np.testing.assert_array_equal(opened(proto).run(None, {})[0], -np.arange(size) - count - 1)

    capped(fold)


@pytest.mark.parametrize("body", ["y = Expand(x, s)", "e = Expand(x, s) m = Softmax(e) y = ReduceMax(m)"])
def test_a_failed_allocation_raises_and_leaves_the_session_usable(body):
    def exhaust():
        session = opened(model(body, feed := X | {"s": np.array([1])}))
        (before,) = session.run(None, feed)
        with pytest.raises(Fail, match="out of memory: could not allocate"):
            session.run(None, X | {"s": np.array([SPARE_BYTES])})
        assert session.run(None, feed)[0] == before

    capped(exhaust)


def test_a_failed_allocation_raises_for_a_familiar_feed_too():
    def exhaust():
        session, kept = opened(model("y = Expand(x, s)", X, {"s": [SPARE_BYTES // 16]})), []
        with pytest.raises(Fail, match="out of memory: could not allocate 268,435,456 bytes"):
            while True:
                kept.append(session.run(None, X))
        assert kept
        kept.clear()
        assert session.run(None, X)[0][-1] == X["x"]

    capped(exhaust)
