"""A session with the interface of ONNX Runtime's."""

import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import combinations, takewhile
from pathlib import Path
from typing import Any, Unpack

from . import _native, background
from .arrays import Array, lend, receive
from .binding import IOBinding
from .descriptions import ModelMetadata, NodeArg
from .errors import InvalidArgument, InvalidModel, PluginError, SlowPathWarning, Unsupported
from .options import Choices, Settings
from .profiling import Kernel, Profiler
from .providers import (
    CPU,
    Provider,
    backends_of,
    options_in_effect,
    options_of,
    provider_of,
    refuse_unsupported,
    with_options,
)
from .session_options import GraphOptimizationLevel, RunOptions, SessionOptions
from .values import OrtValue

_UNTIMED = nullcontext()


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

    Libraries read `_model_path`, `_model_bytes`, `_providers` and `_provider_options`, which ONNX
    Runtime's session has. They also override public methods, so opening calls none of those.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool | int = True,
        disabled_optimizers: Iterable[str] | None = None,
        read_config_from_model: bool | int = False,
        **choices: Unpack[Choices],
    ) -> None:
        """`disabled_optimizers` names rewrites of ONNX Runtime's, none of which Tenon makes."""
        if int(read_config_from_model):
            raise Unsupported("Tenon takes no options from a model: give them to the session")
        options = sess_options._copy() if sess_options else SessionOptions()
        settings = Settings.of(choices)
        self._start(path_or_bytes, options._under(settings) if sess_options else settings, options)
        self._enable_fallback = bool(int(enable_fallback))
        optimized = options._optimized_path()
        if options.enable_profiling:
            self._profiler: Profiler | None = Profiler(options.profile_file_prefix)
            self._profiling_start_time_ns = self._profiler.start_time_ns
            self._write_profile = weakref.finalize(self, self._profiler.write)
        with self._span("session_initialization"):
            given = with_options(providers or options._providers, provider_options)
            self._open_with(self._settings, given, optimized)

    def _start(
        self, model: str | bytes | os.PathLike[str], settings: Settings, options: SessionOptions
    ) -> None:
        """Notes what holds whichever providers are used."""
        self._model_bytes = model if isinstance(model, bytes) else None
        self._model_path = None if isinstance(model, bytes) else os.fspath(model)
        self._source = model if isinstance(model, bytes) else Path(model).absolute()
        self._settings, self._sess_options = settings, options
        self._enable_fallback, self._profiler, self._profiling_start_time_ns = True, None, 0

    def _open_with(
        self,
        settings: Settings,
        providers: Mapping[str, Mapping[str, Any]],
        optimized: Path | None = None,
    ) -> None:
        settings = replace(settings, options=[*options_of(providers), *settings.options])
        if providers and settings.backends is None:
            settings = replace(settings, processor_only=True)
            # A provider is a preference, where a backend is a demand: go on with those that load.
            for preferred in _selections(backends_of(list(providers), settings.plugin_dirs)):
                try:
                    chosen = replace(settings, backends=[*preferred, "cpu"])
                    return self._open(chosen, providers, optimized)
                except PluginError as error:
                    if not self._enable_fallback:
                        raise
                    warnings.warn(f"{error}; going on without it", stacklevel=3)
        self._open(settings, providers, optimized)

    def _open(
        self, settings: Settings, providers: Mapping[str, Mapping[str, Any]], optimized: Path | None
    ) -> None:
        stamp = _stamp(self._source)
        initializers = [lend(name, array, None) for name, array in settings.initializers]
        session = _native.Session(self._source, settings, initializers, optimized)
        backends, accelerated = session.backends(), session.accelerated()
        refuse_unsupported(providers, backends)
        self._session, self._state, self._stamp = session, (self._source, settings), stamp
        # A backend on the processor that comes after `cpu` counts as the processor's provider.
        ahead = list(takewhile(lambda name: name != "cpu", backends))
        others = [provider_of(name) for name in backends if name in accelerated or name in ahead]
        self._providers = [*others, CPU]
        self._provider_options = options_in_effect(self._providers, settings.options)
        ports = session.inputs() + session.overridable()
        self._declared = {name: dtype for name, dtype, _ in ports}
        names = session.output_names()
        self._positions = {name: position for position, name in enumerate(names)}
        self._all = list(range(len(names)))
        self._output_ports: list[_native._Port] | None = None
        self._has_warned = False

    def __getstate__(self) -> tuple[bytes | Path, Settings]:
        if _stamp(self._source) != self._stamp:
            raise InvalidModel(
                f"{self._source!s} has changed since the session opened, so a copy would differ"
            )
        return self._state

    def __setstate__(self, state: tuple[bytes | Path, Settings]) -> None:
        source, settings = state
        options = SessionOptions(intra_op_num_threads=settings.threads)
        if settings.opt_level in (0, 1):
            options.graph_optimization_level = GraphOptimizationLevel(settings.opt_level)
        self._start(source, settings, options)
        self._open(settings, {}, None)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Opens the model again on these providers. After a failure the session is as it was."""
        settings = replace(self._settings, backends=None, processor_only=False)
        self._open_with(settings, with_options(providers or [], provider_options))

    def enable_fallback(self) -> None:
        """Lets `set_providers` go on, with a warning, when a provider's backend does not load."""
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them. No thread may write to an input meanwhile."""
        return self._run(*self._arguments(output_names, input_feed), run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`.

        `error` is empty after a success. No thread may write to an input until the call.
        """
        inputs, wanted = self._arguments(output_names, input_feed)

        def work() -> None:
            try:
                outputs, failure = self._run(inputs, wanted, run_options), ""
            except Exception as error:  # noqa: BLE001 - the callback is told
                outputs, failure = [], str(error) or repr(error)
            callback(outputs, user_data, failure)

        background.start(work)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Its inputs may be on any device, and its outputs are in main memory."""
        inputs, wanted = self._arguments(output_names, input_dict_ort_values)
        return [OrtValue(array) for array in self._run(inputs, wanted, run_options)]

    def _arguments(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]
    ) -> "tuple[list[_native._Lent], list[int]]":
        try:
            wanted = [self._positions[it] for it in output_names] if output_names else self._all
        except KeyError as error:
            known = ", ".join(self._positions)
            raise InvalidArgument(f"there is no output {error}; the model gives {known}") from None
        return [lend(name, it, self._declared.get(name)) for name, it in input_feed.items()], wanted

    def _run(
        self, inputs: "list[_native._Lent]", wanted: list[int], options: RunOptions | None
    ) -> list[Array]:
        with self._span("model_run") as kernels:
            outputs = self._session.run(
                inputs, wanted, (options._flag if options else None, kernels)
            )
        if not self._has_warned:
            self._warn_of_slow_path(stacklevel=4)
        return [receive(*output) for output in outputs]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound inputs. No other thread may use the bound memory meanwhile."""
        with self._span("model_run") as kernels:
            iobinding._run(self._session, (run_options._flag if run_options else None, kernels))
        if not self._has_warned:
            self._warn_of_slow_path(stacklevel=3)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def _warn_of_slow_path(self, stacklevel: int) -> None:
        if message := self._session.slow_path():
            self._has_warned = True
            warnings.warn(message, SlowPathWarning, stacklevel=stacklevel)

    def _span(self, name: str) -> AbstractContextManager[list[Kernel] | None]:
        profiler = self._profiler
        return profiler.span(name) if profiler else _UNTIMED

    def end_profiling(self) -> str:
        """Writes the profile and gives its file's name, which is empty if none is being recorded.

        Without this call, the file is written when the session or the program ends.
        """
        profiler, self._profiler = self._profiler, None
        return (self._write_profile() or "") if profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg._of(*port) for port in self._session.inputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that a run may leave out, because the model has contents for them."""
        return [NodeArg._of(*port) for port in self._session.overridable()]

    def get_outputs(self) -> list[NodeArg]:
        """The first call infers what it can of the shapes that the model leaves undeclared."""
        if self._output_ports is None:
            self._output_ports = self._session.outputs()
        return [NodeArg._of(*port) for port in self._output_ports]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._session.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_backends(self) -> list[str]:
        """The backends in order of priority. `reference` follows them all."""
        return self._session.backends()

    def get_providers(self) -> list[str]:
        """The providers that are in use, in order of priority."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """For each provider in use, those of its options that have taken effect."""
        return {name: dict(options) for name, options in self._provider_options.items()}
