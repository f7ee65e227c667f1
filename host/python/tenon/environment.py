"""ONNX Runtime's functions that belong to no session."""

import platform
from collections.abc import Sequence

from . import _native
from .errors import InvalidArgument
from .providers import get_available_providers
from .values import OrtValue


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return _native.VERSION


def get_build_info() -> str:
    return f"Tenon {_native.VERSION}"


def print_debug_info() -> None:
    print(get_build_info())
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print("providers:", ", ".join(get_available_providers()))


def has_collective_ops() -> bool:
    return False


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Overwrites each of `dst` with its counterpart, on whichever devices they are."""
    if len(src) != len(dst):
        raise InvalidArgument(f"{len(src)} tensors cannot be copied into {len(dst)}")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Each backend loads its own libraries."""


def enable_telemetry_events() -> None:
    """Tenon sends none."""


def disable_telemetry_events() -> None:
    """Tenon sends none."""


def set_default_logger_severity(level: int) -> None:
    """Tenon logs only warnings, whatever the level."""


def set_default_logger_verbosity(level: int) -> None:
    """Tenon logs only warnings, whatever the level."""
