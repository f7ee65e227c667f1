"""The plugins that pip has installed in this environment."""

import warnings
from importlib.metadata import entry_points
from importlib.util import find_spec


def _folders() -> list[str]:
    """Each entry point names a package, whose folder holds a manifest. None is imported."""
    folders: list[str] = []
    for entry in sorted(entry_points(group="tenon.plugins"), key=lambda it: it.name):
        spec = find_spec(entry.module)
        if spec and spec.submodule_search_locations:
            folders += spec.submodule_search_locations
        else:
            warnings.warn(f"plugin `{entry.name}` has no package {entry.module}", stacklevel=1)
    return folders


FOLDERS = _folders()
