"""Tenon's settings, and ONNX Runtime's options in terms of them."""

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict


class Choices(TypedDict, total=False):
    """The keywords that say how a model runs. Each is the command line's option of that name."""

    backends: Sequence[str] | None
    place: Sequence[str]
    options: Mapping[str, object]
    strict: bool
    precision: str | None
    tune: bool | float
    threads: int
    opt_level: int | None
    plugin_dirs: Sequence[str | os.PathLike[str]]
    map_weights: bool
    trust_bundle: bool


@dataclass(frozen=True)
class Settings:
    """`Choices` with their defaults, in the form that the native session reads."""

    backends: list[str] | None = None
    place: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    strict: bool = False
    precision: str | None = None
    tune: float | None = None
    threads: int = 0
    opt_level: int | None = None
    plugin_dirs: list[str] = field(default_factory=list)
    map_weights: bool = False
    trust_bundle: bool = False
    # Providers set this: of the default backends, only those on the processor are used.
    processor_only: bool = False

    @staticmethod
    def of(choices: Choices) -> "Settings":
        given: dict[str, Any] = dict(choices)
        for key in ("backends", "place", "plugin_dirs"):
            if (value := given.get(key)) is not None:
                given[key] = [value] if isinstance(value, str | os.PathLike) else list(value)
        given["plugin_dirs"] = [os.path.abspath(path) for path in given.get("plugin_dirs", [])]
        given["options"] = [
            f"{key}={str(value).lower() if isinstance(value, bool) else value}"
            for key, value in given.get("options", {}).items()
        ]
        given["tune"] = 30.0 if given.get("tune") is True else given.get("tune") or None
        return Settings(**given)

    def flags(self) -> list[str]:
        """The same on the command line."""
        single = {
            "backends": None if self.backends is None else ",".join(self.backends),
            "precision": self.precision,
            "tune": self.tune,
            "threads": self.threads or None,
            "opt-level": self.opt_level,
        }
        repeated = {"place": self.place, "option": self.options, "plugin-dir": self.plugin_dirs}
        return [
            *(f"--{flag}={value}" for flag, value in single.items() if value is not None),
            *(f"--{flag}={value}" for flag, values in repeated.items() for value in values),
            *["--strict"] * self.strict,
            *["--map-weights"] * self.map_weights,
            *["--trust-bundle"] * self.trust_bundle,
        ]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """The threads and the optimisation level count. Any other option may be set, to no effect."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = 2

    def add_session_config_entry(self, key: str, value: str) -> None:
        """These tune ONNX Runtime's own kernels and pools, and have no counterpart."""

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Tenon specialises a model to each run's sizes anyway."""

    def under(self, settings: Settings) -> Settings:
        """The settings, with these for what they leave open."""
        level = min(int(self.graph_optimization_level), 2)
        return replace(
            settings,
            threads=settings.threads or self.intra_op_num_threads,
            opt_level=level if settings.opt_level is None else settings.opt_level,
        )


class RunOptions:
    """Any option may be set, to no effect."""


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """Tenon sends none."""


def set_default_logger_severity(level: int) -> None:
    """Tenon logs only warnings, whatever the level."""
