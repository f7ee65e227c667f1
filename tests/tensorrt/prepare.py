"""Writes the cases that gpu.py runs: prepare.py FOLDER ZOO STREAMS.

Models that the last two folders lack are made there. A case is a folder with `model.onnx`, and
either the zoo's files or numbered requests, of which some or all have ONNX Runtime's answer.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from benchmark import F32_MODELS
from peers import Feed
from streams import STREAMS

ROOT = Path(__file__).resolve().parents[2]


def write_requests(case: Path, model: Path, feeds: Iterable[Feed], answer_every: int) -> None:
    case.mkdir(parents=True)
    shutil.copyfile(model, case / "model.onnx")
    session = onnxruntime.InferenceSession(model)
    for index, feed in enumerate(feeds):
        np.savez(case / f"inputs-{index:03}.npz", **feed)
        if index % answer_every == 0:
            np.savez(case / f"expected-{index:03}.npz", session.run(None, feed)[0])


def write_ranged(case: Path, model: Path, ranges: dict[int, str], feeds: Iterable[Feed]) -> None:
    """`ranges` are by the axis of the first input."""
    write_requests(case, model, feeds, 1)
    dims = onnx.load(model).graph.input[0].type.tensor_type.shape.dim
    named = [f"--size={dims[axis].dim_param}={sizes}" for axis, sizes in ranges.items()]
    (case / "ranges.json").write_text(json.dumps(named))


def sentences(batch: int, length: int) -> Feed:
    """Each row is shorter than the one before, and is padded."""
    lengths = np.linspace(length, 1, batch, dtype=int)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = mask * np.random.default_rng(length).integers(1000, 20000, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}


def line(width: int) -> Feed:
    return {"x": np.random.default_rng(width).uniform(-1, 1, (1, 3, 48, width)).astype(np.float32)}


def requests(stream: str, model: Path) -> list[Feed]:
    feeds = []

    def note(feed: Feed) -> list[np.typing.NDArray[np.float32]]:
        feeds.append(feed)
        return []

    STREAMS[stream](note, model)
    return feeds


def main(folder: Path, zoo: Path, streams: Path) -> None:
    for part in ("zoo", "ranges", "streams"):
        shutil.rmtree(folder / part, ignore_errors=True)
    for name in F32_MODELS:
        if not (zoo / name / "expected.npz").exists():
            subprocess.run([ROOT / "scripts/make-zoo", zoo, name], check=True)
        shutil.copytree(zoo / name, folder / "zoo" / name)
    for name in ("queries", "text_lines"):
        model = streams / name / "model.onnx"
        if not model.exists():
            python = subprocess.check_output([ROOT / "scripts/test-python", "benchmark"], text=True)
            maker = ROOT / "tests/benchmark/make_stream_models.py"
            subprocess.run([python.strip(), maker, streams, name], check=True)
        write_requests(folder / "streams" / name, model, requests(name, model), 10)

    minilm, ocr = zoo / "minilm/model.onnx", streams / "text_lines/model.onnx"
    texts = [sentences(*size) for size in [(1, 1), (8, 3), (3, 77), (1, 256), (8, 256)]]
    write_ranged(folder / "ranges/minilm", minilm, {0: "1..8", 1: "1..256"}, texts)
    lines = map(line, [32, 61, 320, 477, 1024])
    write_ranged(folder / "ranges/ocr_recognition", ocr, {3: "32..1024"}, lines)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
