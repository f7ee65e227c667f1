"""Runs a pipeline file, on its own model or on a PyTorch module."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .commands import PROGRAM, environment
from .errors import PipelineError


def pipeline(
    file: str | os.PathLike[str],
    model: Any = None,
    *,
    workspace: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Runs the stages, printing their progress, and gives the contents of `report.json`.

    `model` takes the place of the file's own. It is a path, or a `torch.nn.Module`, whose outputs
    are then what every stage is checked against, and whose time is the report's `module_ms`.
    """
    file = Path(file).absolute()
    folder = Path(workspace or file.with_suffix(".workspace")).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        flags: list[str] = []
        extra: dict[str, float] = {}
        if isinstance(model, str | os.PathLike):
            flags = [f"--model={model}"]
        elif model is not None:
            from .modules import stand_in

            flags, extra["module_ms"] = stand_in(model, file, Path(scratch))
        report_file = folder / "report.json"
        before = _written(report_file)
        words = [str(PROGRAM), "pipeline", str(file), f"--workspace={folder}", *flags]
        words += ["--force"] * force
        status = subprocess.run(words, check=False, env=environment()).returncode
    if _written(report_file) == before:
        raise PipelineError(f"{file} was not run (exit status {status}); the cause is above")
    report: dict[str, Any] = json.loads(report_file.read_bytes()) | extra
    if failure := report["failure"]:
        raise PipelineError(f"stage `{failure['stage']}` failed: {failure['cause']}", report)
    return report


def _written(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
