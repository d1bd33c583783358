"""Choosing an execution provider."""

import functools
import importlib
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxjit.errors import Fail, InvalidArgument, Unsupported
from onnxjit.runtime.gpu.driver import Driver, Unavailable

if TYPE_CHECKING:
    from onnxjit.backends.gpu.interface import Generator

CPU = "CPUExecutionProvider"
# Each names its package in `onnxjit.backends`, which is imported on first use, and the device type of its tensors.
DEVICE_TYPES = {"CUDAExecutionProvider": "cuda", "OpenCLExecutionProvider": "opencl"}
Choice = str | tuple[str, Mapping[Any, Any]]
Providers = Sequence[Choice]
ProviderOptions = Sequence[Mapping[Any, Any]]
Options = tuple[tuple[str, str], ...]

_FLAGS = {"0": "0", "1": "1", "false": "0", "true": "1"}


def _back_end(name: str) -> Any:
    return importlib.import_module(f"onnxjit.backends.{DEVICE_TYPES[name]}")


@functools.cache
def _driver(name: str, options: Options) -> Driver:
    if name not in DEVICE_TYPES:
        raise Unavailable(f"onnxjit has no back end for it, only for {get_all_providers()}")
    try:
        return _back_end(name).open_driver(dict(options))
    except ImportError as error:
        raise Unavailable(f"{error}; install onnxjit[{DEVICE_TYPES[name]}]") from None


class Provider(NamedTuple):
    name: str = CPU
    options: Options = ()

    def listing(self) -> dict[str, dict[str, str]]:
        """A session's providers with their options. As in onnxruntime, the CPU is always the last."""
        return {self.name: dict(self.options), CPU: {}}

    def driver(self) -> Driver | None:
        """None for the CPU."""
        return None if self.name == CPU else _driver(*self)

    def generator(self) -> "Generator":
        return _back_end(self.name).generator(self.driver())


def driver_for(device_type: str, device_id: int) -> Driver:
    """The device that holds a tensor."""
    name = next((name for name, kind in DEVICE_TYPES.items() if kind == device_type.lower()), None)
    if name is None:
        raise Unsupported(f"a tensor's device must be one of {['cpu', *DEVICE_TYPES.values()]}, got {device_type!r}")
    try:
        return _driver(name, _checked({"device_id": device_id}))
    except Unavailable as reason:
        raise Unsupported(f"the device {device_type}:{device_id} is unavailable: {reason}") from None


def _drivers() -> dict[str, Driver]:
    found = {}
    for name in DEVICE_TYPES:
        try:
            found[name] = _driver(name, ())
        except Unavailable:
            continue
    return found


def get_available_providers() -> list[str]:
    """Best first. A device that is no GPU comes after the CPU provider."""
    drivers = _drivers()
    return sorted([CPU, *drivers], key=lambda name: name == CPU or not drivers[name].is_gpu)


def get_all_providers() -> list[str]:
    return [*DEVICE_TYPES, CPU]


def get_device() -> str:
    return "CPU" if get_available_providers()[0] == CPU else "GPU"


def _checked(given: Mapping[Any, Any]) -> Options:
    options = {str(name): str(value) for name, value in given.items()}
    if not options.get("device_id", "0").isdecimal():
        raise InvalidArgument(f"the provider option device_id must be a whole number, got {options['device_id']!r}")
    if (flag := options.get("use_tf32")) is not None:
        if flag.lower() not in _FLAGS:
            raise InvalidArgument(f"the provider option use_tf32 must be 0 or 1, got {flag!r}")
        options["use_tf32"] = _FLAGS[flag.lower()]
    return tuple(sorted(options.items()))


def _requested(providers: Providers, options: ProviderOptions | None) -> dict[str, Mapping[Any, Any]]:
    providers = [providers] if isinstance(providers, str) else providers
    if not isinstance(providers, Sequence):
        raise InvalidArgument(f"providers must be a list, got {type(providers).__name__}")
    if options is not None and (not isinstance(options, Sequence) or len(options) != len(providers)):
        raise InvalidArgument(f"provider_options must be a list with one dict for each of {providers}, got {options}")
    requested: dict[str, Mapping[Any, Any]] = {}
    for provider in providers if options is None else zip(providers, options, strict=True):
        match provider:
            case str(name):
                requested.setdefault(name, {})
            case (str(name), Mapping() as given):
                requested.setdefault(name, given)
            case _:
                raise InvalidArgument(f"a provider is a name, or a name and a dict of options, got {provider!r}")
    return requested


def well_formed(
    providers: Providers | None, options: ProviderOptions | None
) -> tuple[Providers | None, ProviderOptions | None]:
    """The same, or else the CPU: onnxruntime's constructor falls back too, so programs that work have such slips."""
    try:
        if providers:
            _requested(providers, options)
    except InvalidArgument as error:
        warnings.warn(f"{error}; falling back to {CPU}", stacklevel=3)
        return [CPU], None
    return providers, options


def default() -> Provider:
    """For whoever names no provider. Tests replace it, to run whole suites on a device."""
    return Provider()


def choose(providers: Providers | None, options: ProviderOptions | None, may_fall_back: bool) -> Provider:
    """The first available provider. Those that are passed over get a warning each."""
    requested = _requested(providers, options) if providers else {}
    if not may_fall_back and CPU in requested:
        raise InvalidArgument(f"the providers include {CPU}, but session.disable_cpu_ep_fallback is set")
    for name, given in requested.items():
        provider = Provider(name, _checked(given) if name in DEVICE_TYPES else ())
        try:
            provider.driver()
        except Unavailable as reason:
            warnings.warn(f"the provider {name!r} is unavailable: {reason}", stacklevel=4)
        else:
            return provider
    if not may_fall_back:
        raise Fail(f"none of the providers {list(requested)} is available, and session.disable_cpu_ep_fallback is set")
    return Provider() if requested else default()
