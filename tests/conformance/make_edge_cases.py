#!/usr/bin/env python3
"""Write seeded cases that ONNX's own tests lack: make_edge_cases.py OUT_DIR.

They hold every element type, NaN and infinities, odd windows, constant weights, and operators
between convolutions, where a backend may have changed the layout. Each case is a folder with
model.onnx, inputs.npz and expected.npz.
"""

import itertools
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

FLOATS = ["f2", "f4", "f8"]
SIGNED = ["i1", "i2", "i4", "i8"]
UNSIGNED = ["u1", "u2", "u4", "u8"]
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
ALL = [*NUMBERS, "?"]
SUMMED = [*FLOATS, "i4", "i8", "u4", "u8"]
RNG = np.random.default_rng(0)


class Case:
    """A model under construction. Its outputs are those of its last node."""

    def __init__(self, name: str, oracle: str = "reference") -> None:
        self.name, self.oracle = name, oracle
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.feed: dict[str, np.ndarray] = {}

    def input(self, array: np.ndarray) -> str:
        name = f"x{len(self.feed)}"
        self.feed[name] = array
        return name

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, op: str, *operands: Any, results: int = 1, **attributes: Any) -> str:
        """An array becomes an input, a list a constant, and a text names a value."""
        inputs = [
            x if isinstance(x, str) else self.constant(x) if isinstance(x, list) else self.input(x)
            for x in operands
        ]
        outputs = [f"y{len(self.nodes)}_{index}" for index in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, outputs[0], **attributes))
        return outputs[0]

    def write(self, folder: Path) -> None:
        names = list(self.nodes[-1].output)
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        graph = helper.make_graph(self.nodes, self.name, ports(self.feed), outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
        if self.oracle == "reference":
            results: Any = ReferenceEvaluator(model).run(None, self.feed)
        else:
            results = ort.InferenceSession(model.SerializeToString()).run(None, self.feed)
        expected = dict(zip(names, map(np.asarray, results), strict=True))
        del model.graph.output[:]
        model.graph.output.extend(ports(expected))
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", allow_pickle=False, **self.feed)
        np.savez(folder / "expected.npz", allow_pickle=False, **expected)


def ports(arrays: dict[str, np.ndarray]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]


def single(op: str, label: object, *operands: Any, **attributes: Any) -> Case:
    case = Case(f"{op}_{label}".replace("?", "bool"))
    case.node(op, *operands, **attributes)
    return case


def edges(dtype: str) -> np.ndarray:
    """The values at which kernels go wrong, enough of them to reach a vectorised loop."""
    if dtype == "?":
        return np.array([False, True])
    if dtype in FLOATS:
        sizes = [0, 1e-3, 0.5, 1, 1.5, 2.5, 3, 7, np.inf]
        return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)
    limits = np.iinfo(dtype)
    small = [0, 1, 2, 3, 7, 8, 63, 64, 100] + ([-1, -2, -7] if limits.min else [])
    return np.array([*small, limits.min + 1, limits.max], dtype)


def noise(shape: Sequence[int], dtype: str = "f4") -> np.ndarray:
    if dtype in FLOATS:
        return RNG.uniform(-1, 1, shape).astype(dtype)
    return RNG.integers(-3 if dtype in SIGNED else 0, 2 if dtype == "?" else 4, shape).astype(dtype)


def elementwise() -> Iterator[Case]:
    floating = """Floor Ceil Round Exp Log Sqrt Reciprocal Erf Sin Cos Tan Asin Acos Atan Sinh Cosh
        Tanh Asinh Acosh Atanh IsNaN Sigmoid LeakyRelu Elu HardSigmoid HardSwish Softplus"""
    unary = {op: FLOATS for op in floating.split()}
    unary |= {"Abs": NUMBERS, "Sign": NUMBERS, "BitwiseNot": INTEGERS}
    unary |= {"Neg": FLOATS + SIGNED, "Relu": FLOATS + SIGNED}
    for op, dtypes in unary.items():
        yield from (single(op, dtype, edges(dtype)) for dtype in dtypes)
    arithmetic = ["Add", "Sub", "Mul", "Min", "Max", "Less", "GreaterOrEqual", "Equal"]
    binary = {op: NUMBERS for op in arithmetic}
    binary |= {"BitwiseAnd": INTEGERS, "BitwiseXor": INTEGERS, "Pow": FLOATS, "Div": FLOATS}
    for op, dtypes in binary.items():
        yield from (single(op, dtype, edges(dtype)[:, None], edges(dtype)) for dtype in dtypes)
    for dtype in NUMBERS:
        x = edges(dtype)[np.isfinite(edges(dtype))]
        yield single("Mod", f"{dtype}_fmod", x[:, None], x[x != 0], fmod=1)
        if dtype in INTEGERS:
            yield single("Mod", dtype, x[:, None], x[x != 0])
            yield single("Div", dtype, x[:-2, None], x[x != 0])
    for dtype, way in itertools.product(UNSIGNED, ["LEFT", "RIGHT"]):
        yield single(
            "BitShift", f"{dtype}_{way}", edges(dtype)[:, None], edges(dtype), direction=way
        )
    for dtype in ALL:
        x = edges(dtype)
        yield single("Where", dtype, edges("?")[:, None], x, x[::-1].copy())
        yield single("Cast", f"{dtype}_to_bool", x, to=onnx.TensorProto.BOOL)
        yield single("Cast", f"{dtype}_to_f2", noise([5], dtype), to=onnx.TensorProto.FLOAT16)
    for op in ["Less", "GreaterOrEqual", "Equal"]:
        case = Case(f"Not_{op}")
        case.node("Not", case.node(op, edges("f4")[:, None], edges("f4")))
        yield case
    for dtype in FLOATS:
        case = Case(f"Clip_{dtype}")
        bounds = [case.constant(np.array(bound, dtype)) for bound in (-1, 2)]
        case.node("Clip", edges(dtype), *bounds)
        yield case


def reductions() -> Iterator[Case]:
    for op, dtype in itertools.product(["ReduceSum", "ReduceProd"], SUMMED):
        yield single(op, dtype, noise([2, 3, 4], dtype), [0, 2], keepdims=0)
    for op, dtype in itertools.product(["ReduceMax", "ReduceMin"], [*SUMMED, "i1", "u1", "?"]):
        pairs = np.stack(np.meshgrid(edges(dtype), edges(dtype)), axis=1)
        yield single(op, dtype, pairs, [1])
    for op, dtype, last in itertools.product(["ArgMax", "ArgMin"], NUMBERS, [0, 1]):
        x = np.concatenate([noise([3, 9], dtype), np.zeros([1, 9], dtype)])
        yield single(op, f"{dtype}_{last}", x.round(), axis=1, select_last_index=last)
    for dtype, exclusive, reverse in itertools.product(SUMMED, [0, 1], [0, 1]):
        label, axis = f"{dtype}_{exclusive}{reverse}", np.array(1)
        yield single(
            "CumSum", label, noise([2, 5, 3], dtype), axis, exclusive=exclusive, reverse=reverse
        )
    for dtype, largest in itertools.product(NUMBERS, [0, 1]):
        x = noise([2, 9, 3], dtype).round()
        yield single("TopK", f"{dtype}_{largest}", x, [4], results=2, axis=1, largest=largest)
    for dtype in SUMMED:
        yield single("MatMul", dtype, noise([2, 1, 3, 4], dtype), noise([3, 4, 5], dtype))


def movement() -> Iterator[Case]:
    for dtype in ALL:
        x = noise([3, 4, 5], dtype)
        yield single("Slice", dtype, x, [2, 1], [-9, 4], [0, 2], [-2, 2])
        yield single("Transpose", dtype, x, perm=[2, 0, 1])
        yield single("Expand", dtype, x[:, :1], [2, 3, 4, 5])
        yield single("Tile", dtype, x, [2, 1, 3])
        yield single("Concat", dtype, x, x[:, :2], axis=1)
        yield single("Split", dtype, x, [1, 3], results=2, axis=1)
        yield single("Pad", dtype, x, [1, 0, 2, 0, 3, 1], np.array(edges(dtype)[-1]))
        for mode in ["constant", "reflect", "edge", "wrap"]:
            yield single("Pad", f"{dtype}_{mode}", x, [1, 0, 2, 0, 3, 1], mode=mode)
        yield single("Gather", dtype, x, np.array([[0, -1], [-4, 3]], "i4"), axis=1)
        yield single("Gather", f"{dtype}_scalar", x, np.array(-2), axis=2)
        yield single("GatherElements", dtype, x, noise([3, 2, 5], "i8"), axis=1)
        yield single("GatherND", dtype, x, noise([3, 2, 2], "i8"), batch_dims=1)
        yield single("ScatterND", dtype, x, np.array([[-1, 0], [0, -2]]), noise([2, 5], dtype))
    for dtype, how in itertools.product(["f2", "f4", "i4", "u1"], ["add", "mul", "max", "min"]):
        x, label = noise([4, 5, 6], dtype), f"{dtype}_{how}"
        repeated = np.array([[0, 1], [-1, 2], [0, -4]])
        yield single("ScatterND", label, x, repeated, noise([3, 6], dtype), reduction=how)
        for shape in ([4, 3, 6], [2, 3, 4]):
            places, updates = noise(shape, "i8"), noise(shape, dtype)
            yield single(
                "ScatterElements", f"{label}_{shape[0]}", x, places, updates, axis=1, reduction=how
            )


