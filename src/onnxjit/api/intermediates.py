"""Fetching tensors that are not among a model's outputs."""

from collections.abc import Sequence

from onnxjit.api.containers import Containers
from onnxjit.api.engine import Engine
from onnxjit.errors import InvalidArgument

Runner = Engine | Containers

MAX_SELECTIONS = 8  # each may hold its own copy of the weights


class Intermediates:
    """Each set of names is a model of its own, with those as outputs, so the session's programs stay fully fused."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._selections: dict[tuple[str, ...], tuple[Engine, Runner]] = {}

    def route(self, names: Sequence[str]) -> tuple[Runner, list[int]]:
        """What computes these tensors, and where each is among its results."""
        if odd := [name for name in names if not isinstance(name, str)]:
            raise InvalidArgument(f"an output's name must be a string, got {odd[0]!r}")
        chosen = tuple(sorted(set(names)))
        if (selection := self._selections.get(chosen)) is None:
            engine = Engine(self._engine.source.with_outputs(chosen), self._engine.settings)
            selection = engine, Containers(engine) if "declared" in engine.signature else engine
            # A new dict, as other threads may be reading this one.
            self._selections = dict([*self._selections.items(), (chosen, selection)][-MAX_SELECTIONS:])
        engine, runner = selection
        if len(engine.optional) != len(self._engine.optional):
            engine.allow_feeding(self._engine.optional)
        numbers = {name: number for number, name in enumerate(chosen)}
        return runner, [numbers[name] for name in names]
