"""Runs published programs on ONNX Runtime and on Tenon, and fails if their results differ.

Usage: published.py, from `scripts/published-programs`. With a runtime's name, it prints the results
with that module standing for `onnxruntime`.
"""

import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def file_types():
    """Google's Magika, on this repository's own files."""
    from magika import Magika

    paths = [
        path for name in ("host/src/cli", "scripts", "docs") for path in (ROOT / name).iterdir()
    ]
    results = Magika().identify_paths(sorted(path for path in paths if path.is_file()))
    return [(result.output.label, result.score) for result in results]


def read_text():
    """RapidOCR, which detects, turns and reads lines with three of PaddleOCR's models."""
    import cv2
    from rapidocr_onnxruntime import RapidOCR

    page = np.full((260, 900, 3), 255, np.uint8)
    for row, line in enumerate(["A mortise takes a tenon", "Invoice 2041: 17.50", "Hello, world"]):
        cv2.putText(page, line, (20, 70 + 75 * row), cv2.FONT_HERSHEY_DUPLEX, 1.6, (0, 0, 0), 2)
    return [(f"{box} {text}", float(score)) for box, text, score in RapidOCR()(page)[0]]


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


def main():
    if len(sys.argv) > 1:
        sys.modules["onnxruntime"] = importlib.import_module(sys.argv[1])
        print(json.dumps({"Magika": file_types(), "RapidOCR": read_text()}))
        return
    theirs, ours = (
        json.loads(subprocess.check_output([sys.executable, __file__, runtime]))
        for runtime in ("onnxruntime", "tenon")
    )
    for program, expected in theirs.items():
        pairs = list(zip(ours[program], expected, strict=True))
        gap = max(abs(got[1] - wanted[1]) for got, wanted in pairs)
        assert all(got[0] == wanted[0] for got, wanted in pairs) and gap < 1e-4, pairs
        print(f"{program}: {len(pairs)} equal results, with scores within {gap:.1e}")
    check_ray_example()


if __name__ == "__main__":
    main()
