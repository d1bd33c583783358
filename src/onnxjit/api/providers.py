"""Choosing an execution provider."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnxjit.errors import Fail, InvalidArgument

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]


class Provider(NamedTuple):
    name: str = CPU
    options: tuple[tuple[str, str], ...] = ()

    def listing(self) -> dict[str, dict[str, str]]:
        """A session's providers with their options. As in onnxruntime, the CPU is always the last."""
        return {self.name: dict(self.options), CPU: {}}


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def _names(providers: Providers, options: ProviderOptions | None) -> list[str]:
    if not isinstance(providers, Sequence):
        raise InvalidArgument(f"providers must be a list, got {type(providers).__name__}")
    if options is not None and (not isinstance(options, Sequence) or len(options) != len(providers)):
        raise InvalidArgument(f"provider_options must be a list with one dict for each of {providers}, got {options}")
    names = []
    for provider in providers if options is None else zip(providers, options, strict=True):
        match provider:
            case str(name) | (str(name), Mapping()):
                names.append(name)
            case _:
                raise InvalidArgument(f"a provider is a name, or a name and a dict of options, got {provider!r}")
    return list(dict.fromkeys(names))


def choose(providers: Providers | None, options: ProviderOptions | None, may_fall_back: bool) -> Provider:
    """The first available provider. Those that are passed over get a warning each."""
    names = _names([providers] if isinstance(providers, str) else providers, options) if providers else []
    if not may_fall_back and CPU in names:
        raise InvalidArgument(f"the providers include {CPU}, but session.disable_cpu_ep_fallback is set")
    for name in names:
        if name in get_available_providers():
            return Provider(name)
        reason = f"onnxjit has no back end for it, only {get_available_providers()}"
        warnings.warn(f"the provider {name!r} is unavailable: {reason}", stacklevel=4)
    if not may_fall_back:
        raise Fail(f"none of the providers {names} is available, and session.disable_cpu_ep_fallback is set")
    return Provider()
