"""Time what the Python backends are compared with, on two threads. Prints milliseconds.

frameworks.py eager MODEL_FOLDER        the original PyTorch resnet50 or minilm
frameworks.py unscheduled PROJECT       an emitted Relax project, with TVM's default schedule
frameworks.py direct PROJECT            any emitted project, called with no worker between
"""

import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SECONDS = 2


def eager(folder: Path) -> Callable[[], object]:
    import torch

    feed = {name: torch.from_numpy(x) for name, x in np.load(folder / "inputs.npz").items()}
    if folder.name == "minilm":
        from transformers import AutoModel

        text = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
        return torch.inference_mode()(lambda: text(**feed))
    import timm

    vision = timm.create_model(f"{folder.name}.a1_in1k", pretrained=True).eval()
    return torch.inference_mode()(lambda: vision(feed["image"]))


def emitted(project: Path) -> Any:
    sys.path.insert(0, str(project))
    return importlib.import_module("model")


def direct(project: Path) -> Callable[[], object]:
    model = emitted(project)
    run = model.load()
    inputs = [np.ones([size or 1 for size in shape], dtype) for _, dtype, shape in model.INPUTS]
    return lambda: run(*inputs)


def unscheduled(project: Path) -> Callable[[], object]:
    import tvm

    model = emitted(project)
    target = model.host_target()
    pipeline = tvm.relax.get_default_pipeline(target)
    model.library = lambda: tvm.compile(model.build_module(), target, relax_pipeline=pipeline)
    return direct(project)


def main() -> None:
    baselines = {function.__name__: function for function in (eager, unscheduled, direct)}
    if len(sys.argv) != 3 or sys.argv[1] not in baselines:
        sys.exit(__doc__)
    os.environ.update(OMP_NUM_THREADS="2", TVM_NUM_THREADS="2", TF_NUM_INTRAOP_THREADS="2")
    run = baselines[sys.argv[1]](Path(sys.argv[2]))
    run()
    samples: list[float] = []
    deadline = time.perf_counter() + SECONDS
    while (started := time.perf_counter()) < deadline or len(samples) < 3:
        run()
        samples.append((time.perf_counter() - started) * 1e3)
    print(f"median {statistics.median(samples):.3f}, least {min(samples):.3f}")


if __name__ == "__main__":
    main()
