"""Writes quantised models with ONNX Runtime's outputs, each as a case folder.

operators OUT        small models in the operator form that ONNX Runtime's quantiser writes
layers CASE OUT      a quantised model cut into its layers, each fed ONNX Runtime's inputs
symmetric CASE OUT   a float model quantised to symmetric int8, as TensorRT needs it
"""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper, parser
from onnxruntime import quantization as quant

Tensors = dict[str, NDArray[Any]]

# Each model's inputs, the shapes of its weights, and its nodes.
MODELS: dict[str, tuple[str, dict[str, list[int]], str]] = {
    "conv": (
        "float[1,4,6,6] x",
        {"W": [6, 2, 3, 3], "B": [6]},
        "y = Conv<group=2, pads=[1,0,1,1]>(x, W, B)",
    ),
    "matmul": ("float[2,3,8] x", {"W": [8, 5]}, "y = MatMul(x, W)"),
    "gemm": ("float[3,8] x", {"W": [5, 8], "B": [5]}, "y = Gemm<transB=1, alpha=0.5>(x, W, B)"),
    "add": ("float[2,3,4] x, float[3,1] z", {}, "y = Add(x, z)"),
    "mul": ("float[2,3,4] x, float[2,3,4] z", {}, "y = Mul(x, z)"),
    "sigmoid": ("float[40] x", {}, "y = Sigmoid(x)"),
    "leaky_relu": ("float[40] x", {}, "y = LeakyRelu<alpha=0.3>(x)"),
    "softmax": ("float[2,5,3] x", {}, "y = Softmax<axis=1>(x)"),
    "pool": ("float[1,2,6,6] x", {}, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    "global_pool": ("float[1,5,4,4] x", {}, "s = Sigmoid(x) y = GlobalAveragePool(s)"),
    "concat": ("float[2,3] x, float[2,4] z", {}, "y = Concat<axis=1>(x, z)"),
    "where": ("float[9] x, float[9] z", {}, "c = Less(x, z) y = Where(c, x, z)"),
}


class Samples(quant.CalibrationDataReader):  # type: ignore[misc]
    """One sample to calibrate on."""

    def __init__(self, inputs: Tensors) -> None:
        self.samples: Iterator[Tensors] = iter([inputs])

    def get_next(self) -> Tensors | None:
        return next(self.samples, None)


def run(model: onnx.ModelProto, inputs: Tensors, signed: bool = False) -> Tensors:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    # Its fusions change what a QDQ model computes. Integer operators need this level, though, for
    # the setting that stops their products from saturating without VNNI.
    ops = {node.op_type for node in model.graph.node}
    levels = ort.GraphOptimizationLevel
    is_qdq = "Conv" in ops
    options.graph_optimization_level = (
        levels.ORT_DISABLE_ALL if is_qdq else levels.ORT_ENABLE_EXTENDED
    )
    options.add_session_config_entry("session.x64quantprecision", "0" if signed else "1")
    session = ort.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def write(folder: Path, model: onnx.ModelProto, inputs: Tensors, expected: Tensors) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for name, tensors in [("inputs", inputs), ("expected", expected)]:
        np.savez(folder / f"{name}.npz", allow_pickle=False, **tensors)


def set_outputs(model: onnx.ModelProto, names: list[str]) -> None:
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)


def operators(out: Path) -> None:
    random = np.random.default_rng(3)
    for name, (declared, weights, nodes) in MODELS.items():
        header = '<ir_version: 8, opset_import: ["": 17]>'
        model = parser.parse_model(f"{header} g ({declared}) => (float[] y) {{ {nodes} }}")
        for weight, shape in weights.items():
            array = random.normal(size=shape).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(array, weight))
        shapes = {
            x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in model.graph.input
        }
        inputs: Tensors = {
            x: random.normal(0.5, 1, shape).astype(np.float32) for x, shape in shapes.items()
        }
        for activations in [quant.QuantType.QUInt8, quant.QuantType.QInt8]:
            path = out / f"{name}_{activations.name}" / "model.onnx"
            path.parent.mkdir(parents=True, exist_ok=True)
            onnx.save(model, path)
            quant.quantize_static(
                path,
                path,
                Samples(inputs),
                quant.QuantFormat.QOperator,
                per_channel=name != "add",
                activation_type=activations,
                extra_options={"ForceQuantizeNoInputCheck": True},
            )
            quantized = onnx.load(path)
            closing = [n for n in quantized.graph.node if "y" in n.output]
            if closing[0].op_type == "DequantizeLinear":
                set_outputs(quantized, [closing[0].input[0]])
            signed = activations == quant.QuantType.QInt8
            write(path.parent, quantized, inputs, run(quantized, inputs, signed))


def layers(case: Path, out: Path) -> None:
    model = onnx.load(case / "model.onnx")
    nodes, inputs = model.graph.node, dict(np.load(case / "inputs.npz"))
    quantizers = [n for n in nodes if n.op_type in ["QuantizeLinear", "DynamicQuantizeLinear"]]
    results = [n.output[0] for n in quantizers]
    cuts = [name for n in quantizers for name in n.output]
    # A dynamic layer reads floats, and ends where its sums are scaled.
    cuts += [n.input[0] for n in quantizers if n.op_type == "DynamicQuantizeLinear"]
    ends = [n.output[0] for n in nodes if n.op_type == "MatMulInteger"]
    for kind in ["Cast", "Mul"]:
        ends = [n.output[0] for n in nodes if n.op_type == kind and n.input[0] in ends]
    results += ends
    set_outputs(model, list(dict.fromkeys(cuts + results)))
    values = run(model, inputs)
    for node in nodes:
        node.input[:] = [f"given {name}" if name in cuts else name for name in node.input]
    for name in dict.fromkeys(cuts):
        inputs[f"given {name}"] = array = values[name]
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(f"given {name}", code, array.shape))
    set_outputs(model, results)
    write(out, model, inputs, {name: values[name] for name in results})


def symmetric(case: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    inputs = dict(np.load(case / "inputs.npz"))
    quant.quantize_static(
        case / "model.onnx",
        out / "model.onnx",
        Samples(inputs),
        per_channel=True,
        extra_options={"ActivationSymmetric": True},
    )
    model = onnx.load(out / "model.onnx")
    write(out, model, inputs, run(model, inputs))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    commands: dict[str, Any] = {"operators": operators, "layers": layers, "symmetric": symmetric}
    commands[sys.argv[1]](*map(Path, sys.argv[2:]))
