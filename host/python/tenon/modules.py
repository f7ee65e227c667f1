"""Stands a PyTorch module in for a pipeline's model: as ONNX, and as its data's golden outputs."""

import inspect
import statistics
import timeit
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .commands import save
from .errors import InvalidArgument


def _files(root: Path, written: str) -> list[Path]:
    path = root / written.removeprefix("$ROOT").lstrip("/" if written.startswith("$") else "")
    found = sorted(path.glob("[!.]*.[nN][pP][zZ]")) if path.is_dir() else [path]
    if not found:
        raise InvalidArgument(f"{path}: the data set has no sample")
    return found


def _inputs(module: Any, arrays: dict[str, Any], labels: str | None) -> dict[str, torch.Tensor]:
    """The arrays that `forward` takes: by their names if it knows them all, or else in order."""
    names = [name for name in arrays if name != labels]
    parameters = list(inspect.signature(module.forward).parameters)
    if set(names) <= set(parameters):
        names.sort(key=parameters.index)
    return {name: torch.from_numpy(arrays[name]) for name in names}


def _outputs(module: Any, inputs: list[torch.Tensor], batch: int) -> dict[str, torch.Tensor]:
    with torch.no_grad():
        runs = [module(*rows) for rows in zip(*(x.split(batch) for x in inputs), strict=True)]
    columns = zip(*([run] if torch.is_tensor(run) else run for run in runs), strict=True)
    return {f"output_{index}": torch.cat(column) for index, column in enumerate(columns)}


def stand_in(module: Any, file: Path, folder: Path) -> tuple[list[str], float]:
    """Writes the files, and gives the flags that name them and the module's time in ms."""
    dataset = tomllib.loads(file.read_text("utf-8-sig")).get("dataset", {})
    if "path" not in dataset:
        raise InvalidArgument(f"{file}: `dataset.path` is missing")
    batch, flags = dataset.get("batch", 1), [f"--model={folder / 'model.onnx'}"]
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        for key, flag in (("validation", "validation"), ("path", "dataset")):
            if key not in dataset:
                continue
            (folder / key).mkdir()
            flags.append(f"--{flag}={folder / key}")
            for index, path in enumerate(_files(file.parent, dataset[key])):
                arrays = dict(np.load(path))
                inputs = _inputs(module, arrays, dataset.get("labels"))
                outputs = _outputs(module, list(inputs.values()), batch)
                save(folder / key / f"{index:06}.npz", arrays | outputs)
        example = tuple(x[:batch] for x in inputs.values())
        names = {"input_names": list(inputs), "output_names": list(outputs)}
        torch.onnx.export(module, example, folder / "model.onnx", verbose=False, **names)
        with torch.no_grad():
            times = timeit.repeat(lambda: module(*example), number=1, repeat=15)
        return flags, statistics.median(times) * 1e3
    finally:
        for part, mode in modes.items():
            part.training = mode
