"""A model's programs, and running the one that suits a feed."""

import contextlib
import ctypes
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxjit.api import custom, environment, feeds, signature
from onnxjit.api.programs import Programs, Settings, compiling
from onnxjit.api.source import Source
from onnxjit.api.values import tensor_for
from onnxjit.errors import Error, Fail
from onnxjit.runtime import cache
from onnxjit.runtime.artifact import Artifact
from onnxjit.runtime.gpu.arrays import Array, DeviceArray, Targets
from onnxjit.runtime.program import Call, WrongVariant
from onnxjit.runtime.variant import Gradients, Sizes, Variant

if TYPE_CHECKING:
    from onnx import ModelProto

    from onnxjit.compiler import Compiler

Timings = list[dict[str, Any]]


class BoundFeed(dict[str, Any]):
    """A feed that asks for some outputs to stay on the device, each in a given tensor or in a new one."""

    def __init__(self, inputs: Mapping[str, Any], outputs: Mapping[str, DeviceArray | None]) -> None:
        super().__init__(inputs)
        self.outputs, self.targets = outputs, Targets()  # by name, and as the engine numbers them


class Engine(Programs):
    def __init__(self, source: Source, settings: Settings) -> None:
        super().__init__(settings)
        self.source = source
        self._parsed: ModelProto | None = None  # passed from the header to the first program
        with compiling:
            header = custom.fetch(source, self._header_key(), self._header).description
        source.open_external(header["external"])
        self.signature: dict[str, Any] = header["signature"]
        signature.fix_sizes(self.signature, settings.sizes_by_name, settings.sizes_by_denotation)
        self._required, self.optional = self.signature["inputs"], self.signature["overridable"]
        feedable = (*self._required, *self.optional, *self.signature["weights"])
        self._positions = {name: position for position, name in enumerate(dict.fromkeys(d["name"] for d in feedable))}
        self._names = [declared["name"] for declared in self._required]
        if all(declared["sizes"] is not None for declared in self._required):
            program = self._program(self._variant(dict.fromkeys(self._names, 0)))
            if not isinstance(program, list):
                signature.add_inferred(self.signature["outputs"], program.description["inferred"])
        self._parsed = None  # it holds a copy of the weights

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.source, self.settings), {"optional": self.optional}

    def allow_feeding(self, weights: Iterable[feeds.Declaration]) -> None:
        with compiling:
            allowed = {d["name"]: d for d in (*weights, *self.optional)}
            self.optional = [allowed[name] for name in self._positions if name in allowed]

    def run(self, feed: Any, stop: ctypes.c_int64 | None = None, timings: Timings | None = None) -> list[np.ndarray]:
        """All the model's outputs."""
        if self.driver is not None:
            return self.run_with_extras(feed, (), None, stop, timings)
        try:
            arrays = list(map(feed.get, self._names))  # indexing would add to a defaultdict
            call = self._calls[(len(feed), *[(array.shape, array.strides, array.dtype) for array in arrays])]
        except (KeyError, AttributeError, TypeError, IndexError):
            pass
        else:
            try:
                return call.program.run(call, arrays, stop, timings)
            except WrongVariant:
                pass
        return self.run_with_extras(feed, (), None, stop, timings)

    def run_with_extras(
        self,
        feed: Any,
        seeds: Sequence[feeds.Declaration],
        gradients: Gradients | None,
        stop: ctypes.c_int64 | None = None,
        timings: Timings | None = None,
    ) -> list[np.ndarray]:
        """`run` for a feed that may hold initializers and, for `gradients`, the further inputs in `seeds`."""
        into: Any = None
        if self.driver is not None and isinstance(feed, Mapping):
            if isinstance(feed, BoundFeed):
                names = [declared["name"] for declared in self.signature["outputs"]]
                into = feed.targets
                into.update((number, feed.outputs[name]) for number, name in enumerate(names) if name in feed.outputs)
            feed = {name: tensor_for(self.driver, value) for name, value in feed.items()}
        try:
            names = sorted(feed, key=lambda name: self._positions.get(name, len(self._positions)))
            arrays = [feed[name] for name in names]
            call = self._calls[self._key(gradients, names, arrays)]
        except (KeyError, AttributeError, TypeError, IndexError, ValueError):
            pass
        else:
            with contextlib.suppress(WrongVariant):
                return call.program.run(call, arrays, stop, timings, into)
        feed = self._checked(feed, seeds)
        plain = self._variant({name: array.ndim for name, array in feed.items()}, seeds)._replace(gradients=gradients)
        return self._run_unfamiliar(plain, feed, stop, timings, into)

    def _key(self, gradients: Gradients | None, names: list[str], arrays: Sequence[Array]) -> tuple[Any, ...]:
        kind = (len(names),) if names == self._names else (gradients, *names)
        return (*kind, *[(array.shape, array.strides, array.dtype) for array in arrays])

    def _checked(self, feed: Any, seeds: Sequence[feeds.Declaration]) -> dict[str, Any]:
        items = feed.items() if self.driver is not None and isinstance(feed, dict) else ()
        if not (resident := {name: value for name, value in items if isinstance(value, DeviceArray)}):
            return feeds.checked(feed, self._required, [*self.optional, *seeds])
        # Untouched pages cost nothing, so empty arrays can stand in for those on the device.
        stand_ins = {name: np.empty(array.shape, array.dtype) for name, array in resident.items()}
        return feeds.checked(feed | stand_ins, self._required, [*self.optional, *seeds]) | resident

    def _run_unfamiliar(
        self, plain: Variant, feed: dict[str, Any], stop: ctypes.c_int64 | None, timings: Timings | None, into: Any
    ) -> list[np.ndarray]:
        arrays = list(feed.values())
        key = self._key(plain.gradients, list(feed), arrays)
        for variant, program in self._candidates(plain, feed):
            call = self._calls.get(key)
            if call is None or call.program is not program:
                call = Call(program, [array.shape for array in arrays])
            try:
                outputs = program.run(call, arrays, stop, timings, into)
            except WrongVariant:
                continue
            self._remember(key, variant, call)
            return outputs
        raise Fail("no variant of the model accepts this feed")

    def _variant(self, ranks: Mapping[str, int], seeds: Sequence[feeds.Declaration] = ()) -> Variant:
        def sizes(declared: feeds.Declaration) -> Sizes:
            return (None,) * ranks[declared["name"]] if declared["sizes"] is None else tuple(declared["sizes"])

        given = (d for d in (*self._required, *self.optional, *seeds) if d["name"] in ranks)
        return Variant(tuple((d["name"], d["dtype"], sizes(d)) for d in given), self.settings.exact)

    def _parse(self) -> "ModelProto":
        from onnxjit import compiler

        return compiler.load(self.source.model.read(), self.source.initializers, self.source.outputs)

    def _header(self) -> Artifact:
        from onnxjit import compiler

        self._parsed = self._parse()
        return compiler.header(self._parsed, self.source.folder, self.source.external)

    @contextlib.contextmanager
    def _compiler(self) -> Iterator["Compiler"]:
        from onnxjit import compiler

        model, self._parsed = self._parsed or self._parse(), None
        with self.source.external_on_disk() as (folder, renamed):
            yield compiler.Compiler(model, folder, renamed)

    def weights(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The values that the model stores for these initializers."""
        with compiling, self._compiler() as compiler:
            return compiler.weights(names)

    def save(self, path: str) -> None:
        with compiling, self._compiler() as compiler:
            try:
                compiler.save(Path(path))
            except OSError as error:
                raise Fail(f"cannot write {path!r}: {error.strerror}") from None

    def _compile(self, variant: Variant) -> Artifact:
        start = time.perf_counter()
        with self._compiler() as compiler:
            artifact = compiler.program(variant, self._back_end())
        if artifact.code:
            text = f"compiled for {(self.driver or self.target).name} in {time.perf_counter() - start:.2f} s"
            environment.log(self.settings.log_threshold, environment.INFO, text)
        return artifact

    def _artifact(self, variant: Variant) -> Artifact:
        return custom.fetch(self.source, self._program_key(variant), lambda: self._compile(variant))

    def _header_key(self) -> list[Any]:
        return ["header", self.source.model_key]

    def _program_key(self, variant: Variant) -> list[Any]:
        return [self.source.key(), self._hardware, variant]

    def variants(self) -> list[Variant]:
        """Those that have a program."""
        return [variant for variant, found in self._programs.copy().items() if not isinstance(found, list)]

    def compile_general(self) -> None:
        """Make now the programs that a feed would need if it broke an assumption."""
        for variant in self._programs.copy():
            with contextlib.suppress(Error):  # some models can be compiled only under assumptions
                self._program(variant._replace(optimistic=False))

    def is_cached(self) -> bool:
        """Whether another process would find all that this one has compiled."""
        keys = [self._header_key(), *map(self._program_key, self._programs.copy())]
        return all(cache.load(key) is not None for key in keys)
