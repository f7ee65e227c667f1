"""Times tree ensembles in ONNX Runtime and in Tenon, and prints a Markdown table."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import tenon
from numpy.typing import NDArray
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

THREADS = 2
BATCHES = (1, 100, 10_000)
TRAINING_ROWS = 5_000
ROUNDS = 5
SECONDS = 0.1


def open_onnx_runtime(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model, options)


def open_tenon(model: bytes) -> Any:
    return tenon.InferenceSession(model, threads=THREADS)


def median_seconds(session: Any, rows: NDArray[np.float32], batch: int) -> float:
    """Each run has other rows than the last, so that the processor cannot learn their paths."""
    feeds = [{"X": part} for part in np.split(rows, len(rows) // batch)]
    session.run(None, feeds[-1])
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(times) < 5 or time.perf_counter() < end:
        feed = feeds[len(times) % len(feeds)]
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_round(
    open_session: Callable[[bytes], Any], model: bytes, rows: NDArray[np.float32]
) -> list[float]:
    """The session ends with the round, so that its threads do not spin beside the next one's."""
    session = open_session(model)
    return [median_seconds(session, rows, batch) for batch in BATCHES]


def main() -> None:
    x, y = make_classification(TRAINING_ROWS + 20_000, 30, n_informative=15, random_state=0)
    x = x.astype(np.float32)
    estimators = {
        "Random forest, 100 full trees": RandomForestClassifier(random_state=0),
        "Gradient boosting, 100 trees of depth 3": GradientBoostingClassifier(random_state=0),
    }
    print("| Model | Rows | ONNX Runtime (µs) | Tenon (µs) | Tenon / ONNX Runtime |")
    print("|---|--:|--:|--:|--:|")
    for name, estimator in estimators.items():
        estimator.fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
        model = to_onnx(estimator, x[:1], options={"zipmap": False}).SerializeToString()
        rounds = [
            [time_round(it, model, x[TRAINING_ROWS:]) for it in (open_onnx_runtime, open_tenon)]
            for _ in range(ROUNDS)
        ]
        for batch, (theirs, ours) in zip(BATCHES, 1e6 * np.min(rounds, axis=0).T, strict=True):
            print(f"| {name} | {batch:,} | {theirs:,.1f} | {ours:,.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
