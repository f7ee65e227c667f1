"""Checks the TensorRT backend on a GPU, with the cases that `scripts/tensorrt-gpu prepare` wrote.

It prints a line for each case, and goes on after a failure. The exit status is 1 if any failed.
"""

import argparse
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from peers import first_array, relative_error

HERE = Path(__file__).resolve().parent
TOLERANCES = {"f32": 1e-4, "tf32": 1e-2, "f16": 1e-2, "bf16": 5e-2}
# The steps, each with the cases that it takes from the prepared folder.
STEPS = {"ranges": "ranges/*", "streams": "streams/*", "split": "zoo/resnet18", "zoo": "zoo/*"}


def call(*words: str | Path) -> str:
    """What a program prints and logs."""
    result = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{result.stdout.decode()}")
    return result.stdout.decode()


class Trial:
    """The method of each step's name checks one case, and describes the result."""

    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work

    def tenon(self, verb: str, case: Path, inputs: Path, *flags: str | Path) -> str:
        precision = f"--option=tensorrt.precision={self.options.precision}"
        model = [case / "model.onnx", "--inputs", inputs, precision]
        return call(sys.executable, "-m", "tenon", verb, *model, *flags)

    def judged(self, errors: list[float]) -> str:
        if not all(error <= TOLERANCES[self.options.precision] for error in errors):
            raise RuntimeError(f"the relative errors are {errors}")
        return f"{len(errors)} answers within {max(errors):.1e}"

    def emit(self, case: Path) -> Path:
        """The case's project, which is built once."""
        project, ranges = self.work / case.parent.name / case.name, case / "ranges.json"
        if not project.exists():
            project.parent.mkdir(exist_ok=True)
            sizes = json.loads(ranges.read_text()) if ranges.exists() else []
            flags = ["--backend=tensorrt", "--build", f"--out={project}", *sizes]
            self.tenon("emit", case, min(case.glob("inputs*.npz")), *flags)
        return project

    def both_ways(self, case: Path, *flags: str) -> str:
        """Runs each request by the emitted program, and in Tenon, where one engine must do."""
        project, errors, log = self.emit(case), [], ""
        for inputs in sorted(case.glob("inputs*.npz")):
            expected = first_array(case / inputs.name.replace("inputs", "expected"))
            emitted, inside = project / "own.npz", project / "tenon.npz"
            call(project / "model", "run", inputs, emitted)
            strictly = ["--backends=tensorrt", "--strict", f"--outputs={inside}"]
            log += self.tenon("run", case, inputs, *strictly, *flags)
            errors += [relative_error(first_array(it), expected) for it in (emitted, inside)]
        if log.count("building an engine") != 1:
            raise RuntimeError(f"it did not build one engine:\n{log}")
        return self.judged(errors)

    def ranges(self, case: Path) -> str:
        sizes = json.loads((case / "ranges.json").read_text())
        return f"one engine for {' '.join(sizes)}, {self.both_ways(case, *sizes)}"

    def zoo(self, case: Path) -> str:
        result = self.both_ways(case)
        if self.options.precision != "f32":
            return result
        program = self.race(self.emit(case))
        if self.options.simulate:
            return result
        files = [self.emit(case) / "model.engine", case / "model.onnx", case / "inputs.npz"]
        ours, theirs = map(float, call(program, *files).split()[-2:])
        return f"{result}; {ours:.3f} ms, and {theirs:.3f} ms from TensorRT's parser"

    def race(self, project: Path) -> Path:
        """The program that times engines, compiled with a project's headers."""
        runtime, program = self.options.folder / "runtime", self.work / "race"
        if not program.exists():
            names = ["tensorrt_*", "nvinfer", "nvonnxparser"]
            patterns = [*(f"tensorrt/lib/lib{it}.so*" for it in names), "cuda/lib/libcudart.so*"]
            libraries = [library for pattern in patterns for library in runtime.glob(pattern)]
            paths = [f"-Wl,-rpath,{library.parent}" for library in libraries]
            headers = [f"-isystem{runtime}/{part}/include" for part in ("tensorrt", "cuda")]
            source = [f"-I{project}", *headers, HERE / "race.cpp"]
            call("c++", "-std=c++17", *source, *libraries, *paths, "-o", program)
        return program

    def streams(self, case: Path) -> str:
        """Sends all requests to one session. Each engine that it builds shows in the cache."""
        session = importlib.import_module("tenon").InferenceSession(
            case / "model.onnx",
            backends=["tensorrt"],
            strict=True,
            precision=self.options.precision,
        )
        cache, errors, seconds = self.work / "home/cache/.compiled/tensorrt", [], []
        shutil.rmtree(cache, ignore_errors=True)
        engines = set()
        for inputs in sorted(case.glob("inputs-*.npz")):
            feed, expected = dict(np.load(inputs)), case / inputs.name.replace("inputs", "expected")
            started = time.perf_counter()
            answer = session.run(None, feed)[0]
            seconds.append(time.perf_counter() - started)
            engines |= {(entry.name, entry.stat().st_mtime_ns) for entry in cache.iterdir()}
            errors += [relative_error(answer, first_array(expected))] if expected.exists() else []
        if not 1 <= len(engines) <= 4:
            raise RuntimeError(f"it built {len(engines)} engines")
        median = "" if self.options.simulate else f"; median {np.median(seconds) * 1e3:.2f} ms"
        return f"{len(seconds)} requests, {len(engines)} engines, {self.judged(errors)}{median}"

    def split(self, case: Path) -> str:
        outputs = self.work / "split.npz"
        flags = ["--backends=tensorrt,torch", "--place=op:Add=torch", "--strict"]
        flags += [] if self.options.simulate else ["--option", "torch.device=cuda"]
        flags += [f"--option=torch.python={it}" for it in [self.options.torch_python] if it]
        log = self.tenon("run", case, case / "inputs.npz", *flags, f"--outputs={outputs}")
        shares = [line.split(" (")[0] for line in log.splitlines() if " region" in line]
        error = relative_error(first_array(outputs), first_array(case / "expected.npz"))
        return f"{', '.join(shares)}; {self.judged([error])}"


