"""`python -m tenon.patch`, on a program that knows only ONNX Runtime."""

import subprocess
import sys

import onnxruntime  # noqa: F401 - the patch must refuse to come after it
import pytest
import tenon.patch

PROGRAM = """
import multiprocessing, sys
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def relu(x):
    session = ort.InferenceSession(b"tenon 1 graph(x: f32[2]) opset 17 { y = Relu(x); return y }")
    try:
        return session.run(None, {"x": x})[0].tolist()
    except InvalidArgument:
        return "refused"

if __name__ == "__main__":
    from onnxruntime.datasets import get_example

    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(sys.argv[1:], relu([1]), pool.apply(relu, [[-1, 2]]), ort.__version__)
    print("cpu" in ort.InferenceSession(get_example("sigmoid.onnx")).get_backends())
    sys.exit(3)
"""


def patched(*arguments, **keywords):
    command = [sys.executable, "-m", "tenon.patch", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **keywords)


def test_a_program_and_its_children_get_tenon(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = patched("program.py", "-m", "a b", cwd=tmp_path)
    assert done.stdout == "['-m', 'a b'] refused [0.0, 2.0] 1.32.0\nTrue\n", done.stderr
    assert done.returncode == 3


def test_what_is_absent_and_wrong_usage_are_explained():
    done = patched("-c", "import onnxruntime; onnxruntime.SparseTensor")
    assert "Tenon stands in for `onnxruntime`, and has no `SparseTensor`" in done.stderr
    done = patched("-I", "program.py")
    assert done.returncode == 2 and "usage" in done.stderr
    with pytest.raises(tenon.TenonError, match="imported already"):
        tenon.patch.install()
