"""Tenon's settings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from .arrays import Array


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
    # `SessionOptions` sets these: the folder of the external data of a model given as bytes,
    # the sizes of dimensions, and other contents for initialisers.
    data_folder: str | None = None
    sizes: tuple[tuple[str, int], ...] = ()
    initializers: tuple[tuple[str, Array], ...] = ()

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
