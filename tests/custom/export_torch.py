"""Exports the PyTorch project in `project/` to `exported.onnx`.

Usage: export_torch.py PACKAGES, where that folder has `onnxscript`.
"""

import importlib
import sys

import numpy as np
import torch

sys.path += ["project", sys.argv[1]]
model = importlib.import_module("model").load_model()
x = torch.from_numpy(np.load("inputs.npz")["x"])
torch.onnx.export(model, (x,), "exported.onnx", input_names=["x"], output_names=["y", "deviation"])
