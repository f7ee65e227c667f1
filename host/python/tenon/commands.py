"""The commands on a model. Each runs the package's own `tenon` program, which Ctrl-C ends."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack
from zipfile import ZipFile

import numpy as np

from .arrays import as_array
from .errors import TenonError
from .installed import FOLDERS
from .options import Choices, Settings

PROGRAM = Path(__file__).parent / "bin" / "tenon"

Model = str | bytes | os.PathLike[str]
Tensors = Mapping[str, Any]


@dataclass(frozen=True)
class Verdict:
    """It is true if the outputs are right. Otherwise `report` names the node or the rewrite."""

    right: bool
    report: str

    def __bool__(self) -> bool:
        return self.right


def environment() -> dict[str, str]:
    """The command finds this environment's plugins, and by default sets up with its Python."""
    folders = os.pathsep.join([os.environ.get("TENON_PLUGIN_PATH", ""), *FOLDERS])
    return {"TENON_PYTHON": sys.executable, **os.environ, "TENON_PLUGIN_PATH": folders}


def save(path: Path, tensors: Tensors) -> Path:
    """Unlike `np.savez`, this takes any name."""
    with ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, as_array(tensor), allow_pickle=False)
    return path


def _call(
    command: str, model: Model, files: Mapping[str, Tensors | None], flags: list[str]
) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(model, bytes):
            Path(folder, "model").write_bytes(model)
            model = Path(folder, "model")
        saved = [
            f"--{flag}={save(Path(folder, f'{flag}.npz'), tensors)}"
            for flag, tensors in files.items()
            if tensors is not None
        ]
        words = [str(PROGRAM), command, *saved, *flags, "--", os.fspath(model)]
        return subprocess.run(words, capture_output=True, text=True, check=False, env=environment())


def _printed(done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode != 0:
        raise TenonError(done.stderr.strip().removeprefix("error: "))
    sys.stderr.write(done.stderr)
    return done.stdout


def info(model: Model, *, plugin_dirs: Sequence[str | os.PathLike[str]] = ()) -> dict[str, Any]:
    """What a model holds, and what keeps Tenon from running it: `tenon info --json`."""
    flags = ["--json", *Settings.of({"plugin_dirs": plugin_dirs}).flags()]
    report: dict[str, Any] = json.loads(_printed(_call("info", model, {}, flags)))
    return report


def explain(
    model: Model,
    inputs: Tensors | None = None,
    *,
    html: str | os.PathLike[str] | None = None,
    **choices: Unpack[Choices],
) -> dict[str, Any]:
    """Where each node goes, and why: what `tenon explain --json` prints."""
    flags = ["--json", *Settings.of(choices).flags(), *([f"--html={html}"] if html else [])]
    report: dict[str, Any] = json.loads(
        _printed(_call("explain", model, {"inputs": inputs}, flags))
    )
    return report


def verify(
    model: Model,
    inputs: Tensors | None = None,
    expected: Tensors | None = None,
    *,
    tolerance: float | None = None,
    **choices: Unpack[Choices],
) -> Verdict:
    """Compares the outputs with the expected ones, or else with those of `reference`."""
    flags = Settings.of(choices).flags() + [f"--tolerance={tolerance}"] * (tolerance is not None)
    done = _call("verify", model, {"inputs": inputs, "expected": expected}, flags)
    if done.returncode == 1 and done.stdout:
        return Verdict(False, done.stdout)
    return Verdict(True, _printed(done))


def emit(
    model: Model,
    backend: str,
    out: str | os.PathLike[str],
    inputs: Tensors | None = None,
    *,
    build: bool = False,
    force: bool = False,
    options: Mapping[str, object] | None = None,
) -> Path:
    """Writes the model as a backend's stand-alone source project, and gives its folder."""
    flags = [f"--backend={backend}", f"--out={out}", *["--build"] * build, *["--force"] * force]
    flags += Settings.of({"options": options or {}}).flags()
    _printed(_call("emit", model, {"inputs": inputs}, flags))
    return Path(out)
