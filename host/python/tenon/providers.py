"""ONNX Runtime's providers in terms of backends."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import chain, repeat, takewhile
from typing import Any

from . import _native

Provider = str | tuple[str, Mapping[str, Any]]

CPU = "CPUExecutionProvider"


def provider_of(backend: str) -> str:
    return CPU if backend == "cpu" else f"{backend.capitalize()}ExecutionProvider"


def backends_of(providers: Sequence[Provider], plugin_dirs: list[str]) -> list[str]:
    """The backends of the providers that come before the processor's, which takes every node."""
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    if set(names) == {CPU}:
        return []
    known = {provider_of(name).lower(): name for name, _ in _native.backends(plugin_dirs, False)}
    for name in sorted(name for name in set(names) if name.lower() not in known):
        warnings.warn(f"Tenon has no backend for {name}, and goes on without it", stacklevel=3)
    backends = dict.fromkeys(known[name.lower()] for name in names if name.lower() in known)
    return list(takewhile(lambda name: name != "cpu", backends))


def options_of(
    providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]] | None
) -> list[str]:
    """The backends' options that stand for the providers' own. The rest of those are ignored."""
    options = []
    for provider, listed in zip(providers, chain(provider_options or [], repeat({})), strict=False):
        name, given = (provider, listed) if isinstance(provider, str) else provider
        if name.lower() != provider_of("tensorrt").lower():
            continue
        if "device_id" in given:
            options.append(f"tensorrt.device={given['device_id']}")
        if str(given.get("trt_fp16_enable")).lower() in ("true", "1"):
            options.append("tensorrt.precision=f16")
    return options


def get_available_providers() -> list[str]:
    """A provider for each backend that can run here.

    Only the accelerators that are used by default come before the processor's, so a session that
    is given the whole list uses no backend that would have to be named.
    """
    backends = [(name, leads) for name, leads in _native.backends([], True) if name != "cpu"]
    ahead = [provider_of(name) for name, leads in backends if leads]
    return [*ahead, CPU, *(provider_of(name) for name, leads in backends if not leads)]
