"""ONNX Runtime's options. One that changes what a program sees takes effect, or raises."""

import copy
import enum
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from . import _native
from .arrays import Array, as_array
from .errors import InvalidArgument, Unsupported
from .options import Settings
from .providers import Provider

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"

# A key outside these is the program's own note, as it is to ONNX Runtime.
_NAMESPACES = ("ep.", "memory.", "mlas.", "optimization.", "session.")

# These only tune ONNX Runtime's own kernels, rewrites, threads and memory.
_TUNING = [
    "memory.*",
    "mlas.*",
    "optimization.*",
    "session.*spin*",
    "session.*qdq*",
    "session.*prepack*",
    "session.*quantprecision",
    "session.*thread_affinities",
    "session.disable_aot_function_inlining",
    "session.dynamic_block_base",
    "session.enable_dq_matmulnbits_fusion",
    "session.external_data_loader.*",
    "session.graph_optimizations_loop_level",
    "session.set_denormal_as_zero",
    "session.use_*allocator*",
    "session.use_ort_model_bytes_*",
]

# These values ask for what Tenon does anyway.
_DEFAULTS = ("", "0", "ONNX")


def _refuse_unknown(entries: Mapping[str, str]) -> None:
    for key, value in entries.items():
        is_idle = value in _DEFAULTS or any(fnmatchcase(key, pattern) for pattern in _TUNING)
        if key.startswith(_NAMESPACES) and key != _DATA_FOLDER and not is_idle:
            raise Unsupported(f"Tenon cannot do what the configuration entry {key}={value} asks")


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgument(f"the options have no configuration entry `{key}`")
    return entries[key]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    """How a session opens. Later changes do not reach a session that is open."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)
    _providers: list[Provider] = field(default_factory=list, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes a dimension of the inputs, so that any other size is an error."""
        if size < 0:
            raise InvalidArgument(f"dimension `{name}` cannot be {size}")
        self._sizes[name] = size

    def add_initializer(self, name: str, value: Any) -> None:
        """Gives one of the model's initialisers other contents of the same type."""
        self._initializers[name] = as_array(value)

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """These providers are used if the session is given none."""
        full = name if name.endswith("ExecutionProvider") else f"{name}ExecutionProvider"
        self._providers.append((full, dict(options)))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def _copy(self) -> Self:
        other = copy.copy(self)
        other._entries, other._sizes = dict(self._entries), dict(self._sizes)
        other._initializers, other._providers = dict(self._initializers), list(self._providers)
        return other

    def _under(self, settings: Settings) -> Settings:
        """The settings, with these for what they leave open."""
        _refuse_unknown(self._entries)
        level = min(int(self.graph_optimization_level), 2)
        threads = self.intra_op_num_threads if self.use_per_session_threads else 0
        folder = self._entries.get(_DATA_FOLDER)
        return replace(
            settings,
            threads=settings.threads or max(threads, 0),
            opt_level=level if settings.opt_level is None else settings.opt_level,
            data_folder=os.path.abspath(folder) if folder else None,
            sizes=tuple(self._sizes.items()),
            initializers=tuple((name, it.copy()) for name, it in self._initializers.items()),
        )

    def _optimized_path(self) -> Path | None:
        path = Path(self.optimized_model_filepath) if self.optimized_model_filepath else None
        if path and path.suffix.lower() == ".ort":
            raise Unsupported(f"{path}: Tenon writes ONNX, and not ONNX Runtime's own format")
        return path


class RunOptions:
    """Setting `terminate`, from any thread, stops the runs that have these options."""

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._flag = _native.StopFlag()

    @property
    def terminate(self) -> bool:
        return self._flag.get()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._flag.set(bool(value))

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Those of ONNX Runtime tune its arenas and its providers, and change no result."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_flag": self.terminate}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _flag=_native.StopFlag())
        self.terminate = state["_flag"]
