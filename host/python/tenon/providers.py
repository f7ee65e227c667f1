"""ONNX Runtime's providers in terms of backends."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import chain, repeat, takewhile
from typing import Any

from . import _native
from .errors import Unsupported

Provider = str | tuple[str, Mapping[str, Any]]

CPU = "CPUExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"

# These would have TensorRT's provider wait for the caller's stream, or write a model.
_UNSUPPORTED = ("user_compute_stream", "trt_dump_ep_context_model")


def provider_of(backend: str) -> str:
    return CPU if backend == "cpu" else f"{backend.capitalize()}ExecutionProvider"


def with_options(
    providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]] | None
) -> dict[str, Mapping[str, Any]]:
    """Each provider's options, by its name. Of two with one name, the first counts."""
    named: dict[str, Mapping[str, Any]] = {}
    for provider, listed in zip(providers, chain(provider_options or [], repeat({})), strict=False):
        name, given = (provider, listed) if isinstance(provider, str) else provider
        named.setdefault(name, given or {})
    return named


def backends_of(names: Sequence[str], plugin_dirs: list[str]) -> list[str]:
    """The backends of the providers that come before the processor's, which takes every node."""
    if set(names) == {CPU}:
        return []
    known = {provider_of(name).lower(): name for name, _ in _native.backends(plugin_dirs, False)}
    for name in sorted(name for name in set(names) if name.lower() not in known):
        warnings.warn(f"Tenon has no backend for {name}, and goes on without it", stacklevel=4)
    backends = dict.fromkeys(known[name.lower()] for name in names if name.lower() in known)
    return list(takewhile(lambda name: name != "cpu", backends))


def _given_to_tensorrt(providers: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Any]:
    return next((it for name, it in providers.items() if name.lower() == TENSORRT.lower()), {})


def _is_set(value: object) -> bool:
    return str(value).lower() not in ("none", "", "0", "false")


def options_of(providers: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The backends' options that stand for the providers' own."""
    given, options = _given_to_tensorrt(providers), []
    if "device_id" in given:
        options.append(f"tensorrt.device={given['device_id']}")
    if _is_set(given.get("trt_fp16_enable")):
        options.append("tensorrt.precision=f16")
    return options


def options_in_effect(providers: list[str], options: list[str]) -> dict[str, dict[str, str]]:
    """The providers' options that the backends' own stand for."""
    found: dict[str, dict[str, str]] = {name: {} for name in providers}
    if TENSORRT in found:
        own = {key: value for key, _, value in (option.partition("=") for option in options)}
        found[TENSORRT] = {
            "device_id": own.get("tensorrt.device", "0"),
            "trt_fp16_enable": str(int(own.get("tensorrt.precision") == "f16")),
        }
    return found


def refuse_unsupported(providers: Mapping[str, Mapping[str, Any]], backends: list[str]) -> None:
    """The other options of a provider that is in use only tune it."""
    for key, value in _given_to_tensorrt(providers).items():
        if key in _UNSUPPORTED and _is_set(value) and "tensorrt" in backends:
            raise Unsupported(f"Tenon does not have the option `{key}` of {TENSORRT}")


def get_all_providers() -> list[str]:
    """A provider for each backend that is installed, whether or not it can run here."""
    return [*(provider_of(name) for name, _ in _native.backends([], False) if name != "cpu"), CPU]


def get_available_providers() -> list[str]:
    """A provider for each backend that can run here.

    Only the accelerators that are used by default come before the processor's, so a session that
    is given the whole list uses no backend that would have to be named.
    """
    backends = [(name, leads) for name, leads in _native.backends([], True) if name != "cpu"]
    ahead = [provider_of(name) for name, leads in backends if leads]
    return [*ahead, CPU, *(provider_of(name) for name, leads in backends if not leads)]
