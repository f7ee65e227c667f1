"""A PyTorch module that Tenon wrote from an ONNX model."""

import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

WEIGHTS_FILE = Path(__file__).with_name("weights.safetensors")
INPUTS = [
    ("image", "float32", [None, 2, 8, 8]),
]
OUTPUTS = [
    ("scores", "float32", [None, 2]),
]


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blurred = nn.Conv2d(2, 2, 3, padding=1)
        self.mixed = nn.Conv2d(2, 2, 1, bias=False)

    def forward(self, image):
        x = self.blurred(image)
        x = F.relu(x)
        x = self.mixed(x)
        x = x + image
        x = x.mean([2, 3], keepdim=True)
        x = x.reshape([-1, 2])
        scores = F.softmax(x, dim=1)
        return scores


def load_model(weights: Path = WEIGHTS_FILE) -> Model:
    """The model with its weights, in evaluation mode."""
    with torch.device("meta"):
        model = Model()
    model.load_state_dict(load_file(weights), assign=True)
    return model.eval()


def load(weights: Path = WEIGHTS_FILE) -> Callable[..., list[np.ndarray]]:
    """The model as a function from NumPy arrays to NumPy arrays."""
    model = load_model(weights).requires_grad_(False)

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        with torch.inference_mode():
            results = model(*map(torch.from_numpy, arrays))
        return [results.numpy()]

    return run


def read_inputs(path: str) -> list[np.ndarray]:
    """The model's inputs from an .npz file, in order and checked."""
    arrays = []
    with np.load(path) as file:
        for name, dtype, shape in INPUTS:
            if name not in file:
                sys.exit(f"{path} has no input {name!r}, only {list(file)}")
            array = file[f"{name}.npy"]
            found = "bfloat16" if array.dtype == "V2" else array.dtype
            sizes = zip(shape, array.shape, strict=True)
            fits = array.ndim == len(shape) and all(size in (None, own) for size, own in sizes)
            if found != dtype or not fits:
                sys.exit(f"input {name!r} is {found}{list(array.shape)}, not {dtype}{shape}")
            arrays.append(array)
    return arrays


def write_outputs(path: str, arrays: list[np.ndarray]) -> None:
    """Writes an .npz file. Unlike `np.savez`, this takes any name."""
    with zipfile.ZipFile(path, "w") as archive:
        for (name, _, _), array in zip(OUTPUTS, arrays, strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, np.asarray(array, order="C"))


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: python model.py IN.npz OUT.npz")
    inputs = read_inputs(sys.argv[1])
    write_outputs(sys.argv[2], load()(*inputs))


if __name__ == "__main__":
    main()
