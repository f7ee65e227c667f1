"""Engines that stay alive in processes of their own, and take short turns at running a model.

Only one runs at a time. The others are stopped, so that their idle threads do not spin beside it.
A busy spell of the machine then slows neighbouring turns alike, and cancels in their ratio.
"""

import math
import signal
import statistics
import subprocess
import sys
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from peers import PEERS, Feed, Run, first_array, relative_error

FEWEST_RUNS = 2
CONFIDENCE = 0.95


def open_tenon(model: Path, feed: Feed, threads: int, keywords: str) -> Run:
    import tenon

    settings = tomllib.loads(f"keywords = {{{keywords}}}")["keywords"]
    session = tenon.InferenceSession(model, threads=threads, **settings)
    return lambda: np.asarray(session.run(None, feed)[0])


def median_ms(run: Run, seconds: float) -> float:
    # The first run only brings the model back into the caches.
    run()
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline or len(samples) < FEWEST_RUNS:
        run()
        samples.append(time.perf_counter() - started)
    return statistics.median(samples) * 1e3


def serve(engine: str, folder: Path, threads: int) -> None:
    """Prints the engine's error, and then a time for each length of a turn that it reads."""
    arguments = folder / "model.onnx", dict(np.load(folder / "inputs.npz")), threads
    run = PEERS[engine](*arguments) if engine in PEERS else open_tenon(*arguments, engine)
    print(relative_error(run(), first_array(folder / "expected.npz")), flush=True)
    for seconds in sys.stdin:
        print(median_ms(run, float(seconds)), flush=True)


class Engine:
    """A peer by its name, or else Tenon with these keywords of its session, written as TOML."""

    def __init__(self, name: str, folder: Path, threads: int) -> None:
        self.name = name
        self.times: list[float] = []
        command = [sys.executable, __file__, name, str(folder), str(threads)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def answer(self) -> float:
        """The next number that it prints, which is infinite if it has failed."""
        assert self.process.stdout
        line = self.process.stdout.readline()
        self.process.send_signal(signal.SIGSTOP)
        return float(line or math.inf)

    def take_turn(self, seconds: float) -> None:
        self.process.send_signal(signal.SIGCONT)
        print(seconds, file=self.process.stdin)
        self.times.append(self.answer())


@dataclass
class Ratio:
    """The median of the ratios of paired times, and an interval that holds the true one."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, theirs: list[float], ours: list[float]) -> Self:
        ratios = sorted(their / our for their, our in zip(theirs, ours, strict=True))
        count = len(ratios)

        def misses(outside: int) -> float:
            """How likely the true median is to lie beyond all but `outside` ratios at each end."""
            return 2 * sum(math.comb(count, below) for below in range(outside + 1)) / 2.0**count

        outside = max((it for it in range(count // 2) if misses(it) <= 1 - CONFIDENCE), default=0)
        return cls(statistics.median(ratios), ratios[outside], ratios[-1 - outside])

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.low:.2f} to {self.high:.2f})"


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