def use_new_home(options: argparse.Namespace, home: Path) -> None:
    """Gives Tenon the prepared runtimes and an empty cache, so that every engine is built."""
    runtimes = (options.folder / "runtime").readlink().parent
    (home / "runtimes").mkdir(parents=True)
    (home / "runtimes/torch").symlink_to(runtimes / "torch")
    if options.simulate:
        call(HERE / "make-simulator", runtimes / "tensorrt", sys.executable, home)
    else:
        (home / "runtimes/tensorrt").symlink_to(runtimes / "tensorrt")
    os.environ["TENON_HOME"] = str(home)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what was prepared")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--precision", choices=TOLERANCES, default="f32", help="only f32 is raced")
    parser.add_argument("--torch-python", help="a Python whose PyTorch has CUDA, for the split")
    parser.add_argument("--simulate", action="store_true", help="use the simulated GPU; no times")
    options = parser.parse_args()
    cases = [(step, it) for step in options.only for it in sorted(options.folder.glob(STEPS[step]))]
    if not cases:
        sys.exit(f"{options.folder} has no cases: run `scripts/tensorrt-gpu prepare` first")

    failures = 0
    with tempfile.TemporaryDirectory() as work:
        use_new_home(options, Path(work, "home"))
        trial = Trial(options, Path(work))
        # Compiling C++ takes longest. A project that fails here fails again in its step, aloud.
        with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
            for step, case in cases:
                if step in ("ranges", "zoo"):
                    pool.submit(trial.emit, case)
        for step, case in cases:
            try:
                result = getattr(trial, step)(case)
            except Exception as error:  # noqa: BLE001 - time on a GPU is too scarce to stop.
                result, failures = f"FAILED: {error}", failures + 1
            print(f"{step}, {case.name}: {result}", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
