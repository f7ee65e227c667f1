"""Writes cases with negative and zero scales that ONNX Runtime answers: make_signed_cases.py OUT.

Each input's scale is a whole number and each result's an odd one, so that no result lies on a half
and the stored integers must be equal.
"""

import itertools
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from make_cases import Tensors, write
from numpy.typing import NDArray
from onnx import helper, numpy_helper, parser
from onnxruntime.quantization import QuantFormat
from onnxruntime.quantization import matmul_nbits_quantizer as nbits

RANDOM = np.random.default_rng(5)

# Float operators from `a` and `b` to `r`, which lie between dequantises and a quantise.
WRAPPED = {
    "max_pool": "r = MaxPool<kernel_shape=[2,2]>(a)",
    "average_pool": "r = AveragePool<kernel_shape=[3,3]>(a)",
    "relu": "r = Relu(a)",
    "clip": "r = Clip(a, low, high)",
    "max": "r = Max(a, b)",
    "add": "t = Add(a, b) r = Relu(t)",
    "table": "t = Abs(a) r = Neg(t)",
    "concat": "r = Concat<axis=1>(a, b)",
    "arg_max": "i = ArgMax<axis=1>(a) r = Cast<to=1>(i)",
    "conv": "v = DequantizeLinear<axis=0>(w, ws, wz) t = Conv(a, v) r = Relu(t)",
}

OPERATORS = {
    "qlinear_conv": "QLinearConv(x, xs, xz, w, ws, wz, ys, yz, bias)",
    "qlinear_matmul": "QLinearMatMul(x, xs, xz, m, zs, mz, ys, yz)",
    "qlinear_add": "com.microsoft.QLinearAdd(x, xs, xz, z, zs, xz, ys, yz)",
    "qlinear_mul": "com.microsoft.QLinearMul(x, xs, xz, z, zs, xz, ys, yz)",
    "qlinear_leaky_relu": "com.microsoft.QLinearLeakyRelu<alpha=2.0>(x, xs, xz, ys, yz)",
    "qlinear_concat": "com.microsoft.QLinearConcat<axis=1>(ys, yz, x, xs, xz, z, zs, xz)",
    "qlinear_pool": "com.microsoft.QLinearAveragePool<kernel_shape=[3,3]>(x, xs, xz, ys, yz)",
    "integer_to_float": "com.microsoft.MatMulIntegerToFloat(x, m, xs, zs, xz, mz)",
}

# The scales of the two inputs and of the result.
SCALES = [(1, -2, 5), (-1, 2, 5), (-2, -1, -5), (1, 1, -3), (0, -1, 3), (2, 0, -3), (1, -1, 0)]


def integers(dtype: type, *shape: int) -> NDArray[Any]:
    return RANDOM.integers(0 if dtype == np.uint8 else -9, 10, shape).astype(dtype)


def build(nodes: str, inputs: Tensors, constants: Tensors) -> onnx.ModelProto:
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = parser.parse_model(f"{header} g () => () {{ {nodes} }}")
    for name, array in inputs.items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, code, array.shape))
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    model.graph.output.append(helper.make_empty_tensor_value_info("y"))
    return model


def write_with_answer(folder: Path, model: onnx.ModelProto, inputs: Tensors) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options)
    write(folder, model, inputs, {"y": session.run(None, inputs)[0]})


def integer_models() -> Iterator[tuple[str, onnx.ModelProto, Tensors]]:
    for dtype, (first, second, result) in itertools.product([np.uint8, np.int8], SCALES):
        inputs = {name: integers(dtype, 1, 4, 5, 5) for name in "xz"}
        floats = {"xs": first, "zs": second, "ys": result, "low": -4, "high": 3}
        constants: Tensors = {name: np.array(value, np.float32) for name, value in floats.items()}
        constants |= {
            "xz": np.array(4, dtype),
            "yz": np.array(100 if dtype == np.uint8 else -6, dtype),
            "w": integers(np.int8, 4, 4, 2, 2),
            "ws": np.array([1, -1, 0, -2], np.float32),
            "wz": np.zeros(4, np.int8),
            "bias": integers(np.int32, 4),
            "m": integers(np.int8, 5, 3),
            "mz": np.array(0, np.int8),
        }
        opening = "a = DequantizeLinear(x, xs, xz) b = DequantizeLinear(z, zs, xz)"
        texts = {k: f"{opening} {v} y = QuantizeLinear(r, ys, yz)" for k, v in WRAPPED.items()}
        texts |= {name: f"y = {call}" for name, call in OPERATORS.items()}
        for name, nodes in texts.items():
            if result == 0 and "com.microsoft.QLinear" in nodes:
                # These kernels convert infinity to an integer, which C++ leaves undefined. Whatever
                # they store stands for zero, so only the real numbers can be compared.
                nodes = nodes.replace("y =", "stored =") + " y = DequantizeLinear(stored, ys, yz)"
            suffix = f"{np.dtype(dtype)}_{first}_{second}_{result}"
            yield f"{name}_{suffix}", build(nodes, inputs, constants), inputs


def pruned_channels(out: Path) -> None:
    """A quantise with a scale for each channel or block, one of which is zero."""
    inputs: Tensors = {"x": np.array([[0, 4, -4, 0], [0, 4, -4, 8]], np.float32)}
    for name, attributes, shape in [("axis", "axis=0", [2]), ("block", "block_size=4", [2, 1])]:
        constants: Tensors = {
            "s": np.array([0, -2], np.float32).reshape(shape),
            "z": np.full(shape, 3, np.int8),
        }
        model = build(f"y = QuantizeLinear<{attributes}>(x, s, z)", inputs, constants)
        write_with_answer(out / f"pruned_{name}", model, inputs)


def four_bits(out: Path) -> None:
    """What the symmetric 4-bit quantiser makes of a product with one pruned column."""
    weights = RANDOM.normal(size=(64, 8)).astype(np.float32)
    weights[:, 3] = 0
    inputs: Tensors = {"x": RANDOM.normal(size=(2, 64)).astype(np.float32)}
    config = nbits.DefaultWeightOnlyQuantConfig(32, is_symmetric=True, quant_format=QuantFormat.QDQ)
    model = build("y = MatMul(x, w)", inputs, {"w": weights})
    quantizer = nbits.MatMulNBitsQuantizer(model, algo_config=config)
    quantizer.process()
    model = quantizer.model.model
    floats = [t for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT]
    (scales,) = map(numpy_helper.to_array, floats)
    assert (scales < 0).any() and (scales == 0).any(), scales
    write_with_answer(out / "four_bits", model, inputs)


def main(out: Path) -> None:
    for name, model, inputs in integer_models():
        write_with_answer(out / name, model, inputs)
    pruned_channels(out)
    four_bits(out)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    logging.disable(logging.WARNING)
    ort.set_default_logger_severity(3)
    main(Path(sys.argv[1]))
