"""The core operators' own tests, with each model exported and run on an emulated processor.

A program takes several times as long to export, link and emulate as to run in the JIT, so each grid gives its first
few cases, and with --full all of those that the host runs without it.
"""

import functools
import inspect
import itertools

import pytest
from conftest import grid_slice
from core import test_conv, test_gather_nd, test_gemm_matmul, test_groupnorm_swish_lstm, test_hard_sigmoid
from core import test_primitives as primitives
from export.machines import CORTEX_A53, NEHALEM, Session, needs_x86_linux

import onnxjit

pytestmark = needs_x86_linux

compiled = primitives.compiled
FAMILIES = [test_conv, test_gather_nd, test_gemm_matmul, test_groupnorm_swish_lstm, test_hard_sigmoid]
RUN_NO_MODEL = {"test_swish_costs_no_kernel", "test_no_primitive_is_left_out"}
# Which of each test's cases run without --full.
QUICK = {CORTEX_A53: slice(0, 2), NEHALEM: slice(2, 3)}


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


def pytest_generate_tests(metafunc):
    is_full, rows = metafunc.config.getoption("full"), []
    for machine, module in itertools.product(QUICK, FAMILIES + [primitives] * is_full):
        for name, test in vars(module).items():
            if name.startswith("test_") and name not in RUN_NO_MODEL:
                cases = list(enumerate(cases_of(test)))
                for number, case in cases if is_full else cases[QUICK[machine]] or cases[:1]:
                    rows.append(pytest.param(machine, test, case, id=f"{machine}-{name}-{number}"))
    metafunc.parametrize(["machine", "test", "case"], rows)


def test_exported(machine, test, case, monkeypatch, request):
    monkeypatch.setattr(onnxjit, "InferenceSession", functools.partial(Session, machine))
    fixtures = {name: request.getfixturevalue(name) for name in inspect.signature(test).parameters if name not in case}
    test(**case, **fixtures)
