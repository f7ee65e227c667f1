"""Compare Tenon with ONNX Runtime and OpenVINO on requests whose shapes change.

The engines take turns for several rounds, each in its own process, and each one's best mean counts.
The exit status is 1 if Tenon's answers differ from ONNX Runtime's by more than rounding explains.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from benchmark import (
    F32_TOLERANCE,
    HERE,
    Figures,
    figures_of,
    least,
    output_of,
    print_headings,
    print_row,
)
from peers import PEERS, relative_error
from streams import STREAMS

ENGINES = [*PEERS, "tenon"]
# Dynamic quantisation and a vocoder amplify rounding, so there even the peers differ.
# Tenon may be this many times as far from ONNX Runtime as OpenVINO is.
LEEWAY = 2
# The streams that OpenVINO cannot run, and the error that Tenon may have on each.
WITHOUT_OPENVINO = {"decode_int4": 0.08}


def largest_error(got: Path, expected: Path) -> float:
    pairs = zip(np.load(got).values(), np.load(expected).values(), strict=True)
    return float(np.max([relative_error(*pair) for pair in pairs]))


def compare(folder: Path, options: argparse.Namespace) -> tuple[float, bool]:
    """Prints a stream's row, and gives Tenon's ratio and whether its answers are right."""
    engines = [it for it in ENGINES if it != "openvino" or folder.name not in WITHOUT_OPENVINO]
    with tempfile.TemporaryDirectory() as scratch:
        answers = {name: Path(scratch, f"{name}.npz") for name in engines}
        command = [sys.executable, HERE / "streams.py"]
        rounds: dict[str, list[Figures]] = {name: [] for name in engines}
        for name in engines * options.rounds:
            rounds[name].append(figures_of(*command, name, folder, options.threads, answers[name]))
        errors = {it: largest_error(answers[it], answers["onnxruntime"]) for it in engines[1:]}
    times = {name: least(figures, "mean_ms") for name, figures in rounds.items()}
    memory = {name: least(figures, "peak_mib") for name, figures in rounds.items()}
    ratio = min(times[name] for name in engines[:-1]) / times["tenon"]
    sizes = [*cells(memory, ".0f"), *cells(errors, ".1e")[1:]]
    print_row([folder.name, *cells(times, ".2f"), f"{ratio:.2f}", *sizes])
    allowed = WITHOUT_OPENVINO.get(folder.name) or max(F32_TOLERANCE, LEEWAY * errors["openvino"])
    return ratio, errors["tenon"] <= allowed


def cells(figures: dict[str, float], form: str) -> list[str]:
    return [format(figures[name], form) if name in figures else "" for name in ENGINES]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark-streams", description=__doc__)
    parser.add_argument("streams", nargs="*", default=list(STREAMS), help=", ".join(STREAMS))
    parser.add_argument("--models", type=Path, required=True, help="missing ones are made here")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if min(options.threads, options.rounds) <= 0:
        parser.error("threads and rounds must be above zero")
    if missing := [name for name in options.streams if not (options.models / name).exists()]:
        output_of(sys.executable, HERE / "make_stream_models.py", options.models, *missing)

    memory, errors = (f"{it}, MiB" for it in ENGINES), (f"{it}, error" for it in ENGINES[1:])
    print_headings([*ENGINES, "Ratio", *memory, *errors])
    results = {name: compare(options.models / name, options) for name in options.streams}
    mean = statistics.geometric_mean(ratio for ratio, _ in results.values())
    blanks = [""] * len(ENGINES)
    print_row(["Geometric mean", *blanks, f"**{mean:.2f}**", *blanks, "", ""])
    if wrong := [name for name, (_, is_right) in results.items() if not is_right]:
        sys.exit(f"the answers are wrong on {', '.join(wrong)}")


if __name__ == "__main__":
    main()
