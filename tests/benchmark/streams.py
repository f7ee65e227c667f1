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
from typing import Any

import numpy as np
import onnx
from peers import Array, Feed, openvino_settings, peak_memory_mib

Run = Callable[[Feed], list[Array]]


def open_session(name: str, model: Path, threads: int) -> tuple[Any, Any]:
    """The module of ONNX Runtime or of Tenon, and a session of it."""
    module = importlib.import_module(name)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    return module, module.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def engine(name: str, model: Path, threads: int) -> Run:
    if name == "openvino":
        core = importlib.import_module(name).Core()
        request = core.compile_model(
            model, "CPU", openvino_settings(threads)
        ).create_infer_request()
        return lambda feed: list(request.infer(feed, share_inputs=True).to_tuple())
    _, session = open_session(name, model, threads)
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


def input_ports(model: Path) -> dict[str, list[int]]:
    """The shape of each input, with 0 for a free size."""
    ports = onnx.load(model, load_external_data=False).graph.input
    return {it.name: [dim.dim_value for dim in it.type.tensor_type.shape.dim] for it in ports}


def empty_caches(model: Path, batch: int, length: int) -> Feed:
    """GenAI's model builder leaves the size of a head free, and gives it in a file of its own."""
    shapes = {name: it for name, it in input_ports(model).items() if name.startswith("past")}
    _, heads, _, size = next(iter(shapes.values()))
    if size == 0:
        config = json.loads(model.with_name("genai_config.json").read_text())
        size = config["model"]["decoder"]["head_size"]
    return {name: np.zeros((batch, heads, length, size), np.float32) for name in shapes}


def decode(run: Run, model: Path) -> None:
    """A prompt of 64 tokens, and then 96 more, one at a time. Each step's caches go to the next."""
    caches, has_positions = empty_caches(model, 1, 0), "position_ids" in input_ports(model)
    ids, start = np.random.default_rng(0).integers(100, 20000, (1, 160)), 0
    for end in range(64, 161):
        feed = {"input_ids": ids[:, start:end], "attention_mask": np.ones((1, end), np.int64)}
        if has_positions:
            feed["position_ids"] = np.arange(start, end).reshape(1, -1)
        _, *present = run(feed | caches)
        caches, start = dict(zip(caches, present, strict=True)), end


STREAMS: dict[str, Callable[[Run, Path], None]] = {
    "queries": lambda run, _: sentences(run, 500, 1),
    "batches_int8": lambda run, _: sentences(run, 150, 8),
    "text_lines": text_lines,
    "speech": speech,
    "decode_plain": decode,
    "decode_f32": decode,
    "decode_int4": decode,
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