def windows() -> Iterator[Case]:
    def draw(low: int, high: int, count: int) -> list[int]:
        return [int(size) for size in RNG.integers(low, high + 1, count)]

    for op, index in itertools.product(
        ["Conv", "ConvTranspose", "MaxPool", "AveragePool"], range(40)
    ):
        case, axes = Case(f"{op}_{index}", "onnxruntime"), [2, 2, 1, 3][index % 4]
        kernel, pads = draw(2, 3, axes), draw(0, 1, axes)
        options: dict[str, Any] = {"strides": draw(1, 2, axes), "kernel_shape": kernel}
        options["pads"] = pads + (pads if index % 3 else draw(0, 1, axes))
        options["dilations"] = draw(1, 2 if index % 5 < 2 else 1, axes)
        x = noise([2, 4, *draw(5, 9, axes)])
        if op.startswith("Conv"):
            group = int(RNG.choice([1, 1, 2, 4]))
            weight = noise([8, 4 // group, *kernel] if op == "Conv" else [4, 8 // group, *kernel])
            if op == "ConvTranspose":
                options["output_padding"] = [int(RNG.integers(size)) for size in options["strides"]]
            parameters = [weight, noise([8])][: 1 + index % 2]
            operands = parameters if index % 7 == 0 else map(case.constant, parameters)
            case.node(op, x, *operands, group=group, **options)
        else:
            if op == "AveragePool":
                options["count_include_pad"] = int(RNG.integers(2))
            case.node(op, x, ceil_mode=int(RNG.integers(2)), **options)
        yield case


def layouts() -> Iterator[Case]:
    """Each step takes a convolution's [2, 4, 6, 5] result. Lists are constants."""
    row, plane = noise([5]), noise([4, 1, 1])
    steps: list[tuple[str, list[Any], dict[str, Any]]] = [
        ("Add", [row], {}),
        ("Mul", [noise([1, 4, 1, 1])], {}),
        ("Sub", [list(plane)], {}),
        ("Mul", [list(row)], {}),
        ("PRelu", [list(plane)], {}),
        ("Concat", [noise([2, 3, 6, 5])], {"axis": 1}),
        ("Concat", [list(noise([2, 4, 2, 5]))], {"axis": 2}),
        ("Slice", [[1, 4], [3, 0], [1, 3], [1, -2]], {}),
        ("Split", [[1, 3]], {"axis": 1, "results": 2}),
        ("Pad", [[0, 1, 2, 0, 0, 0, 1, 3]], {}),
        ("Pad", [[0, 0, 2, 0, 0, 0, 1, 3]], {"mode": "reflect"}),
        ("Tile", [[1, 2, 1, 3]], {}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}),
        ("Transpose", [], {"perm": [0, 3, 2, 1]}),
        ("Reshape", [[2, 8, 3, 5]], {}),
        ("Softmax", [], {"axis": 1}),
        ("LogSoftmax", [], {"axis": 2}),
        ("ReduceMean", [[2, 3]], {}),
        ("ReduceSum", [[2]], {"keepdims": 0}),
        ("ReduceMax", [[0, 3]], {"keepdims": 0}),
        ("ArgMax", [], {"axis": 3, "keepdims": 0}),
        ("CumSum", [np.array(1)], {}),
        ("TopK", [[2]], {"axis": 1, "results": 2}),
        ("Gather", [[3, 0]], {"axis": 1}),
        ("InstanceNormalization", [list(row[:4]), list(row[1:])], {}),
        ("LayerNormalization", [list(row), list(row)], {}),
        ("BatchNormalization", [row[:4], row[1:], row[:4], row[1:] + 2], {}),
        ("MatMul", [list(noise([5, 3]))], {}),
        ("Resize", ["", list(np.array([1, 1, 2, 2], "f4"))], {}),
        ("Resize", ["", list(np.array([1, 1, 2, 2], "f4"))], {"mode": "linear"}),
    ]
    for index, (op, operands, attributes) in enumerate(steps):
        case = Case(f"after_conv_{op}_{index}", "onnxruntime")
        image = case.node("Conv", noise([2, 3, 6, 5]), list(noise([4, 3, 1, 1])))
        case.node(op, case.node("Tanh", image), *operands, **attributes)
        yield case


def main(root: Path) -> None:
    warnings.simplefilter("ignore")
    ort.set_default_logger_severity(3)
    for family in (elementwise, reductions, movement, windows, layouts):
        for case in family():
            case.write(root / case.name)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
