"""Compare Tenon with ONNX Runtime and OpenVINO on the zoo, and print a Markdown table.

The engines take turns for several rounds, each in its own process, and each one's best median
counts. The exit status is 1 if any answer is wrong.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peers import PEERS, first_array, relative_error

HERE = Path(__file__).parent
F32_MODELS = [
    "resnet18",
    "resnet50",
    "mobilenetv2",
    "efficientnet_b0",
    "dinov2_small",
    "distilbert",
    "minilm",
]
# The relative error that each model may have. Engines round quantised models differently.
TOLERANCES = dict.fromkeys(F32_MODELS, 1e-4) | {
    "resnet18_qdq": 0.08,
    "resnet50_qdq": 0.08,
    "minilm_int8": 0.08,
    "mobilenetv2_qdq": 0.25,
}
HEADINGS = [
    "Model",
    "Tenon",
    "ONNX Runtime",
    "OpenVINO",
    "× ONNX Runtime",
    "× OpenVINO",
    "Spread",
    "Compute",
    "Error",
]


@dataclass
class Result:
    """What one engine did on one model."""

    error: float = 0.0
    medians_ms: list[float] = field(default_factory=list)

    @property
    def best_ms(self) -> float:
        return min(self.medians_ms)

    @property
    def spread(self) -> float:
        """How much the engine differed from itself between rounds."""
        return max(self.medians_ms) / self.best_ms - 1


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, check=False, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


@dataclass
class Tenon:
    """The `tenon` command on one model."""

    options: argparse.Namespace
    folder: Path

    def call(self, command: str, *arguments: object) -> str:
        model = [self.folder / "model.onnx", "--inputs", self.folder / "inputs.npz"]
        shared = ["--backends", self.options.backends, "--threads", self.options.threads]
        shared += [f"--option={option}" for option in self.options.option]
        return output_of(self.options.tenon, command, *model, *shared, *arguments)

    def error(self) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            outputs = Path(scratch, "outputs.npz")
            self.call("run", "--outputs", outputs)
            return relative_error(first_array(outputs), self.folder)

    def bench(self, *arguments: object) -> Any:
        return json.loads(
            self.call("bench", "--json", "--seconds", self.options.seconds, *arguments)
        )

    def compute_share(self) -> float:
        """The part of a run that is spent in kernels that compute, as opposed to copying."""
        return float(self.bench("--profile")["compute_share"])


def measure(tenon: Tenon) -> dict[str, Result]:
    options = tenon.options
    results = {"tenon": Result(tenon.error())} | {peer: Result() for peer in PEERS}
    for _ in range(options.rounds):
        results["tenon"].medians_ms.append(tenon.bench()["median_ms"])
        for peer in PEERS:
            arguments = [peer, tenon.folder, options.threads, options.seconds]
            report = json.loads(output_of(sys.executable, HERE / "peers.py", *arguments))
            results[peer].medians_ms.append(report["median_ms"])
            results[peer].error = report["relative_error"]
    return results


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def compare(model: str, options: argparse.Namespace) -> list[str]:
    """Prints one model's row, and gives a complaint for each wrong answer."""
    tenon = Tenon(options, options.zoo / model)
    results = measure(tenon)
    ours = results["tenon"]
    print_row(
        [
            model,
            *(f"{result.best_ms:.2f}" for result in results.values()),
            *(f"{results[peer].best_ms / ours.best_ms:.2f}" for peer in PEERS),
            f"{max(result.spread for result in results.values()):.0%}",
            f"{tenon.compute_share():.1%}",
            f"{ours.error:.1e}",
        ]
    )
    return [
        f"{engine} is wrong on {model}: the relative error is {result.error:.1e}"
        for engine, result in results.items()
        if not result.error <= TOLERANCES[model]
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("models", nargs="*", default=F32_MODELS, help="default: the f32 models")
    parser.add_argument("--tenon", type=Path, required=True, help="the program to time")
    parser.add_argument("--zoo", type=Path, required=True, help="missing models are made here")
    parser.add_argument("--backends", default="dnnl")
    parser.add_argument("--option", action="append", default=[], metavar="BACKEND.KEY=VALUE")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=2.0, help="for each engine and round")
    options = parser.parse_args()
    if unknown := set(options.models) - TOLERANCES.keys():
        parser.error(f"unknown model {min(unknown)}: the models are {', '.join(TOLERANCES)}")
    if min(options.threads, options.rounds, options.seconds) <= 0:
        parser.error("threads, rounds and seconds must be above zero")
    return options


def main() -> None:
    options = parse_options()
    missing = [
        name for name in options.models if not (options.zoo / name / "expected.npz").exists()
    ]
    if missing:
        print("making", *missing, file=sys.stderr)
        output_of(sys.executable, HERE / "make_zoo.py", options.zoo, *missing)
    output_of(options.tenon, "setup", options.backends)
    print_row(HEADINGS)
    print_row(["---"] + ["--:"] * (len(HEADINGS) - 1))
    complaints = [complaint for model in options.models for complaint in compare(model, options)]
    if complaints:
        sys.exit("\n".join(complaints))


if __name__ == "__main__":
    main()
