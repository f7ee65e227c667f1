"""A plugin's wheel is found once pip has installed it, and its backend is a provider."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import tenon

TUTORIAL = Path(__file__).parents[2] / "examples/blas"

USE = """
import numpy as np, tenon
assert "BlasExecutionProvider" in tenon.get_available_providers()
model = b"tenon 1 graph(x: f32[2, 2]) opset 17 { p = MatMul(x, x); y = Neg(p); return y }"
providers = ["BlasExecutionProvider", "CPUExecutionProvider"]
session = tenon.InferenceSession(model, providers=providers, strict=True)
(y,) = session.run(None, {"x": np.array([[1, 2], [3, 4]], np.float32)})
assert y.tolist() == [[-7, -10], [-15, -22]]
assert session.get_providers() == providers
assert session.get_backends() == ["blas", "cpu"]
"""

USE_IN_ONNX_RUNTIME = """
import numpy as np, onnx, onnxruntime as ort, tenon.provider
ort.register_execution_provider_library("tenon", tenon.provider.get_library_path())
devices = [it for it in ort.get_ep_devices() if it.ep_name == tenon.provider.get_ep_name()]
assert [it.ep_name for it in devices] == tenon.provider.get_ep_names()
options = ort.SessionOptions()
options.add_provider_for_devices(devices, {"backends": "blas", "strict": "1"})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
    g(float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }''')
session = ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
(y,) = session.run(None, {"x": np.array([[1, 2], [3, 4]], np.float32)})
assert y.tolist() == [[7, 10], [15, 22]]
"""


def test_a_wheel_installs_a_backend(tmp_path):
    site = tmp_path / "site"
    path = os.pathsep.join([str(Path(tenon.__file__).parents[1]), str(site)])

    def run(*words):
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.check_output(words, cwd=tmp_path, env=environment, text=True)

    command = (sys.executable, "-m", "tenon", "plugin")
    kernels = shutil.copytree(TUTORIAL, tmp_path / "project") / "kernels"
    run("c++", "-shared", "-fPIC", kernels / "bias.cpp", "-o", kernels / "libblas_kernels.so")
    run(*command, "build", "project")
    run(*command, "pack", "project", "--wheel")
    shutil.rmtree(tmp_path / "project")
    assert "blas" not in run(*command, "list")

    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-index", f"--target={site}", wheel)
    assert "blas" in run(*command, "list")
    run(sys.executable, "-c", USE)
    run(sys.executable, "-c", USE_IN_ONNX_RUNTIME)
