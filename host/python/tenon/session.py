"""A session with the interface of ONNX Runtime's."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, takewhile
from pathlib import Path
from typing import Any, Unpack

from . import _native
from .arrays import ONNX_NAMES, Array, lend, receive
from .binding import IOBinding
from .errors import InvalidArgument, InvalidModel, PluginError, SlowPathWarning
from .options import Choices, RunOptions, SessionOptions, Settings
from .providers import CPU, Provider, backends_of, options_of, provider_of
from .values import OrtValue


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A free size is its name, or `None`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    custom_metadata_map: dict[str, str]
    graph_name: str = ""
    graph_description: str = ""


def _describe(name: str, dtype: str | None, shape: list[int | str | None] | None) -> NodeArg:
    return NodeArg(name, f"tensor({ONNX_NAMES[dtype] if dtype else 'undefined'})", shape or [])


def _selections(backends: list[str]) -> list[tuple[str, ...]]:
    """All of the backends, and then fewer and fewer of them, in their order."""
    return [some for count in range(len(backends), 0, -1) for some in combinations(backends, count)]


def _stamp(source: bytes | Path) -> tuple[int, int] | None:
    """What changes when a model's file does."""
    if isinstance(source, bytes) or not os.path.exists(source):
        return None
    return source.stat().st_size, source.stat().st_mtime_ns


class InferenceSession:
    """An ONNX model, a text graph or a bundle, ready to run from any number of threads.

    A pickled session holds its settings and its model: the bytes, or the file's path.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **choices: Unpack[Choices],
    ) -> None:
        source = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute()
        )
        settings = Settings.of(choices)
        settings = sess_options.under(settings) if sess_options else settings
        given = options_of(providers or [], provider_options)
        settings = replace(settings, options=[*given, *settings.options])
        if providers and settings.backends is None:
            settings = replace(settings, processor_only=True)
            # A provider is a preference, where a backend is a demand: go on with those that load.
            for preferred in _selections(backends_of(providers, settings.plugin_dirs)):
                try:
                    self.__setstate__((source, replace(settings, backends=[*preferred, "cpu"])))
                    return
                except PluginError as error:
                    warnings.warn(f"{error}; going on without it", stacklevel=2)
        self.__setstate__((source, settings))

    def __getstate__(self) -> tuple[bytes | Path, Settings]:
        source, _ = self._state
        if _stamp(source) != self._stamp:
            raise InvalidModel(
                f"{source!s} has changed since the session opened, so a copy would differ"
            )
        return self._state

    def __setstate__(self, state: tuple[bytes | Path, Settings]) -> None:
        self._state: tuple[bytes | Path, Settings] = state
        self._stamp: tuple[int, int] | None = _stamp(state[0])
        self._session = _native.Session(*state)
        self._declared = {name: dtype for name, dtype, _ in self._session.inputs()}
        names = [name for name, _, _ in self._session.outputs()]
        self._positions = {name: position for position, name in enumerate(names)}
        self._all = list(range(len(names)))
        self._has_warned = False

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them. No thread may write to an input meanwhile."""
        try:
            wanted = [self._positions[it] for it in output_names] if output_names else self._all
        except KeyError as error:
            known = ", ".join(self._positions)
            raise InvalidArgument(f"there is no output {error}; the model gives {known}") from None
        inputs = [lend(name, it, self._declared.get(name)) for name, it in input_feed.items()]
        outputs = self._session.run(inputs, wanted)
        if not self._has_warned:
            self._warn_of_slow_path()
        return [receive(*output) for output in outputs]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Its inputs may be on any device, and its outputs are in main memory."""
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound inputs. No other thread may use the bound memory meanwhile."""
        iobinding._run(self._session)
        if not self._has_warned:
            self._warn_of_slow_path()

    def _warn_of_slow_path(self) -> None:
        if message := self._session.slow_path():
            self._has_warned = True
            warnings.warn(message, SlowPathWarning, stacklevel=3)

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(*port) for port in self._session.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(*port) for port in self._session.outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._session.metadata())

    def get_backends(self) -> list[str]:
        """The backends in order of priority. `reference` follows them all."""
        return self._session.backends()

    def get_providers(self) -> list[str]:
        """The providers that are in use, in order of priority.

        A backend on the processor that comes after `cpu` counts as the processor's provider.
        """
        backends, accelerated = self._session.backends(), self._session.accelerated()
        ahead = list(takewhile(lambda name: name != "cpu", backends))
        others = [provider_of(name) for name in backends if name in accelerated or name in ahead]
        return [*others, CPU]
