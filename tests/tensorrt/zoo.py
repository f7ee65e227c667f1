"""Checks the zoo's TensorRT engines on a GPU, and times them beside those of TensorRT's parser.

Each model is emitted, built and run by its own program, and then run inside Tenon. The result is a
Markdown table, and the exit status is 1 if any answer is wrong.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "benchmark"))

from benchmark import F32_MODELS  # noqa: E402
from peers import first_array, relative_error  # noqa: E402

TOLERANCES = {"f32": 1e-4, "tf32": 1e-2, "f16": 1e-2, "bf16": 5e-2}


def call(*words: str | Path) -> str:
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{result.stderr}")
    return result.stdout


def race(runtime: Path, project: Path, case: Path) -> list[str]:
    """The milliseconds of the project's engine and of the parser's."""
    root, program = runtime / "tensorrt", project.parent / "race"
    if not program.exists():
        libraries = [*root.glob("lib/libtensorrt_*.so*"), *runtime.glob("cuda/lib/libcudart.so*")]
        paths = [f"-Wl,-rpath,{library.parent}" for library in libraries]
        headers = [f"-I{project}", f"-isystem{root}/include", f"-isystem{runtime}/cuda/include"]
        call("c++", "-std=c++17", *headers, HERE / "race.cpp", *libraries, *paths, "-o", program)
    times = call(program, project / "model.engine", case / "model.onnx", case / "inputs.npz")
    return [f"{float(time):.3f}" for time in times.split()]


def errors(options: argparse.Namespace, project: Path, case: Path) -> list[float]:
    """The relative error of the emitted program, and of the run inside Tenon."""
    inputs, emitted, inside = case / "inputs.npz", project / "own.npz", project / "tenon.npz"
    model = [
        case / "model.onnx",
        "--inputs",
        inputs,
        f"--option=tensorrt.precision={options.precision}",
    ]
    call(options.tenon, "emit", *model, "--backend=tensorrt", "--build", "--out", project)
    call(project / "model", "run", inputs, emitted)
    call(options.tenon, "run", *model, "--backends=tensorrt", "--strict", "--outputs", inside)
    expected = first_array(case / "expected.npz")
    return [relative_error(first_array(outputs), expected) for outputs in (emitted, inside)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=F32_MODELS, help="default: the f32 models")
    parser.add_argument("--tenon", type=Path, required=True, help="the program")
    parser.add_argument("--runtime", type=Path, required=True, help="what `tenon setup` installed")
    parser.add_argument("--zoo", type=Path, required=True, help="missing models are made here")
    parser.add_argument("--precision", choices=TOLERANCES, default="f32", help="only f32 is timed")
    parser.add_argument("--simulate", action="store_true", help="use the simulated GPU; no times")
    options = parser.parse_args()

    is_right = True
    with tempfile.TemporaryDirectory() as work:
        if options.simulate:
            call(HERE / "make-simulator", options.runtime, sys.executable, work)
            os.environ["TENON_HOME"] = work
        print("| Model | Error, emitted | Error, in Tenon | Tenon's engine, ms | Parser's, ms |")
        print("|---|---|---|---|---|")
        for name in options.models:
            case, project = options.zoo / name, Path(work, name)
            if not (case / "expected.npz").exists():
                call(HERE.parents[1] / "scripts/make-zoo", options.zoo, name)
            found = errors(options, project, case)
            is_right &= all(error <= TOLERANCES[options.precision] for error in found)
            is_timed = options.precision == "f32" and not options.simulate
            times = race(options.runtime, project, case) if is_timed else ["", ""]
            print("|", " | ".join([name, *(f"{e:.1e}" for e in found), *times]), "|", flush=True)
    sys.exit(not is_right)


if __name__ == "__main__":
    main()
