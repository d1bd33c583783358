"""The programs of a Python function, in the manner of a model's."""

from collections.abc import Callable
from typing import Any

from onnxjit import compiler
from onnxjit.api import environment, traced
from onnxjit.api.programs import Programs, Settings
from onnxjit.api.providers import Provider
from onnxjit.errors import Fail
from onnxjit.ir import Tensor
from onnxjit.runtime import cache
from onnxjit.runtime.artifact import Artifact
from onnxjit.runtime.gpu.arrays import Targets
from onnxjit.runtime.program import Call, WrongVariant
from onnxjit.runtime.variant import Variant

# It returns the outputs, and notes on them that are kept in the program's description.
Body = Callable[[list[Tensor]], tuple[list[Tensor], dict[str, Any]]]


def _kept(call: Call) -> Any:
    return Targets.fromkeys(range(len(call.program.dtypes)))


class Compiled(Programs):
    """`key` is for the disk cache, and must cover all that `body` reads. Without it nothing is stored."""

    def __init__(self, body: Body, fixed_sizes: bool, provider: Provider, key: Any = None) -> None:
        defaults = environment.defaults
        super().__init__(Settings(defaults.threads, False, False, defaults.seed, -1, {}, {}, provider))
        self._body, self._fixed_sizes, self._key = body, fixed_sizes, key

    def run(self, feed: list[Any], keeps: bool = False) -> tuple[list[Any], Call]:
        """The outputs for dense arrays, and the call that gave them. With `keeps` they stay on the device."""
        key = tuple([(array.shape, array.dtype) for array in feed])
        if call := self._calls.get(key):
            try:
                return call.program.run(call, feed, into=_kept(call) if keeps else None), call
            except WrongVariant:
                pass
        named = {str(number): array for number, array in enumerate(feed)}
        inputs = [(name, x.dtype.name, x.shape if self._fixed_sizes else (None,) * x.ndim) for name, x in named.items()]
        for variant, program in self._candidates(Variant(tuple(inputs), exact=False), named):
            call = Call(program, [array.shape for array in feed])
            try:
                outputs = program.run(call, feed, into=_kept(call) if keeps else None)
            except WrongVariant:
                continue
            self._remember(key, variant, call)
            return outputs, call
        raise Fail("no variant of the function accepts these arguments")

    def _artifact(self, variant: Variant) -> Artifact:
        if self._key is None:
            return self._compile(variant)
        return cache.fetch([self._key, self._hardware, variant], lambda: self._compile(variant))

    def _compile(self, variant: Variant) -> Artifact:
        notes: dict[str, Any] = {"pinned": [int(name) for name, _ in variant.values]}

        def outputs(inputs: dict[str, Tensor]) -> list[Tensor]:
            with traced.tracing():
                results, more = self._body(list(inputs.values()))
            notes.update(more)
            return results

        artifact = compiler.program(variant, self._back_end(), outputs)
        return artifact._replace(description=artifact.description | notes)
