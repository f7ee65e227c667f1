"""Trains a small residual network on scikit-learn's digits: make_digits.py FOLDER.

Writes model.onnx, train.npz, and test.npz with the samples that training has not seen. The digits
are the UCI handwritten digits set, by E. Alpaydin and C. Kaynak.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

EPOCHS = 12
UNSEEN = 497


def layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = layer(width, width), layer(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + self.second(self.first(x).relu())).relu()


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    features = [layer(1, 32), nn.ReLU(), Residual(32), layer(32, 64, 2), nn.ReLU(), Residual(64)]
    model = nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(labels)).split(50)]
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, len(batches))
    for rows in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def main(folder: Path) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.from_numpy(digits.images[:, None] / 16).float()[order]
    labels = torch.from_numpy(digits.target)[order]
    model = train(images[UNSEEN:], labels[UNSEEN:])
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "train.npz", image=images[UNSEEN:], label=labels[UNSEEN:])
    np.savez(folder / "test.npz", image=images[:UNSEEN], label=labels[:UNSEEN])
    torch.onnx.export(
        model,
        (images[:2],),
        folder / "model.onnx",
        input_names=["image"],
        output_names=["scores"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )
    right = (model(images[:UNSEEN]).argmax(1) == labels[:UNSEEN]).float().mean()
    print(f"wrote {folder}: {right:.2%} right on unseen samples")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
