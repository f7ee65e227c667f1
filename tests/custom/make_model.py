"""Writes a model with every example operator between convolutions, and NumPy's answer to it.

Usage: make_model.py FOLDER
"""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

Array = np.ndarray[Any, np.dtype[Any]]
DOMAIN = "tenon.example"
FOOTPRINT = [1, 0, 1, 1, 1, 1, 0, 1, 0, 1, 1, 0, 0, 1, 1]


def conv(x: Array, weight: Array) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.asarray(np.einsum("nchwij,ocij->nohw", windows, weight))


def rank_filter(x: Array) -> Array:
    x = np.pad(x, [(0, 0), (0, 0), (0, 0), (2, 2)], mode="wrap")
    x = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=0.25)
    windows = sliding_window_view(x, (3, 5), axis=(2, 3))
    return np.sort(windows[..., np.array(FOOTPRINT, bool).reshape(3, 5)])[..., 6]


def answer(x: Array, weights: dict[str, Array]) -> dict[str, Array]:
    x = conv(x.astype(np.float64), weights["w1"])
    deviation = np.sqrt(x.var(axis=1, keepdims=True) + 1e-3)
    x = (x - x.mean(axis=1, keepdims=True)) / deviation * weights["scale"][:, None, None]
    x = conv(rank_filter(x), weights["w2"])
    value, gate = np.split(0.5 - x + 0.125 * x**3, 2, axis=1)
    gelu = 0.5 * gate * (1 + np.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3)))
    outputs = {"y": conv(value * gelu, weights["w3"]), "deviation": deviation}
    return {name: array.astype(np.float32) for name, array in outputs.items()}


def model(x: Array, weights: dict[str, Array], outputs: dict[str, Array]) -> onnx.ModelProto:
    def layer(x: str, weight: str, y: str) -> onnx.NodeProto:
        return helper.make_node("Conv", [x, weight], [y], f"conv_{y}", pads=[1] * 4)

    def custom(op: str, inputs: list[str], outputs: list[str], **attrs: Any) -> onnx.NodeProto:
        return helper.make_node(op, inputs, outputs, op.lower(), domain=DOMAIN, **attrs)

    def declared(name: str, array: Array) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)

    window = {"window": [3, 5], "footprint": FOOTPRINT, "borders": ["constant", "wrap"]}
    nodes = [
        layer("x", "w1", "a"),
        custom("ChannelNorm", ["a", "scale"], ["b", "deviation"], epsilon=1e-3),
        custom("RankFilter", ["b"], ["c"], rank=6, fill=0.25, **window),
        layer("c", "w2", "d"),
        custom("Polynomial", ["d"], ["e"], coefficients=[0.5, -1.0, 0.125], powers=[0, 1, 3]),
        custom("GeGlu", ["e"], ["f"], axis=1, approximate="tanh"),
        layer("f", "w3", "y"),
    ]
    graph = helper.make_graph(
        nodes,
        "custom",
        [declared("x", x)],
        [declared(name, array) for name, array in outputs.items()],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets)


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    shapes = {"w1": (16, 8, 3, 3), "w2": (16, 16, 3, 3), "w3": (4, 8, 3, 3)}
    weights = {key: random.normal(0, 0.1, shape).astype("f4") for key, shape in shapes.items()}
    weights["scale"] = random.uniform(0.5, 1.5, 16).astype("f4")
    x = random.normal(size=(2, 8, 9, 10)).astype("f4")
    outputs = answer(x, weights)
    onnx.save(model(x, weights, outputs), folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=x)
    np.savez(folder / "expected.npz", y=outputs["y"], deviation=outputs["deviation"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
