"""Time one engine on requests of changing shapes: streams.py ENGINE FOLDER THREADS ANSWERS.npz.

The folder's name chooses the stream. Prints one JSON object, and saves every tenth answer.
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from peers import Array, Feed, openvino_settings, peak_memory_mib

Run = Callable[[Feed], list[Array]]


def engine(name: str, model: Path, threads: int) -> Run:
    module = importlib.import_module(name)
    if name == "openvino":
        compiled = module.Core().compile_model(model, "CPU", openvino_settings(threads))
        request = compiled.create_infer_request()
        return lambda feed: list(request.infer(feed, share_inputs=True).to_tuple())
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    session = module.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def sentences(run: Run, requests: int, most_rows: int) -> None:
    """Half of the sentences have under 20 tokens, and a few over 200. Shorter rows are padded."""
    random = np.random.default_rng(0)
    for _ in range(requests):
        rows = random.integers(1, most_rows + 1)
        lengths = random.lognormal(3, 0.9, rows).clip(3, 256).astype(int)
        mask = np.less.outer(np.arange(max(lengths)), lengths).T.astype(np.int64, order="C")
        ids = mask * random.integers(1000, 20000, mask.shape)
        run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)})


def text_lines(run: Run, _model: Path) -> None:
    random = np.random.default_rng(0)
    for _ in range(120):
        width = random.integers(60, 700)
        run({"x": random.uniform(-1, 1, (1, 3, 48, width)).astype(np.float32)})


def speech(run: Run, _model: Path) -> None:
    """The scales switch the voice's noise off, so that engines can be compared."""
    random, scales = np.random.default_rng(0), np.array([0, 1, 0], np.float32)
    for length in random.integers(8, 60, 20):
        phonemes = random.integers(1, 100, (1, length))
        run({"input": phonemes, "input_lengths": np.array([length]), "scales": scales})


def decode(run: Run, model: Path) -> None:
    """A prompt of 64 tokens, and then 96 more, one at a time. Each step's caches go to the next."""
    caches = {}
    for port in onnx.load(model, load_external_data=False).graph.input[3:]:
        _, heads, _, size = (dim.dim_value for dim in port.type.tensor_type.shape.dim)
        caches[port.name] = np.zeros((1, heads, 0, size), np.float32)
    ids, start = np.random.default_rng(0).integers(100, 20000, (1, 160)), 0
    for end in range(64, 161):
        mask, positions = np.ones((1, end), np.int64), np.arange(start, end).reshape(1, -1)
        feed = {"input_ids": ids[:, start:end], "attention_mask": mask, "position_ids": positions}
        _, *present = run(feed | caches)
        caches, start = dict(zip(caches, present, strict=True)), end


STREAMS: dict[str, Callable[[Run, Path], None]] = {
    "queries": lambda run, _: sentences(run, 500, 1),
    "batches_int8": lambda run, _: sentences(run, 150, 8),
    "text_lines": text_lines,
    "speech": speech,
    "decode_plain": decode,
}


def measure(name: str, folder: Path, threads: int, saved: Path) -> dict[str, float]:
    model = folder / "model.onnx"
    run = engine(name, model, threads)
    seconds: list[float] = []
    answers = []

    def timed(feed: Feed) -> list[Array]:
        started = time.perf_counter()
        outputs = run(feed)
        seconds.append(time.perf_counter() - started)
        if len(seconds) % 10 == 0:
            answers.append(outputs[0])
        return outputs

    STREAMS[folder.name](timed, model)
    # The first request belongs to starting up.
    figures = {"mean_ms": statistics.mean(seconds[1:]) * 1e3, "peak_mib": peak_memory_mib()}
    np.savez(saved, *answers)
    return figures


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))))
