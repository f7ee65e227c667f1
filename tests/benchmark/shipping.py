"""ONNX Runtime's tools that people put a model through. Each takes a file and writes another."""

from pathlib import Path

import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer
from onnxruntime.transformers import float16, optimizer


def transformer_optimiser(source: Path, result: Path) -> None:
    """It finds the number of heads and the width by itself."""
    optimizer.optimize_model(str(source), model_type="bert").save_model_to_file(str(result))


def extended_level(source: Path, result: Path) -> None:
    settings = ort.SessionOptions()
    settings.optimized_model_filepath = str(result)
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    ort.InferenceSession(source, settings)


def int4(source: Path, result: Path, form: str = "QOperator") -> None:
    """`form` is `QDQ` for a blocked `DequantizeLinear`, which needs opset 21."""
    tool = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        onnx.version_converter.convert_version(onnx.load(source), 21),
        quant_format=quantization.QuantFormat[form],
        accuracy_level=4,
        is_symmetric=True,
        block_size=32,
    )
    tool.process()
    onnx.save(tool.model.model, result)


def f16(source: Path, result: Path) -> None:
    converted = float16.convert_float_to_float16(onnx.load(source), keep_io_types=True)
    onnx.save(converted, result)


def dynamic_int8(source: Path, result: Path, form: str = "QUInt8") -> None:
    """The quantiser stumbles over the shapes that PyTorch's exporter records."""
    model = onnx.load(source)
    model.graph.ClearField("value_info")
    quantization.quantize_dynamic(model, result, weight_type=quantization.QuantType[form])
