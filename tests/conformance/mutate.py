"""Damages the nodes of case folders at random, and fails if Tenon crashes on one.

Usage: mutate.py RUNNER CASES COUNT [OPTION ...], where the options go to the runner. Any answer or
error will do, since nothing says what a damaged model should give.
"""

import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

EXTREMES = [0, 0, 1, -1, 2, 3, -7, 2**31, 2**62, 2**63 - 1, -(2**63)]
MAX_MEMORY = 3 << 30


def damage_node(node: onnx.NodeProto, opset: int, rng: random.Random) -> None:
    names = onnx.defs.get_schema(node.op_type, opset).attributes
    lists = [attribute.ints for attribute in node.attribute if attribute.ints]
    numbers = [name for name, known in names.items() if known.type == onnx.AttributeProto.INT]
    match rng.randrange(4):
        case 0 if lists:
            chosen = rng.choice(lists)
            chosen[rng.randrange(len(chosen))] = rng.choice(EXTREMES)
        case 1 if lists:
            rng.choice(lists).pop()
        case 2 if numbers:
            name = rng.choice(sorted(numbers))
            others = [attribute for attribute in node.attribute if attribute.name != name]
            del node.attribute[:]
            node.attribute.extend([*others, onnx.helper.make_attribute(name, rng.choice(EXTREMES))])
        case _ if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(["", *node.input])


def damage_array(array: np.ndarray, rng: random.Random) -> np.ndarray:
    match rng.randrange(4):
        case 0 if array.size:
            floats = [np.nan, np.inf, -1e30, 0, -1] if array.dtype.kind == "f" else EXTREMES
            array.flat[rng.randrange(array.size)] = np.array(rng.choice(floats)).astype(array.dtype)
            return array
        case 1 if array.ndim:
            return array.take(range(rng.randrange(2) * (array.size > 0)), rng.randrange(array.ndim))
        case 2:
            return array.astype(rng.choice("?bQlefd"))
    return array[None] if rng.randrange(2) else array.ravel()


def write_damaged(case: Path, folder: Path, rng: random.Random) -> None:
    model, inputs = onnx.load(case / "model.onnx"), dict(np.load(case / "inputs.npz"))
    if inputs and rng.randrange(2):
        name = rng.choice(list(inputs))
        inputs[name] = damage_array(inputs[name], rng)
    else:
        damage_node(rng.choice(model.graph.node), model.opset_import[0].version, rng)
    for port in model.graph.input:
        port.ClearField("type")
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    shutil.copy(case / "expected.npz", folder)


def main(runner: str, root: str, count: str, *options: str) -> int:
    # A damaged size may ask for all the machine's memory.
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    np.seterr(all="ignore")
    cases = sorted(case for case in Path(root).iterdir() if "expanded" not in case.name)
    pipe, crashes = subprocess.PIPE, 0
    with (
        subprocess.Popen([runner, *options], stdin=pipe, stdout=pipe, text=True) as process,
        tempfile.TemporaryDirectory() as folder,
    ):
        assert process.stdin and process.stdout
        for seed in range(int(count)):
            rng = random.Random(seed)
            write_damaged(case := rng.choice(cases), Path(folder), rng)
            print(folder, file=process.stdin, flush=True)
            outcome = json.loads(process.stdout.readline())
            if outcome["verdict"] == "crashed":
                print(f"seed {seed}, {case.name}: {outcome['reason']}", flush=True)
                crashes += 1
    print(f"{count} damaged cases: {crashes} crashed")
    return int(crashes > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
