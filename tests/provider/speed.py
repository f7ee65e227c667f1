"""Time the provider against Tenon's own Python package, and print a Markdown table.

The engines take turns in one process, with a pause in which idle threads fall asleep. A zoo model's
figure is the best of its medians, and a stream's is the best of its means.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
import tenon
from sessions import on_tenon

sys.path.append(str(Path(__file__).parents[1] / "benchmark"))
from benchmark import ZOO, print_headings, print_row
from streams import STREAMS

PAUSE_SECONDS = 0.05


def open_sessions(model, threads):
    own, hosting = tenon.SessionOptions(), ort.SessionOptions()
    own.intra_op_num_threads = hosting.intra_op_num_threads = threads
    return {
        "Tenon": tenon.InferenceSession(model, own),
        "Provider": on_tenon(model, hosting),
        "With `threads`": on_tenon(model, threads=threads),
    }


def milliseconds(session, folder, seconds):
    samples = []

    def run(feed):
        started = time.perf_counter()
        outputs = session.run(None, feed)
        samples.append((time.perf_counter() - started) * 1e3)
        return outputs

    time.sleep(PAUSE_SECONDS)
    if folder.name in STREAMS:
        STREAMS[folder.name](run, folder / "model.onnx")
        return statistics.mean(samples[1:])
    feed = dict(np.load(folder / "inputs.npz"))
    while len(samples) < 5 or sum(samples[1:]) < seconds * 1e3:
        run(feed)
    return statistics.median(samples[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*ZOO, "queries"])
    parser.add_argument("--zoo", type=Path, required=True)
    parser.add_argument("--streams", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3)
    options = parser.parse_args()
    print_headings(["Tenon", "Provider", "Speed kept", "With `threads`", "Speed kept"])
    for name in options.names:
        folder = (options.streams if name in STREAMS else options.zoo) / name
        sessions = open_sessions(folder / "model.onnx", options.threads).values()
        rounds = [
            [milliseconds(it, folder, options.seconds) for it in sessions]
            for _ in range(options.rounds)
        ]
        own, *others = map(min, zip(*rounds, strict=True))
        print_row(
            [name, f"{own:.2f}", *(c for it in others for c in (f"{it:.2f}", f"{own / it:.0%}"))]
        )


if __name__ == "__main__":
    main()
