"""Writes ONNX's own operator tests as case folders: make_cases.py FOLDER.

A test is kept if it is deterministic, stays in the default domain, and has inputs and outputs that
an .npz file can hold. It prints the folder that it made inside FOLDER, or found there.
"""

import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

NPZ_TYPES = {np.dtype(code) for code in "?bhilBHILefd"}
UNREPEATABLE = ("bernoulli", "image_decoder", "random", "training_dropout")


def arrays(
    ports: Sequence[onnx.ValueInfoProto], values: Sequence[object]
) -> dict[str, NDArray[Any]] | None:
    """The values under their ports' names, if an .npz file can hold them all."""
    named = {}
    for port, value in zip(ports, values, strict=False):
        if isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.to_array(value)
        if not isinstance(value, np.ndarray | np.generic) or value.dtype not in NPZ_TYPES:
            return None
        named[port.name] = np.asarray(value)
    return named if all(port.type.HasField("tensor_type") for port in ports) else None


def write(test: TestCase, root: Path) -> None:
    assert test.model is not None and test.data_sets is not None
    graph, (given, wanted) = test.model.graph, test.data_sets[0]
    inputs, expected = arrays(graph.input, given), arrays(graph.output, wanted)
    is_foreign = any(node.domain for node in graph.node)
    if (
        inputs is None
        or expected is None
        or is_foreign
        or any(w in test.name for w in UNREPEATABLE)
    ):
        return
    folder = root / test.name.removeprefix("test_")
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(test.model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    np.savez(folder / "expected.npz", allow_pickle=False, **expected)


def main(target: Path) -> None:
    warnings.simplefilter("ignore")
    np.random.seed(0)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch, "cases")
        for test in collect_testcases():
            write(test, draft)
        draft.rename(target)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    # The name of the folder says which tests are in it, so that one that exists can be kept.
    cases = Path(sys.argv[1], f"onnx-{onnx.__version__}")
    if not cases.exists():
        main(cases)
    print(cases)
