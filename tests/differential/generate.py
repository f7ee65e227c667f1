"""Makes one random valid model from a seed."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import oracle
from bounds import bounds
from builder import Builder, free_names, require
from onnx import helper, numpy_helper
from oracle import Feed
from recipes import RECIPES
from recipes.control import grow
from values import Value

OPSETS = [*range(7, 27), 11, 13, 13, 17, 17, 18, 18, 20, 21, 23]
MAX_STEPS = 7


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: Feed

    def write(self, folder: Path) -> None:
        """Writes the case's folder, if ONNX's checker and ONNX Runtime both take the model."""
        oracle.check(self.model)
        names = [output.name for output in self.model.graph.output]
        expected = dict(zip(names, oracle.load(self.model)(self.inputs), strict=True))
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        onnx.save(self.model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", allow_pickle=False, **self.inputs)
        np.savez(folder / "expected.npz", allow_pickle=False, **expected)
        if intervals := bounds(self.model, self.inputs):
            np.savez(folder / "bounds.npz", allow_pickle=False, **intervals)

    @staticmethod
    def read(folder: Path) -> "Case":
        return Case(onnx.load(folder / "model.onnx"), dict(np.load(folder / "inputs.npz")))


def random_case(seed: int) -> Case:
    g = Builder(seed, OPSETS[seed % len(OPSETS)])
    with np.errstate(all="ignore"):
        grow(g, RECIPES, g.between(1, MAX_STEPS))
    outputs = choose_outputs(g)
    read = free_names(g.nodes) | {output.name for output in outputs}
    inputs = [value for value in g.inputs if value.name in read or g.chance(0.2)]
    graph = helper.make_graph(
        g.nodes,
        f"seed{seed}",
        [declare_input(g, value) for value in inputs],
        [oracle.declare(value.name, value.array, free=g.chance()) for value in outputs],
        [numpy_helper.from_array(value.array, value.name) for value in g.initializers],
    )
    return Case(oracle.make_model(graph, g.opset), {value.name: value.array for value in inputs})


def choose_outputs(g: Builder) -> Sequence[Value]:
    """Most results that nothing reads, and a few inner values, inputs and constants."""
    results = {name for node in g.nodes if node.op_type != "Constant" for name in node.output}
    leaves = results - {name for node in g.nodes for name in node.input}
    outputs = [v for v in g.pool if g.chance(0.95 if v.name in leaves else 0.06)]
    outputs += [value for value in g.sums if value not in outputs]
    require(any(output.name in results for output in outputs))
    return outputs


def declare_input(g: Builder, value: Value) -> onnx.ValueInfoProto:
    free = g.chance(0.3)
    shape = [
        g.one_of(size, None, f"{value.name}_{i}") if free else size
        for i, size in enumerate(value.shape)
    ]
    return helper.make_tensor_value_info(value.name, oracle.element_type(value.dtype), shape)
