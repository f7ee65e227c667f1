"""Compare Tenon with ONNX Runtime and OpenVINO, and print a Markdown table.

The engines take turns for several rounds, each in its own process, and each one's best median
counts. The exit status is 1 if Tenon gives a wrong answer.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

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
F32_TOLERANCE = 1e-4
# The relative error that each model may have. Engines round quantised models differently.
ZOO = dict.fromkeys(F32_MODELS, F32_TOLERANCE) | {
    "resnet18_qdq": 0.08,
    "resnet50_qdq": 0.08,
    "mobilenetv2_qdq": 0.25,
    "minilm_int8": 0.08,
}
SHIPPED = {
    "minilm_fused": F32_TOLERANCE,
    "minilm_int4": 0.08,
    "minilm_int4_qdq": 0.08,
    "resnet18_fused": F32_TOLERANCE,
    "resnet18_f16": 0.02,
    "resnet18_dynamic": 0.08,
}
TOLERANCES = ZOO | SHIPPED

# What `tenon bench --json` or peers.py prints.
Figures = dict[str, float]


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, check=False, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def figures_of(*command: object) -> Figures:
    figures: Figures = json.loads(output_of(*command))
    return figures


@dataclass
class Case:
    """One model's folder, with what times it."""

    options: argparse.Namespace
    folder: Path

    def tenon(self, command: str, flags: str, model: Path | None = None) -> list[object]:
        files = [model or self.folder / "model.onnx", "--inputs", self.folder / "inputs.npz"]
        threads = f"--threads={self.options.threads}"
        return [self.options.tenon, command, *files, threads, *shlex.split(flags)]

    def bench(self, flags: str, model: Path | None = None) -> Figures:
        seconds = f"--seconds={self.options.seconds}"
        return figures_of(*self.tenon("bench", flags, model), "--json", seconds)

    def peer(self, name: str) -> Figures:
        arguments = [name, self.folder, self.options.threads, self.options.seconds]
        return figures_of(sys.executable, HERE / "peers.py", *arguments)

    def error(self, flags: str) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            outputs = Path(scratch, "outputs.npz")
            output_of(*self.tenon("run", flags), "--outputs", outputs)
            return relative_error(first_array(outputs), first_array(self.folder / "expected.npz"))

    def take_turns(self, engines: list[Callable[[], Figures]]) -> list[list[Figures]]:
        """Each engine's figures in every round."""
        rounds = [[engine() for engine in engines] for _ in range(self.options.rounds)]
        return [list(column) for column in zip(*rounds, strict=True)]


def least(rounds: list[Figures], key: str) -> float:
    return min(figures[key] for figures in rounds)


def model_memory_mib(figures: Figures) -> float:
    return figures["peak_memory_mib"] - figures["idle_memory_mib"]


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_headings(headings: list[str], first: str = "Model") -> None:
    print_row([first, *headings])
    print_row(["---"] + ["--:"] * len(headings))


def compare_warm_runs(cases: list[Case], options: argparse.Namespace) -> list[str]:
    """Gives a complaint for each wrong answer."""
    setups: list[str] = options.setups or [""]
    columns = [f"`{flags}`" if flags else "Tenon" for flags in setups]
    print_headings([*PEERS, *(it for name in columns for it in (name, "Ratio")), "Spread", "Error"])
    ratios, complaints = [], []
    for case in cases:
        error = max(case.error(flags) for flags in setups)
        engines: list[Callable[[], Figures]] = [partial(case.peer, name) for name in PEERS]
        results = case.take_turns(engines + [partial(case.bench, flags) for flags in setups])
        times = [least(rounds, "median_ms") for rounds in results]
        theirs, ours = times[: len(PEERS)], times[len(PEERS) :]
        ratios.append([min(theirs) / ms for ms in ours])
        # How much an engine differs from itself: its middle round against its best.
        middles = [statistics.median(it["median_ms"] for it in rounds) for rounds in results]
        spread = max(middle / best - 1 for middle, best in zip(middles, times, strict=True))
        pairs = [it for pair in zip(ours, ratios[-1], strict=True) for it in pair]
        numbers = (f"{number:.2f}" for number in [*theirs, *pairs])
        print_row([case.folder.name, *numbers, f"{spread:.0%}", f"{error:.1e}"])
        allowed = TOLERANCES.get(case.folder.name.split("@")[0], F32_TOLERANCE)
        if not error <= max(allowed, options.tolerance):
            complaints.append(f"{case.folder.name}: the relative error is {error:.1e}")
    means = [f"**{statistics.geometric_mean(it):.2f}**" for it in zip(*ratios, strict=True)]
    cells = [it for mean in means for it in ("", mean)]
    print_row(["Geometric mean", *[""] * len(PEERS), *cells, "", ""])
    return complaints


def compare_start_up(cases: list[Case], flags: str) -> None:
    engines = ["onnxruntime", "Tenon", "from a bundle"]
    print_headings([f"{engine}, {unit}" for unit in ("ms", "MiB") for engine in engines])
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            bundle = Path(scratch, "model.tenon")
            output_of(*case.tenon("compile", flags), "--output", bundle)
            ours = [partial(case.bench, flags), partial(case.bench, "", bundle)]
            results = case.take_turns([partial(case.peer, "onnxruntime"), *ours])
        times = [least(rounds, "first_result_ms") for rounds in results]
        sizes = [min(map(model_memory_mib, rounds)) for rounds in results]
        print_row([case.folder.name, *(f"{number:.0f}" for number in times + sizes)])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", help="zoo names, or folders of cases")
    add("--shipped", action="store_true", help="time what ONNX Runtime's tools make of the zoo")
    add("--tenon", type=Path, required=True, help="the program to time")
    add("--zoo", type=Path, required=True, help="missing models are made here")
    add("--with", dest="setups", action="append", metavar="FLAGS", help="a column for Tenon")
    add("--start-up", action="store_true", help="compare the first result and peak memory")
    add("--batch", type=int, default=1, help="of the zoo's models")
    add("--tolerance", type=float, default=0.0, help="allow this error too, as bf16 needs")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=4)
    add("--seconds", type=float, default=2.0, help="for each engine and round")
    options = parser.parse_args()
    options.models = options.models or list(SHIPPED if options.shipped else ZOO)
    if unknown := [it for it in options.models if it not in TOLERANCES and not Path(it).is_dir()]:
        parser.error(f"unknown model {unknown[0]}: the zoo has {', '.join(TOLERANCES)}")
    if min(options.threads, options.rounds, options.seconds, options.batch) <= 0:
        parser.error("threads, rounds, seconds and batch must be above zero")
    return options


def find_case(model: str, options: argparse.Namespace) -> Case:
    if model not in TOLERANCES:
        return Case(options, Path(model))
    name = model if options.batch == 1 else f"{model}@{options.batch}"
    if not (options.zoo / name / "expected.npz").exists():
        print("making", name, file=sys.stderr)
        output_of(sys.executable, HERE / "make_zoo.py", options.zoo, name)
    return Case(options, options.zoo / name)


def main() -> None:
    options = parse_options()
    cases = [find_case(model, options) for model in options.models]
    output_of(options.tenon, "setup", "dnnl")
    if options.start_up:
        compare_start_up(cases, (options.setups or [""])[0])
    elif complaints := compare_warm_runs(cases, options):
        sys.exit("\n".join(complaints))


if __name__ == "__main__":
    main()
