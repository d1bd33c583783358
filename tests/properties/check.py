"""Random graphs against the NumPy evaluator. `python -m properties.check FAMILY FIRST END` runs a range of seeds.

It is a process of its own, so that a crash names its seed. Run it from `tests/`; one seed also prints its graph.
"""

import faulthandler
import sys
import traceback

import numpy as np
from properties import steps
from properties.case import Case
from properties.guarded import TARGETS, compiled
from properties.steps import CONTROL, ELEMENTWISE, INDEXING, MOVEMENT, PRODUCTS, ROWS, WINDOWS, WINOGRAD

from onnxjit import ir
from onnxjit.backends.cpu.select import Selector
from onnxjit.errors import InvalidArgument
from onnxjit.ir import dtypes
from onnxjit.ir.evaluate import FailedAssumption, evaluate
from onnxjit.ir.printer import graph_text, plan_text
from onnxjit.ir.validate import validate
from onnxjit.passes.pipeline import PASSES, make_plan
from onnxjit.runtime.program import WrongVariant

MAX_ELEMENTS = 400_000
TOLERANCE = 1e-4  # of the largest element, after a chain of float32 steps


def _small(c):
    sizes = (1, 1, 2, 3, 4, 5, 6, 8, 9, 12, 16, 17, 33, *[0] * c.chance(0.15))
    return [c.extent(*sizes) for _ in range(c.randint(1, 4))]


def _large(c):
    """Enough for several tasks and several blocks of a sum."""
    shape = c.choice([[70001], [3, 20000], [301, 257], [9000, 7], [2, 64, 33, 16], [1, 50, 50, 24], [5, 130, 96]])
    return [c.extent(size) for size in shape]


def _image(c):
    sides = [c.extent(1, 2, 5, 8, 13, 20, 31) for _ in range(c.choice([1, 2, 2, 2, 3]))]
    return [c.extent(1, 1, 2, 3, c.choice([0, 1])), *sides, c.choice([1, 3, 4, 8, 12, 19, 32])]


def _wide_image(c):
    return [c.extent(1, 1, 2), *(c.extent(7, 8, 14, 17, 28, 37) for _ in "hw"), c.choice([16, 24, 32, 35, 64])]


def _extreme(c):
    c.has_extremes = True
    return _small(c)


FAMILIES = {
    "extremes": (_extreme, ELEMENTWISE + MOVEMENT + ROWS * 2 + [steps.argsort, steps.scatter, steps.pool] * 2),
    "movement": (_small, ELEMENTWISE + MOVEMENT * 2),
    "indexing": (_small, ELEMENTWISE + MOVEMENT + INDEXING * 3),
    "rows": (_small, ELEMENTWISE + MOVEMENT + ROWS * 2),
    "products": (_small, ELEMENTWISE + MOVEMENT + PRODUCTS * 3),
    "windows": (_image, ELEMENTWISE + MOVEMENT + WINDOWS * 3 + [steps.group_normalize]),
    "winograd": (_wide_image, WINOGRAD * 2 + [steps.unary, steps.binary, steps.concat, steps.depthwise]),
    "control": (_small, ELEMENTWISE + MOVEMENT + CONTROL * 5 + [steps.bound_slice] * 2),
    "large": (_large, ELEMENTWISE + MOVEMENT + INDEXING + ROWS * 2 + [steps.matmul, steps.attention] * 2),
    "mixed": (_small, ELEMENTWISE + MOVEMENT + INDEXING + ROWS + PRODUCTS + WINDOWS + CONTROL),
}


def random_graph(c, family):
    shape, choices = FAMILIES[family]
    with ir.Trace(c.optimistic) as trace:
        c.values.append(x := c.fed(shape(c), dtypes.F32 if c.chance(0.4) else c.choice(steps.TYPES)))
        for step in c.choices(choices, k=c.randint(2, 8)):
            source = x if c.chance(0.85) else c.choice(c.values)
            try:
                with trace.at(step.__name__):
                    y = step(c, source if source.rank else source[None])
            except InvalidArgument:
                continue  # the shapes do not suit this step
            if y is not None and y.rank <= 6 and max(map(c.size, (n.size for n in (y, *y.inputs)))) <= MAX_ELEMENTS:
                c.values.append(x := y)
    return trace.graph(list(c.inputs), [x, *c.sample(c.values, c.choice([0, 0, 1]))])


def assert_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), (got.shape, got.dtype, wanted.shape)
        if dtypes.is_float(wanted.dtype):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=TOLERANCE * largest)
        else:
            np.testing.assert_array_equal(got, wanted)


def _outcome(function, *arguments):
    """The outputs, or None if the feed is refused."""
    try:
        return function(*arguments)
    except (InvalidArgument, FailedAssumption, WrongVariant):
        return None


def check(family, seed, verbose=False, resizings=2):
    """For each feed, whether it gave outputs to compare."""
    c, target = Case(f"{family} {seed}"), TARGETS[seed % len(TARGETS)]
    graph = optimized = random_graph(c, family)
    exact = c.chance(0.1)
    if verbose:
        print(target.name, c.sizes, graph_text(graph), plan_text(make_plan(graph, Selector(target, exact))), sep="\n")
    validate(graph)
    for run_pass in (*PASSES, Selector(target, exact).select):
        validate(optimized := run_pass(optimized))
    run, compared = compiled(graph, target, exact), []
    for number in range(2 + resizings * bool(c.sizes)):
        feed, threads = c.feed(resized=number > 1), c.randint(1, 5)
        if verbose:
            print(threads, "threads,", [array.shape for array in feed], flush=True)
        expected, actual = _outcome(evaluate, graph, feed), _outcome(run, feed, threads, number % 2 == 0)
        assert (expected is None) == (actual is None), f"only one side refused the feed: {expected is None=}"
        if expected is not None:
            assert_close(actual, expected)
        compared.append(expected is not None)
    return compared


def main(family, first, end):
    faulthandler.enable()
    seeds, failures, compared = range(int(first), int(end)), 0, 0
    for seed in seeds:
        print(f"seed {seed}", flush=True)
        try:
            compared += sum(check(family, seed, verbose=len(seeds) == 1))
        except Exception:
            failures += 1
            print(f"FAILED {family} {seed}\n{traceback.format_exc(-3)}", flush=True)
    print(f"compared {compared} feeds")
    return int(failures > 0 or compared < len(seeds))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
