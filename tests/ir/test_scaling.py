"""The compiler's work grows in step with the graph. Work is counted in Python calls, which no other load changes."""

import functools
import itertools
import sys
from dataclasses import replace

import numpy as np
import pytest
from properties.check import assert_close
from properties.guarded import HOST, compiled

from onnxjit import ir
from onnxjit.backends.cpu.entry import Entry
from onnxjit.backends.cpu.language import Module
from onnxjit.backends.cpu.select import Selector
from onnxjit.ir import dims
from onnxjit.ir.dtypes import F32, I64
from onnxjit.ir.evaluate import evaluate
from onnxjit.passes.memory import plan_memory
from onnxjit.passes.pipeline import make_plan


def shuffled(x, _):
    return ir.reshape(ir.transpose(ir.reshape(x, [x.shape[0], 4, 15]), [2, 1, 0]), x.shape)


def rolled(x, _):
    return ir.concat([x[:, 1:], x[:, :1]], 1)


def hashed(x, _):
    return ir.apply("rem", x * 7 + 3, 11) + x // 2


def cropped(x, _):
    return ir.pad(x[1:], [0, 0], [1, 0])


def halved(x, _):
    return ir.take(x, ir.iota(x.shape[0] * 2) // 2, 0)[::2]


STEPS = {
    "elementwise": lambda x, _: ir.apply("tanh", x) + 0.5,
    "diamonds": lambda x, _: (x + 1) * 0.25 + (x - 1) * 0.5,
    "stencil": lambda x, _: (x + x[:, ::-1]) * 0.5 + 1,
    "transposes": lambda x, _: ir.transpose(x, [1, 0]) + 1,
    "shuffles": shuffled,
    "shuffled sums": lambda x, _: shuffled(ir.softmax(x, 1), _) + x,
    "shuffled elementwise": lambda x, n: shuffled(x if n else ir.softmax(x, 1), n) + 1,
    "rolls": rolled,
    "crops": cropped,
    "pads": lambda x, _: ir.pad(x, [0, 1], [0, 1])[:, 2:],
    "borders": lambda x, _: ir.pad(x, [1, 1], [1, 1]),
    "halves": lambda x, _: ir.concat([x, x[1::2]], 0)[::2] + 1,
    "padded to multiples": lambda x, n: ir.pad(x, [0, 0], [-x.shape[0] % (2 + n % 5), 0])[1:] + 1,
    "gathers": halved,
    "lookups": lambda x, n: ir.take(x, ir.constant(np.roll(np.arange(60), n + 1)), 1),
    "reductions": lambda x, _: x - ir.mean(x, [1]) * 0.5,
    "residuals": lambda x, n: x * 0.5 + x @ ir.constant(np.eye(60, k=n % 5) / 2, F32),
}


def chain(step):
    def build(x, count):
        for number in range(count):
            x = step(x, number)
        return [x]

    return build


def index_chain(step):
    return lambda x, count: [x + ir.cast(chain(step)(ir.iota(60), count)[0] & 7, F32)]


def bound_sizes(x, count):
    return [x[: ir.bind(ir.cast(x[0, 0], I64) + n, 0)] + 1 for n in range(count)]


def there_and_back(x, count):
    kept = list(itertools.accumulate(range(count), lambda x, _: ir.softmax(x, 1), initial=x))
    return [functools.reduce(lambda y, x: ir.softmax(y * x, 1), reversed(kept))]


GRAPHS = {name: chain(step) for name, step in STEPS.items()} | {
    "index hashes": index_chain(hashed),
    "index stencil": index_chain(lambda x, _: x + x[::-1] // 3),
    "many outputs": lambda x, count: [x + n for n in range(count)],
    "many parts": lambda x, count: [ir.concat([x + n for n in range(count)], 1)],
    "many terms": lambda x, count: [sum((ir.softmax(x * (n + 2), 1) for n in range(count)), x)],
    "many sizes": bound_sizes,
    "there and back": there_and_back,
}


def traced(name, count, dynamic):
    x = ir.placeholder("x", [ir.Symbol("n", 0, dims.MAX_EXTENT) if dynamic else 7, 60], F32)
    with ir.Trace() as trace:
        return trace.graph([x], GRAPHS[name](x, count))


def work(name, count, dynamic, limit=10**7):
    calls = 0

    def counter(*_):
        nonlocal calls
        calls += 1
        assert calls < limit, f"{count} steps take too much work"

    previous = sys.gettrace()
    sys.settrace(counter)
    try:
        module = Module(HOST)
        Entry(module, make_plan(traced(name, count, dynamic), Selector(HOST, False)))
    finally:
        sys.settrace(previous)
    return calls


LINEAR = [name for name in GRAPHS if name != "halves"]


def test_work_is_quadratic_at_worst_where_each_size_nests_all_the_earlier_ones():
    limit = 4 * work("halves", 15, dynamic=True)
    assert work("halves", 30, True, limit) < limit


@pytest.mark.grid(len(LINEAR), 2 * len(LINEAR), name=LINEAR, dynamic=[False, True])
def test_work_is_linear(name, dynamic, request):
    count = 100 if request.config.getoption("full") else 40  # at least one whole fused expression
    limit = 3 * work(name, count, dynamic)
    assert work(name, 2 * count, dynamic, limit) < limit


@pytest.mark.grid(len(GRAPHS), 2 * len(GRAPHS), name=list(GRAPHS), dynamic=[True, False])
def test_long_graphs_are_right(name, dynamic):
    graph, feed = traced(name, 45, dynamic), [np.random.default_rng(0).standard_normal((7, 60), np.float32)]
    assert_close(compiled(graph)(feed), evaluate(graph, feed))


def test_pads_on_many_axes_do_not_nest_beyond_the_stack():
    x = ir.placeholder("x", [ir.Symbol(name, 0, 9) for name in "abcdef"], F32)
    with ir.Trace() as trace:
        graph = trace.graph([x], chain(lambda x, _: ir.pad(x, [1] * 6, [1] * 6))(x, 40))
    module = Module(HOST)
    assert len(Entry(module, make_plan(graph, Selector(HOST, False))).stages) > 1


def test_the_memory_plan_is_linear_where_many_values_are_alive_at_once():
    def lines(count):
        plan, run = make_plan(traced("there and back", count, False), Selector(HOST, False)), itertools.count()

        def tracer(*_):
            next(run)
            return tracer

        previous = sys.gettrace()
        sys.settrace(tracer)
        try:
            plan_memory(replace(plan, steps=plan.stages()))
        finally:
            sys.settrace(previous)
        return next(run)

    assert lines(300) < 11 * lines(30)


def test_a_chain_deeper_than_the_stack():
    graph, feed = traced("transposes", 2 * sys.getrecursionlimit(), False), [np.zeros((7, 60), np.float32)]
    assert (compiled(graph)(feed)[0] == 2 * sys.getrecursionlimit()).all()
