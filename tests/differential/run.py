"""Compares Tenon with ONNX Runtime on random graphs, and shrinks each one that fails."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import oracle
from generate import Case, random_case
from shrink import shrink
from values import F16, scale

DEFAULT_BACKENDS = ["reference", "cpu"]
LONGEST_CALL_SECONDS = 5


@dataclass
class Outcome:
    verdict: str
    reason: str
    tally: dict[str, int] = field(default_factory=dict)


class Tenon:
    """`check-cases` on one list of backends, at every level and with scattered placements."""

    def __init__(self, program: Path, backends: str, options: list[str]) -> None:
        self.backends, self.exports = backends, "--export" in options
        settings = ["--opt-level=0,1,2", "--scatter=1", "--decoys", "--tolerance=tensor", *options]
        command = [str(program), f"--backends={backends}", *settings]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def check(self, folder: Path) -> Outcome:
        assert self.process.stdin and self.process.stdout
        print(folder, file=self.process.stdin, flush=True)
        outcome = Outcome(**json.loads(self.process.stdout.readline() or sys.exit(1)))
        if (
            self.exports
            and outcome.verdict == "passed"
            and (reason := isolated(check_exports, folder))
        ):
            return Outcome("exported wrongly", reason)
        return outcome


class Isolation:
    """Calls functions in another process, because ONNX Runtime crashes or hangs on some graphs."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1)

    def __call__(self, function: Callable[..., str | None], *arguments: object) -> str | None:
        """What the function says went wrong, or why it was rejected."""
        try:
            return self.pool.submit(call_in_time, function, *arguments).result()
        except oracle.Rejected as error:
            return str(error)
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1)
            return "ONNX Runtime crashed"


def call_in_time(function: Callable[..., str | None], *arguments: object) -> str | None:
    """The timer counts processor time, and its signal ends the process."""
    signal.setitimer(signal.ITIMER_PROF, LONGEST_CALL_SECONDS)
    return function(*arguments)


isolated = Isolation()


def write_random_case(seed: int, folder: Path) -> None:
    random_case(seed).write(folder)


def check_exports(folder: Path) -> str | None:
    """Says what is wrong with the models that Tenon exported, as ONNX's own tools see them."""
    inputs, expected = (dict(np.load(folder / name)) for name in ("inputs.npz", "expected.npz"))
    bounded = {name for path in folder.glob("bounds.npz") for name in np.load(path)}
    for path in sorted({folder / "general.onnx", *folder.glob("normal.onnx")}):
        model = onnx.load(path)
        try:
            oracle.check(model)
            results = oracle.load(model)(
                {port.name: inputs[port.name] for port in model.graph.input}
            )
        except oracle.Rejected as error:
            # The normal form has other operators, which ONNX Runtime may lack for these types.
            if path.stem == "normal" and "NOT_IMPLEMENTED" in str(error):
                continue
            return f"{path.name}: {error}"
        for (name, wanted), port, got in zip(
            expected.items(), model.graph.output, results, strict=True
        ):
            # ONNX Runtime's long sums drift, and differently for each operator.
            bound = (2e-2 if wanted.dtype == F16 or name in bounded else 1e-4) * scale(wanted)
            is_alike = (port.name, got.dtype, got.shape) == (name, wanted.dtype, wanted.shape)
            if not is_alike or not np.allclose(got, wanted, rtol=0, atol=bound):
                return f"{path.name}: output `{name}` differs"
    return None


def report(tenon: Tenon, folder: Path, outcome: Outcome, kept: Path) -> None:
    """Shrinks a failing case, keeps its smallest form, and prints that."""

    def fails(case: Case) -> bool:
        return not isolated(case.write, folder) and tenon.check(folder).verdict == outcome.verdict

    smallest = shrink(Case.read(folder), fails)
    isolated(smallest.write, kept)
    ops = " ".join(node.op_type for node in smallest.model.graph.node if node.op_type != "Constant")
    opset = smallest.model.opset_import[0].version
    reason = tenon.check(kept).reason.replace("\n", " ")
    print(
        f"{outcome.verdict} on {tenon.backends}: {kept} (opset {opset}: {ops}): {reason}",
        flush=True,
    )


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to check-cases.")
    parser.add_argument("--runner", type=Path, required=True, help="the check-cases program")
    parser.add_argument("--failures", type=Path, required=True, help="where shrunk cases are kept")
    parser.add_argument("--count", type=int, default=1000, help="how many graphs to compare")
    parser.add_argument("--first-seed", type=int, default=0, help="each graph takes the next seed")
    parser.add_argument(
        "--backends",
        action="append",
        help="a priority list; may be repeated [default: reference, and then cpu]",
    )
    return parser.parse_known_args()


def main(scratch: Path) -> int:
    arguments, options = parse_arguments()
    tenons = [
        Tenon(arguments.runner, names, options) for names in arguments.backends or DEFAULT_BACKENDS
    ]
    seed, compared, failed = arguments.first_seed - 1, 0, 0
    tally = Counter[str]()
    while compared < arguments.count:
        seed, folder = seed + 1, scratch / "case"
        if isolated(write_random_case, seed, folder):
            continue
        compared += 1
        for tenon in tenons:
            outcome = tenon.check(folder)
            tally.update(outcome.tally)
            if outcome.verdict != "passed":
                report(tenon, folder, outcome, arguments.failures / str(seed))
                failed += 1
                break
    print(*(f"{count:8} {what}" for what, count in sorted(tally.items())), sep="\n")
    print(f"{compared} graphs up to seed {seed}: {compared - failed} agree, {failed} differ")
    return int(failed > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
