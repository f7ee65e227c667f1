"""Runs published programs on ONNX Runtime and under `tenon.patch`, and fails if results differ.

Usage: published.py MODELS_FOLDER [NAME...], from `scripts/published-programs`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import programs

ROOT = programs.ROOT

# The largest difference, as a part of the largest number. ONNX Runtime's own speech differs by 1e-4
# between its levels of optimisation.
TOLERANCE, TOLERANCE_OF_SPEECH = 1e-4, 1e-3


def results(name, models, launcher):
    with tempfile.NamedTemporaryFile() as out:
        command = [sys.executable, *launcher, programs.__file__, name, models, out.name]
        subprocess.run(command, check=True)
        return json.load(out)


def check_program(name, models):
    wanted, theirs, used_onnx_runtime = results(name, models, [])
    got, ours, still_used_it = results(name, models, ["-m", "tenon.patch"])
    assert used_onnx_runtime and not still_used_it
    assert got == wanted and len(ours) == len(theirs) > 0, (got, wanted)
    gap = np.abs(np.subtract(ours, theirs)).max() / np.abs(theirs).max()
    assert gap < (TOLERANCE_OF_SPEECH if name == "piper" else TOLERANCE), (name, gap)
    print(f"{name}: the same results, and {len(ours)} numbers within {gap:.1e}", flush=True)


def check_ray_example():
    import tenon

    model, example = ROOT / "tests/models/tiny.txt", ROOT / "host/python/examples/score_with_ray.py"
    images = np.random.default_rng(0).random((50, 2, 8, 8), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "data.npz"), Path(folder, "out.npz")
        np.savez(data, image=images)
        subprocess.run([sys.executable, example, model, data, out], check=True)
        alone = tenon.InferenceSession(model, backends=["reference"]).run(None, {"image": images})
        np.testing.assert_allclose(np.load(out)["scores"], alone[0], rtol=1e-4)
    print("the example scores 50 rows with Ray Data")


def main(models, *names):
    Path(models).mkdir(parents=True, exist_ok=True)
    for name in names or [*programs.PROGRAMS, "ray"]:
        if name == "ray":
            check_ray_example()
        else:
            check_program(name, models)


if __name__ == "__main__":
    main(*sys.argv[1:])
