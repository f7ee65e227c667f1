"""Time one peer on one zoo model: peers.py PEER MODEL_FOLDER THREADS SECONDS.

Prints one JSON object. Each peer has a process to itself, so that no idle pool spins beside it.
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Feed = dict[str, Array]
Run = Callable[[], Array]

WARM_UP_RUNS = 5
FEWEST_SAMPLES = 10


def onnxruntime(model: Path, feed: Feed, threads: int) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]


def openvino_settings(threads: int) -> dict[str, object]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Left to itself it computes in bf16 where the processor can.
        "INFERENCE_PRECISION_HINT": "f32",
    }


def openvino(model: Path, feed: Feed, threads: int) -> Run:
    import openvino as ov

    core = ov.Core()
    network = core.read_model(model)
    network.reshape({name: list(value.shape) for name, value in feed.items()})
    request = core.compile_model(network, "CPU", openvino_settings(threads)).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


PEERS: dict[str, Callable[[Path, Feed, int], Run]] = {
    "onnxruntime": onnxruntime,
    "openvino": openvino,
}


def first_array(path: Path) -> Array:
    array: Array = next(iter(np.load(path).values()))
    return array


def relative_error(got: Array, expected: Array) -> float:
    """The largest difference from the expected output, over that output's largest value."""
    if got.shape != expected.shape:
        return float("inf")
    return float(np.abs(got - expected).max() / np.abs(expected).max())


def peak_memory_mib() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure(peer: str, folder: Path, threads: int, seconds: float) -> dict[str, float]:
    importlib.import_module(peer)
    feed, idle = dict(np.load(folder / "inputs.npz")), peak_memory_mib()
    started = time.perf_counter()
    run = PEERS[peer](folder / "model.onnx", feed, threads)
    run()
    first = time.perf_counter() - started
    for _ in range(WARM_UP_RUNS):
        run()
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline or len(samples) < FEWEST_SAMPLES:
        run()
        samples.append(time.perf_counter() - started)
    return {
        "median_ms": statistics.median(samples) * 1e3,
        "first_result_ms": first * 1e3,
        "peak_memory_mib": peak_memory_mib(),
        "idle_memory_mib": idle,
    }


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[1] not in PEERS:
        sys.exit(f"{__doc__}\nPeers: {' '.join(PEERS)}")
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))))
