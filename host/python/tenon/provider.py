"""Tenon as an execution provider, with the functions that ONNX Runtime asks of its package."""

import ctypes
import os
from pathlib import Path

from .installed import FOLDERS

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]


def get_library_path() -> str:
    """The library to give to `onnxruntime.register_execution_provider_library`.

    In this process, it then also finds the plugins that pip has installed.
    """
    path = str(Path(__file__).parent / "bin" / "libtenon_provider.so")
    if FOLDERS:
        folders = os.pathsep.join(map(os.path.abspath, FOLDERS))
        ctypes.CDLL(path).tenon_set_environment_folders(os.fsencode(folders))
    return path


def get_ep_name() -> str:
    """The `ep_name` of Tenon's entry in `onnxruntime.get_ep_devices()`."""
    return "TenonExecutionProvider"


def get_ep_names() -> list[str]:
    """Every provider that the library holds."""
    return [get_ep_name()]
