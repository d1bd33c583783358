"""InferenceSession."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxjit.api import environment, feeds, signature
from onnxjit.api.binding import IOBinding
from onnxjit.api.containers import Containers
from onnxjit.api.engine import Engine
from onnxjit.api.intermediates import Intermediates, Runner
from onnxjit.api.model_gradients import ModelGradients
from onnxjit.api.options import GraphOptimizationLevel, RunOptions, SessionOptions
from onnxjit.api.profile import Profile
from onnxjit.api.programs import Settings
from onnxjit.api.providers import Provider, ProviderOptions, Providers, choose, well_formed
from onnxjit.api.source import Source
from onnxjit.api.values import OrtValue
from onnxjit.errors import Fail, Unsupported


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _settings(options: SessionOptions, provider: Provider) -> Settings:
    return Settings(
        threads=options.intra_op_num_threads if options.use_per_session_threads else environment.defaults.threads,
        exact=options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL,
        flush_denormals=options._is_set("session.set_denormal_as_zero"),
        seed=environment.defaults.seed,
        log_threshold=options.log_severity_level,
        sizes_by_name=options._sizes_by_name,
        sizes_by_denotation=options._sizes_by_denotation,
        provider=provider,
    )


class InferenceSession:
    """A model, compiled for this machine. `run` may be called from many threads at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if os.name != "posix":
            raise Unsupported("onnxjit does not run on Windows; run it under WSL, or use onnxruntime")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be onnxjit's SessionOptions, got {type(sess_options)}")
        options = self._sess_options = (sess_options or SessionOptions()).__copy__()
        options._check_supported()
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._profiling_start_time_ns = self._profile.start_time_ns if self._profile else 0
        start = time.perf_counter_ns()
        if not options._is_set("session.disable_cpu_ep_fallback"):
            providers, provider_options = well_formed(providers, provider_options)
        provider = self._choose_provider(providers, provider_options)
        folder = options._entries.get("session.model_external_initializers_file_folder_path")
        self._open(Source(path_or_bytes, folder, options._initializers, options._files), provider)
        # Libraries built on onnxruntime read this attribute.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._output_numbers = {output.name: number for number, output in enumerate(self._arguments("outputs"))}
        if options.optimized_model_filepath:
            self._engine.save(options.optimized_model_filepath)
        if self._profile:
            self._profile.record("session_initialization", start)

    def _open(self, source: Source, provider: Provider) -> None:
        self._engine = Engine(source, _settings(self._sess_options, provider))
        self._containers = Containers(self._engine) if "declared" in self._engine.signature else None
        self._runner = self._containers or self._engine
        # Libraries built on onnxruntime, such as insightface, read these attributes.
        self._provider_options = provider.listing()
        self._providers = list(self._provider_options)
        self._gradients, self._intermediates = ModelGradients(self._engine), Intermediates(self._engine)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them. A name may also be that of any other tensor in the main graph."""
        runner, numbers = self._runner, None
        if output_names:
            runner, numbers = self._route(output_names)
        if run_options is None and self._profile is None:
            outputs = runner.run(input_feed)
        else:
            outputs = self._run_watched(runner, input_feed, run_options)
        return outputs if numbers is None else [outputs[number] for number in numbers]

    _run = run  # the other ways to run do not pass through a subclass's `run`

    def vjp(
        self, input_feed: Mapping[str, Any], output_gradients: Mapping[str, Any], wrt: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """The gradients of the inputs and initializers in `wrt`, from those of some outputs.

        `wrt` defaults to the float inputs. From now on, feeds may give the initializers in it new values.
        """
        if self._containers is None:
            return self._gradients.vjp(input_feed, output_gradients, wrt)
        if odd := [x for x in (*self.get_inputs(), *self.get_outputs()) if not x.type.startswith("tensor")]:
            raise Unsupported(
                f"gradients need inputs and outputs that are tensors, but {odd[0].name!r} is {odd[0].type}"
            )
        return self._containers.call(self._gradients.vjp, input_feed, output_gradients, wrt)[0]

    def get_weights(self, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """Copies of the named float initializers, or of all. From now on, feeds may give them new values."""
        return self._gradients.weights(names)

    def _route(self, output_names: Sequence[str]) -> tuple[Runner, list[int]]:
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names, got the string {output_names!r}")
        names = list(output_names)  # it may be an iterator
        try:
            return self._runner, [self._output_numbers[name] for name in names]
        except KeyError:
            pass
        return self._intermediates.route(names)

    def _run_watched(self, runner: Runner, feed: Mapping[str, Any], options: RunOptions | None) -> list[Any]:
        if not isinstance(options, RunOptions | None):
            raise TypeError(f"run_options must be onnxjit's RunOptions, got {type(options)}")
        if options and options.terminate:
            raise Fail("the run was not started, as RunOptions.terminate is set")
        stop, profile = options._stop if options else None, self._profile
        if profile is None:
            return runner.run(feed, stop)
        stages: list[dict[str, Any]] = []
        start = time.perf_counter_ns()
        outputs = runner.run(feed, stop, stages)
        profile.record("model_run", start, stages)
        return outputs

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, error message or "")`."""
        from onnxjit.api import background

        if self._containers:
            self._containers.check_names(input_feed)
        else:
            feeds.check_names(input_feed, self._engine.signature["inputs"], self._engine.optional)
        names = output_names if isinstance(output_names, str | None) else list(output_names)
        feed = dict(input_feed)
        background.submit(lambda: self._run(names, feed, run_options), callback, user_data)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self._run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def _arguments(self, kind: str) -> list[NodeArg]:
        return [NodeArg(*fields) for fields in signature.shown(self._engine.signature, kind)]

    def get_inputs(self) -> list[NodeArg]:
        return self._arguments("inputs")

    def get_outputs(self) -> list[NodeArg]:
        return self._arguments("outputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._arguments("overridable")

    def get_modelmeta(self) -> ModelMetadata:
        metadata = ModelMetadata(**self._engine.signature["metadata"])
        return metadata._replace(custom_metadata_map=dict(metadata.custom_metadata_map))

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def _choose_provider(self, providers: Providers | None, provider_options: ProviderOptions | None) -> Provider:
        may_fall_back = not self._sess_options._is_set("session.disable_cpu_ep_fallback")
        return choose(providers or self._sess_options._providers, provider_options, may_fall_back)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        provider, engine = self._choose_provider(providers, provider_options), self._engine
        if provider != engine.settings.provider:
            self._open(engine.source, provider)
            self._engine.allow_feeding(engine.optional)

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._engine.settings.provider.listing()

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider, so there is nothing to switch."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Write the profile and give its path, or "" if none is being taken."""
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns
