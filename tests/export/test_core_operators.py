"""The core operators' own tests, with each model exported and run on an emulated processor.

A program takes several times as long to export, link and emulate as to run in the JIT, so each grid gives its first
few cases, and with --full all of those that the host runs without it.
"""

import functools
import itertools

import pytest
from core import suite
from core import test_primitives as primitives
from export.machines import CORTEX_A53, NEHALEM, Session, needs_x86_linux

import onnxjit

pytestmark = needs_x86_linux

compiled = primitives.compiled
# Which of each test's cases run without --full.
QUICK = {CORTEX_A53: slice(0, 2), NEHALEM: slice(2, 3)}


def pytest_generate_tests(metafunc):
    is_full, rows = metafunc.config.getoption("full"), []
    for machine, test in itertools.product(QUICK, suite.functions(suite.FAMILIES + [primitives] * is_full)):
        cases = list(enumerate(suite.cases_of(test)))
        for number, case in cases if is_full else cases[QUICK[machine]] or cases[:1]:
            rows.append(pytest.param(machine, test, case, id=f"{machine}-{test.__name__}-{number}"))
    metafunc.parametrize(["machine", "test", "case"], rows)


def test_exported(machine, test, case, monkeypatch, request):
    monkeypatch.setattr(onnxjit, "InferenceSession", functools.partial(Session, machine))
    suite.run(test, case, request)
