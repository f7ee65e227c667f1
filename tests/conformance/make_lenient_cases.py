"""Writes cases that ONNX leaves open and ONNX Runtime answers: make_lenient_cases.py FOLDER.

Exporters write all of these: pools that do not fit their input, empty operands of a Concat, bounds
of a Slice at the ends of their type, and scalars that are given with an axis.
"""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Tensors = dict[str, NDArray[Any]]

RANDOM = np.random.default_rng(7)


@dataclass
class Case:
    nodes: list[onnx.NodeProto]
    inputs: Tensors
    constants: Tensors = field(default_factory=dict)
    opset: int = 19

    def write(self, folder: Path) -> None:
        """An input named `scalar` is declared as one. All others have free sizes."""
        ports = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                [] if name == "scalar" else [None] * array.ndim,
            )
            for name, array in self.inputs.items()
        ]
        names = list(self.nodes[-1].output)
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        constants = [numpy_helper.from_array(v, name) for name, v in self.constants.items()]
        graph = helper.make_graph(self.nodes, "g", ports, outputs, constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        results = ort.InferenceSession(model.SerializeToString(), options).run(None, self.inputs)
        folder.mkdir(parents=True)
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", allow_pickle=False, **self.inputs)
        np.savez(
            folder / "expected.npz", allow_pickle=False, **dict(zip(names, results, strict=True))
        )


def floats(*shape: int) -> NDArray[Any]:
    return RANDOM.normal(size=shape).astype(np.float32)


def pool(op: str, opset: int, x: NDArray[Any], outputs: int = 1, **attributes: Any) -> Case:
    return Case(
        [helper.make_node(op, ["x"], ["y", "i"][:outputs], **attributes)], {"x": x}, {}, opset
    )


def large_windows() -> Iterator[Case]:
    """The first spatial axis is shorter than the window, by less than a stride or by more."""
    windows = [(3, 3, 0), (5, 4, 1), (3, 1, 0), (6, 2, 1)]
    for (taps, stride, pad), ceil_mode in itertools.product(windows, [0, 1]):
        x = floats(2, 3, 2, 7)
        window: dict[str, Any] = {
            "kernel_shape": [taps, 2],
            "strides": [stride, 2],
            "pads": [pad, 0, 0, 0],
            "ceil_mode": ceil_mode,
        }
        yield pool("MaxPool", 12, x, **window)
        yield pool("MaxPool", 12, x, outputs=2, **window)
        yield pool("LpPool", 18, x, **window)
        for opset, counts in itertools.product([11, 19], [0, 1]):
            yield pool("AveragePool", opset, x, count_include_pad=counts, **window)
    for op, shape in itertools.product(["MaxPool", "AveragePool"], [(1, 2, 3), (1, 2, 3, 3, 3)]):
        x, axes = floats(*shape), len(shape) - 2
        yield pool(op, 11, x, kernel_shape=[4] * axes, strides=[2] * axes, auto_pad="VALID")
        yield pool(op, 19, x, kernel_shape=[3] * axes, strides=[4] * axes, dilations=[2] * axes)


def quantized_windows() -> Iterator[Case]:
    """Nine taps and a multiple of 36 keep each average whole."""
    constants: Tensors = {"s": np.array(1, np.float32), "z": np.array(0, np.uint8)}
    for height, ceil_mode, counts in itertools.product([2, 5], [0, 1], [0, 1]):
        node = helper.make_node(
            "QLinearAveragePool",
            ["x", "s", "z", "s", "z"],
            ["y"],
            domain="com.microsoft",
            kernel_shape=[3, 3],
            strides=[3, 3],
            ceil_mode=ceil_mode,
            count_include_pad=counts,
        )
        x = 36 * RANDOM.integers(0, 7, (1, 2, height, 6))
        yield Case([node], {"x": x.astype(np.uint8)}, constants)


def negative_padding() -> Iterator[Case]:
    for auto_pad, width in itertools.product(["SAME_UPPER", "SAME_LOWER"], [8, 9, 10]):
        x = floats(2, 2, 6, width)
        window: dict[str, Any] = {"kernel_shape": [1, 2], "strides": [3, 5], "auto_pad": auto_pad}
        yield pool("AveragePool", 19, x, **window)
        yield pool("LpPool", 18, x, **window)
        for order in [0, 1]:
            yield pool("MaxPool", 12, x, outputs=2, storage_order=order, **window)


def empty_operands() -> Iterator[Case]:
    operands: list[tuple[list[tuple[int, ...]], int]] = [
        ([(0, 0), (2, 3)], 0),
        ([(2, 3), (0, 0), (2, 1)], 1),
        ([(0, 7), (2, 3)], 0),
        ([(0, 0, 0), (2, 3)], -1),
        ([(2, 3), (0, 4, 1), (1, 3)], 0),
        ([(0, 0), (2, 0)], 1),
        ([(0, 3), (0, 0)], 0),
    ]
    for shapes, axis in operands:
        inputs = {f"x{index}": floats(*shape) for index, shape in enumerate(shapes)}
        if len({len(shape) for shape in shapes}) > 1:
            # A shape that only the run can tell keeps shape inference from comparing the ranks.
            odd = next(name for name, array in inputs.items() if array.size == 0)
            inputs["shape"] = np.array(inputs[odd].shape)
            hiding = [helper.make_node("Reshape", [odd, "shape"], ["hidden"], allowzero=1)]
            names = ["hidden" if name == odd else name for name in inputs if name != "shape"]
        else:
            hiding, names = [], list(inputs)
        yield Case([*hiding, helper.make_node("Concat", names, ["y"], axis=axis)], inputs)
        sequence = helper.make_node("SequenceConstruct", names, ["parts"])
        joining = helper.make_node("ConcatFromSequence", ["parts"], ["y"], axis=axis)
        yield Case([*hiding, sequence, joining], inputs)


def extreme_bounds() -> Iterator[Case]:
    node = helper.make_node("Slice", ["x", "start", "end", "axis", "step"], ["y"])
    for dtype, limits in [(np.int32, np.int32), (np.int64, np.int32), (np.int64, np.int64)]:
        low, high = int(np.iinfo(limits).min), int(np.iinfo(limits).max)
        ranges = [(-1, high), (high, high), (high, low), (low, high), (3, high - 1), (3, -high)]
        for (start, end), step in itertools.product(ranges, [-1, -2, 2]):
            bounds = {"start": start, "end": end, "axis": 1, "step": step}
            constants = {name: np.array([bound], dtype) for name, bound in bounds.items()}
            yield Case([node], {"x": floats(2, 5)}, constants)


def scalars_with_axes() -> Iterator[Case]:
    x: Tensors = {"x": floats(3, 3)}
    one: Tensors = {"one": np.array(1, np.float32)}
    for shape in [(1,), (1, 1, 1)]:
        scalar: Tensors = {"scalar": np.full(shape, 0.5, np.float32)}
        yield Case([helper.make_node("Add", ["scalar", "one"], ["y"])], scalar, one)
        yield Case([helper.make_node("Mul", ["scalar", "x"], ["y"])], scalar | x)
    half: Tensors = {"scalar": np.array([0.5], np.float32)}
    yield Case([helper.make_node("Range", ["scalar", "one", "scalar"], ["y"])], half, one)
    yield Case([helper.make_node("Clip", ["x", "scalar"], ["y"])], half | x)
    pads: Tensors = {"pads": np.array([1, 0, 0, 1])}
    yield Case([helper.make_node("Pad", ["x", "pads", "scalar"], ["y"])], half | x, pads)
    for op in ["Gather", "Trilu", "CumSum"]:
        index: Tensors = {"scalar": np.array([1])}
        yield Case([helper.make_node(op, ["x", "scalar"], ["y"])], index | x)


def main(root: Path) -> None:
    ort.set_default_logger_severity(3)
    kinds = [
        large_windows,
        quantized_windows,
        negative_padding,
        empty_operands,
        extreme_bounds,
        scalars_with_axes,
    ]
    for kind in kinds:
        for index, case in enumerate(kind()):
            case.write(root / f"{kind.__name__}_{index}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
