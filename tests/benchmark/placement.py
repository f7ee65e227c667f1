"""Times `tenon explain` on graphs that alternate between `example` and `reference`.

Usage: python tests/benchmark/placement.py PATH/TO/tenon [NODES...]
"""

import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

MANIFESTS = Path(__file__).resolve().parents[2] / "manifests"
RUNS = 3


def chain(index: int) -> str:
    """Each node reads the one before it."""
    return f"{('Abs', 'Tanh')[index % 2]}(v{index - 1})"


def ladder(index: int) -> str:
    """Two long regions, of which one feeds the other at every rung."""
    if index % 2:
        return f"Tanh(v{max(index - 2, 0)})"
    return f"Add(v{index - 2}, v{index - 1})"


def skips(index: int) -> str:
    """A chain in which each node also reads the one halfway back."""
    return f"{('Add', 'Sub')[index % 2]}(v{index - 1}, v{index // 2})"


def wide(index: int) -> str:
    """Layers of 1,000 nodes, each of which reads the node above it and any other."""
    layer = index // 1000
    if layer == 0:
        return f"Add(v0, v{index - 1})"
    other = (layer - 1) * 1000 + random.randrange(1000)
    return f"{random.choice(('Add', 'Sub'))}(v{index - 1000}, v{other})"


def text(node: Callable[[int], str], nodes: int) -> str:
    random.seed(0)
    lines = (f"v{index} = {node(index)}" for index in range(1, nodes + 1))
    outputs = ", ".join(f"v{nodes - back}" for back in range(1000 if node is wide else 1))
    return "\n".join(["tenon 1", "graph(v0: f32[4]) {", *lines, f"return {outputs}", "}"])


def child_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def seconds(tenon: str, model: Path) -> float:
    """The least processor time of a few runs."""
    command = [tenon, "explain", str(model), "--backends", "example", "--opt-level", "0"]
    command += ["--pass-option", "verify=false"]
    env = {**os.environ, "TENON_PLUGIN_PATH": str(MANIFESTS)}
    times = []
    for _ in range(RUNS):
        start = child_seconds()
        subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
        times.append(child_seconds() - start)
    return min(times)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sizes = [int(size) for size in sys.argv[2:]] or [10_000, 100_000]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.txt"
        for node in (chain, ladder, skips, wide):
            times = []
            for size in sizes:
                model.write_text(text(node, size))
                times.append(seconds(sys.argv[1], model))
            cells = (f"{size} nodes {took:.2f} s" for size, took in zip(sizes, times, strict=True))
            print(f"{node.__name__}: {', '.join(cells)}, ratio {times[-1] / times[0]:.1f}")


if __name__ == "__main__":
    main()
