"""Makes one random valid model from a seed."""

import copy
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import oracle
from bounds import bounds
from builder import Builder, free_names, require
from onnx import helper, numpy_helper
from oracle import Array, Feed
from recipes import RECIPES
from recipes.control import grow
from resized import Request, requests
from values import Value

OPSETS = [*range(7, 27), 11, 13, 13, 17, 17, 18, 18, 20, 21, 23]
MAX_STEPS = 7


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: Feed
    # Inputs of other sizes, which one session runs in order.
    requests: list[Request] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        """Writes the case's folder, if ONNX's checker and ONNX Runtime both take the model."""
        oracle.check(self.model)
        shutil.rmtree(folder, ignore_errors=True)
        write_request(self.model, oracle.load(self.model), Request(self.inputs, True), folder)
        onnx.save(self.model, folder / "model.onnx")
        free = copy.deepcopy(self.model)
        for port in [*free.graph.input, *free.graph.output]:
            port.type.tensor_type.ClearField("shape")
        run = oracle.load(free)
        for index, request in enumerate(self.requests):
            write_request(free, run, request, folder / "requests" / str(index))

    @staticmethod
    def read(folder: Path) -> "Case":
        def inputs(path: Path) -> Feed:
            return dict(np.load(path / "inputs.npz"))

        paths = sorted(folder.glob("requests/*"), key=lambda path: int(path.name))
        others = [Request(inputs(path), (path / "expected.npz").exists()) for path in paths]
        return Case(onnx.load(folder / "model.onnx"), inputs(folder), others)


def write_request(
    model: onnx.ModelProto, run: Callable[[Feed], list[Array]], request: Request, folder: Path
) -> None:
    folder.mkdir(parents=True)
    np.savez(folder / "inputs.npz", allow_pickle=False, **request.inputs)
    if request.is_sound:
        names = [output.name for output in model.graph.output]
        expected = dict(zip(names, run(request.inputs), strict=True))
        np.savez(folder / "expected.npz", allow_pickle=False, **expected)
        if intervals := bounds(model, request.inputs):
            np.savez(folder / "bounds.npz", allow_pickle=False, **intervals)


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
    feed = {value.name: value.array for value in inputs}
    with np.errstate(all="ignore"):
        return Case(oracle.make_model(graph, g.opset), feed, requests(g, feed))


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
