"""Trains the weights that the module in model.py takes as its last inputs: train.py SETTINGS.

It reads data.npz and writes trained.npz. The module is for one sample, and `vmap` batches it.
"""

import importlib
import json
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

Tensors = list[torch.Tensor]


class StraightThrough(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Gives rounding the gradient of the identity, where its own is zero."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function in (torch.round, torch.Tensor.round):
            return args[0] + (function(args[0]) - args[0]).detach()
        return function(*args, **(kwargs or {}))


def squared_error(got: torch.Tensor, golden: torch.Tensor) -> torch.Tensor:
    return (got - golden).square().mean() / golden.square().mean().clamp(min=1e-12)


def divergence(got: torch.Tensor, golden: torch.Tensor) -> torch.Tensor:
    """Between the classes' probabilities, softened by a temperature of 2."""
    student, teacher = (got / 2).log_softmax(-1), (golden / 2).log_softmax(-1)
    return (teacher.exp() * (teacher - student)).sum(-1).mean()


def exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def train(settings: dict[str, Any]) -> Tensors:
    module = importlib.import_module("model").load_model().requires_grad_(False)
    with np.load("data.npz") as data:
        inputs, golden, start = (
            [torch.from_numpy(data[name]) for name in data if name.startswith(kind)]
            for kind in ("input/", "golden/", "weight/")
        )
    # Each tensor moves in units of its own size, so that one rate suits them all.
    units = [weight.square().mean().sqrt().clamp(min=0.01) for weight in start]
    moves = [torch.zeros_like(weight, requires_grad=True) for weight in start]
    distance = {"squared-error": squared_error, "divergence": divergence}[settings["loss"]]

    def weights() -> Tensors:
        return [w + unit * move for w, unit, move in zip(start, units, moves, strict=True)]

    def loss(rows: torch.Tensor) -> torch.Tensor:
        current = weights()
        with StraightThrough():
            got = torch.vmap(lambda *x: module(*x, *current))(*(x[rows] for x in inputs))
        pairs = zip(got if isinstance(got, tuple) else [got], golden, strict=True)
        terms = [distance(y, whole[rows]) for y, whole in pairs if y.is_floating_point()]
        return torch.stack(terms).sum()

    count, batch, epochs = len(inputs[0]), settings["batch"], settings["epochs"]

    def judged() -> tuple[float, Tensors]:
        with torch.no_grad():
            total = sum(float(loss(rows)) * len(rows) for rows in torch.arange(count).split(batch))
            return total / count, weights()

    optimiser = torch.optim.Adam(moves)
    steps = epochs * math.ceil(count / batch)
    first, shown, step = judged(), time.monotonic(), 0
    for epoch in range(epochs):
        for rows in torch.randperm(count).split(batch):
            step += 1
            shape = min(20 * step / steps, 1) * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
            optimiser.param_groups[0]["lr"] = settings["learning_rate"] * shape
            optimiser.zero_grad()
            (value := loss(rows)).backward()
            optimiser.step()
            if time.monotonic() > shown + 2:
                shown = time.monotonic()
                print(f"  epoch {epoch + 1} of {epochs}: loss {value.item():.3g}", flush=True)
    last = judged()
    print(f"  the loss went from {first[0]:.3g} to {last[0]:.3g}", flush=True)
    if last[0] < first[0]:
        return last[1]
    print("  so the weights stay as they were; try a lower `learning_rate`", flush=True)
    return first[1]


def main() -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    settings = json.loads(sys.argv[1])
    torch.set_num_threads(settings["threads"])
    torch.manual_seed(0)
    np.savez("trained.npz", *(weight.numpy() for weight in train(settings)))


if __name__ == "__main__":
    main()
