"""Tenon, under the name `onnxruntime`.

If ONNX Runtime is installed too, its tools that are plain Python, such as `quantization` and
`transformers`, stay importable from here. Their sessions are Tenon's as well.
"""

import os
import sys
from importlib.machinery import PathFinder
from typing import Any

import tenon
from tenon import *  # noqa: F403

# Libraries compare this with ONNX Runtime's releases. It is the one whose interface Tenon follows.
__version__ = version = "1.32.0"


def get_version_string() -> str:  # type: ignore[no-redef]
    return __version__


def _installed_folders() -> list[str]:
    own = os.path.dirname(os.path.realpath(__file__))
    others = [folder for folder in sys.path if os.path.realpath(folder) != own]
    spec = PathFinder.find_spec("onnxruntime", others)
    return list(spec and spec.submodule_search_locations or [])


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Tenon stands in for `onnxruntime`, and has no `{name}`", name=name)


__path__ = _installed_folders()
for _name, _module in list(sys.modules.items()):
    if _name.startswith(tenon.capi.__name__):
        sys.modules[_name.replace("tenon", "onnxruntime", 1)] = _module
