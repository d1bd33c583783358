import pytest

from onnxjit import compiler


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one item each time that a program is compiled."""
    plans, compile_plan = [], compiler.compile_plan
    monkeypatch.setattr(compiler, "compile_plan", lambda plan, target: plans.append(plan) or compile_plan(plan, target))
    return plans
