"""Compare Tenon with ONNX Runtime and OpenVINO, and print a Markdown table.

The engines take short turns, and each ratio is the median over rounds against the faster peer whose
answer is right. The exit status is 1 if Tenon gives a wrong answer.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from peers import PEERS
from turns import Engine, Ratio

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
# The names of wide_set.py, and of some of their int8 forms. Untrained models amplify rounding.
TUNING = """densenet121 googlenet squeezenet resnext50 regnety shufflenet mobilenetv3 convnext swin
    mobilevit unet lraspp ssdlite yolos whisper wav2vec2 googlenet_qdq squeezenet_qdq regnety_qdq
    mobilenetv3_qdq densenet121_qdq whisper_dynamic swin_dynamic"""
ASIDE = """inception_v3 dpn68 mixnet poolformer maxvit segformer fcos spectrogram_transformer
    inception_v3_qdq mixnet_qdq fcos_qdq spectrogram_transformer_dynamic"""
SETS = {"zoo": ZOO, "shipped": SHIPPED} | {
    name: {
        it: 0.25 if it.endswith(("_qdq", "_dynamic")) else F32_TOLERANCE for it in models.split()
    }
    for name, models in {"tuning": TUNING, "aside": ASIDE}.items()
}
TOLERANCES = {model: allowed for models in SETS.values() for model, allowed in models.items()}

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

    def tenon(self, command: str, model: Path | None = None) -> list[object]:
        files = [model or self.folder / "model.onnx", "--inputs", self.folder / "inputs.npz"]
        return [self.options.tenon, command, *files, f"--threads={self.options.threads}"]

    def bench(self, model: Path | None = None) -> Figures:
        return figures_of(
            *self.tenon("bench", model), "--json", f"--seconds={self.options.seconds}"
        )

    def peer(self, name: str) -> Figures:
        arguments = [name, self.folder, self.options.threads, self.options.seconds]
        return figures_of(sys.executable, HERE / "peers.py", *arguments)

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


def race(case: Case, setups: list[str]) -> tuple[list[Engine], list[float]]:
    """The peers and each setup of Tenon, with their times, and each one's error."""
    options = case.options
    with ExitStack() as stack:
        engines, errors = [], []
        for name in [*PEERS, *setups]:
            engines.append(stack.enter_context(Engine(name, case.folder, options.threads)))
            errors.append(engines[-1].answer())
        running = [it for it, error in zip(engines, errors, strict=True) if error != math.inf]
        for _ in range(options.rounds):
            for engine in running:
                engine.take_turn(options.seconds)
            # No engine always follows the same other.
            running.reverse()
    return engines, errors


def compare_warm_runs(cases: list[Case], options: argparse.Namespace) -> list[str]:
    """Gives a complaint for each wrong answer."""
    setups: list[str] = options.setups or [""]
    columns = [f"`{keywords}`" if keywords else "Tenon" for keywords in setups]
    print_headings([*PEERS, *(it for name in columns for it in (name, "Ratio")), "Error"])
    medians, complaints = [], []
    for case in cases:
        name, (engines, errors) = case.folder.name, race(case, setups)
        allowed = max(TOLERANCES.get(name.split("@")[0], F32_TOLERANCE), options.tolerance)
        peers, ours, error = engines[: len(PEERS)], engines[len(PEERS) :], max(errors[len(PEERS) :])
        if not error <= allowed:
            complaints.append(f"{name}: the relative error is {error:.1e}")
        right = [peer for peer, own in zip(peers, errors, strict=False) if own <= allowed]
        rivals = right or [peer for peer in peers if peer.times]
        if not rivals or not all(engine.times for engine in ours):
            sys.exit(f"{name}: Tenon or both peers could not run it")
        fastest = min(rivals, key=lambda peer: statistics.median(peer.times))
        ratios = [Ratio.of(fastest.times, engine.times) for engine in ours]
        medians.append([ratio.median for ratio in ratios])
        ms = {it: f"{statistics.median(it.times):.2f}" if it.times else "" for it in engines}
        cells = [ms[peer] if peer in right else f"{ms[peer]} (wrong)" for peer in peers]
        cells += [
            it for own, ratio in zip(ours, ratios, strict=True) for it in (ms[own], str(ratio))
        ]
        print_row([name, *cells, f"{error:.1e}"])
    means = [f"**{statistics.geometric_mean(it):.2f}**" for it in zip(*medians, strict=True)]
    print_row(["Geometric mean", *[""] * len(PEERS), *(it for m in means for it in ("", m)), ""])
    return complaints


def compare_start_up(cases: list[Case]) -> None:
    engines = ["onnxruntime", "Tenon", "from a bundle"]
    print_headings([f"{engine}, {unit}" for unit in ("ms", "MiB") for engine in engines])
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            bundle = Path(scratch, "model.tenon")
            output_of(*case.tenon("compile"), "--output", bundle)
            ours: list[Callable[[], Figures]] = [case.bench, partial(case.bench, bundle)]
            results = case.take_turns([partial(case.peer, "onnxruntime"), *ours])
        times = [least(rounds, "first_result_ms") for rounds in results]
        sizes = [min(map(model_memory_mib, rounds)) for rounds in results]
        print_row([case.folder.name, *(f"{number:.0f}" for number in times + sizes)])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", help="zoo names, or folders of cases")
    add("--set", choices=SETS, default="zoo", help="the models to time, if none is named")
    add("--tenon", type=Path, required=True, help="the program, for --start-up")
    add("--zoo", type=Path, required=True, help="missing models are made here")
    add("--with", dest="setups", action="append", metavar="TOML", help="Tenon's keywords")
    add("--start-up", action="store_true", help="compare the first result and peak memory")
    add("--batch", type=int, default=1, help="of the zoo's models")
    add("--tolerance", type=float, default=0.0, help="allow this error too, as bf16 needs")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=12)
    add("--seconds", type=float, default=0.04, help="for each engine and round")
    options = parser.parse_args()
    options.models = options.models or list(SETS[options.set])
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
    if options.setups:
        output_of(options.tenon, "setup", "dnnl")
    if options.start_up:
        compare_start_up(cases)
    elif complaints := compare_warm_runs(cases, options):
        sys.exit("\n".join(complaints))


if __name__ == "__main__":
    main()
