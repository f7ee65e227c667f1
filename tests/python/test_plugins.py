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
