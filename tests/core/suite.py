"""The core operators' tests as functions and arguments, for the modules that run them in other places."""

import functools
import inspect
import itertools

from conftest import grid_slice
from core import test_conv, test_gather_nd, test_gemm_matmul, test_groupnorm_swish_lstm, test_hard_sigmoid

FAMILIES = [test_conv, test_gather_nd, test_gemm_matmul, test_groupnorm_swish_lstm, test_hard_sigmoid]
RUN_NO_MODEL = {"test_swish_costs_no_kernel", "test_no_primitive_is_left_out"}


def functions(modules):
    found = ((name, test) for module in modules for name, test in vars(module).items())
    return [test for name, test in found if name.startswith("test_") and name not in RUN_NO_MODEL]


def cases_of(test):
    """The arguments that the test's marks give it."""
    choices = []
    for mark in getattr(test, "pytestmark", []):
        if mark.name == "grid":
            names, axes = list(mark.kwargs), list(mark.kwargs.values())
            points = grid_slice(list(map(len, axes)), mark.args[0], test.__name__)
            choices.append([{n: axis[at] for n, axis, at in zip(names, axes, point, strict=True)} for point in points])
        else:
            choices.append([{mark.args[0]: value} for value in mark.args[1]])
    return [functools.reduce(dict.__or__, parts, {}) for parts in itertools.product(*choices)]


def run(test, case, request):
    fixtures = {name: request.getfixturevalue(name) for name in inspect.signature(test).parameters if name not in case}
    test(**case, **fixtures)
