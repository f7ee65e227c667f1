"""Run folders of cases through the provider in stock ONNX Runtime, and print a Markdown table.

A case is a folder with model.onnx, inputs.npz and expected.npz. It is right if the provider gives
the expected outputs. Each engine rounds a quantised or f16 model in its own way, so it may also be
twice as far from them as Tenon alone, up to ROUNDING. The exit status is 1 if a case is wrong.
"""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime as ort
import tenon
from sessions import alone, on_tenon, split

TOLERANCE = 1e-4
ROUNDING = 0.25


def error(outputs, expected):
    """The largest difference in any output, over that output's largest finite value."""
    errors = [0.0]
    for got, wanted in zip(outputs, expected, strict=False):
        if got.shape != wanted.shape or got.dtype != wanted.dtype:
            return np.inf
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        differs = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-30)
        errors.append(np.abs(got[differs] - wanted[differs]).max(initial=0) / largest)
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def judge(case):
    """Gives the verdict, and the cells that say more."""
    model, feed = case / "model.onnx", dict(np.load(case / "inputs.npz"))
    stored = np.load(case / "expected.npz")
    names, expected = list(stored), list(stored.values())
    try:
        session = on_tenon(model)
        outputs = session.run(names, feed)
    except Exception as failure:  # noqa: BLE001 - its errors share no narrower base.
        try:
            alone(model).run(names, feed)
        except Exception:  # noqa: BLE001
            return "ONNX Runtime refuses it too", []
        return "wrong", [str(failure)]
    (taken, left), found = split(session), error(outputs, expected)
    cells = [str(len(taken)), " ".join(sorted(set(left))), f"{found:.1e}"]
    if found <= TOLERANCE:
        return "right" if not left else "right, with nodes left", cells
    own = error(tenon.InferenceSession(model).run(names, feed), expected)
    return "as Tenon alone" if found <= min(2 * own, ROUNDING) else "wrong", [*cells, f"{own:.1e}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--all", action="store_true", help="list the cases that are right too")
    options, verdicts = parser.parse_args(), Counter()
    ort.set_default_logger_severity(4)
    warnings.simplefilter("ignore")
    print("| Case | Verdict | Subgraphs | Left | Error | Tenon's own error |\n" + "|---" * 6 + "|")
    for file in (it for folder in options.folders for it in sorted(folder.glob("*/expected.npz"))):
        verdict, cells = judge(file.parent)
        verdicts[verdict] += 1
        if cells and (options.all or verdict != "right"):
            print("|", " | ".join([file.parent.name, verdict, *cells]), "|", flush=True)
    print("\n" + "; ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    sys.exit(verdicts["wrong"] > 0 or not verdicts)


if __name__ == "__main__":
    main()
