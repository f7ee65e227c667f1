"""Runs a model in each way that an installed package offers: run_installed.py CASE_FOLDER."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import tenon
import tenon.provider

case = Path(sys.argv[1])
model, inputs, expected = (case / name for name in ("model.onnx", "inputs.npz", "expected.npz"))

onnxruntime.register_execution_provider_library("tenon", tenon.provider.get_library_path())
devices = [it for it in onnxruntime.get_ep_devices() if it.ep_name == tenon.provider.get_ep_name()]
options = onnxruntime.SessionOptions()
options.add_provider_for_devices(devices, {"strict": "1"})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
sessions = {
    "package": tenon.InferenceSession(model, strict=True),
    "provider": onnxruntime.InferenceSession(model, options, enable_fallback=False),
}
(wanted,) = np.load(expected).values()
for name, session in sessions.items():
    (found,) = session.run(None, dict(np.load(inputs)))
    error = np.abs(found - wanted).max() / np.abs(wanted).max()
    print(f"  the {name} differs by {error:.1e}")
    assert error < 1e-4

command = [Path(sys.executable).with_name("tenon"), "run", model, "--strict"]
subprocess.run([*command, "--inputs", inputs], check=True)
