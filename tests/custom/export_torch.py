"""Exports the PyTorch project in `project/` to `exported.onnx`."""

import importlib
import sys

import numpy as np
import torch

sys.path.append("project")
model = importlib.import_module("model").load_model()
x = torch.from_numpy(np.load("inputs.npz")["x"])
torch.onnx.export(model, (x,), "exported.onnx", input_names=["x"], output_names=["y", "deviation"])
