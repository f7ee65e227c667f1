"""ONNX Runtime with its optimisations off, which gives every expected value."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper

Array = NDArray[Any]
Feed = dict[str, Array]

MICROSOFT = "com.microsoft"
# ONNX Runtime's operators in ONNX's own domain, where the checker would refuse them.
UNOFFICIAL = {"SimplifiedLayerNormalization"}

ort.set_default_logger_severity(4)


class Rejected(Exception):
    """The graph cannot serve as a test: it has no oracle, or no well-defined answer."""


def element_type(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def declare(name: str, array: Array, free: bool = False) -> onnx.ValueInfoProto:
    shape = [None] * array.ndim if free else array.shape
    return helper.make_tensor_value_info(name, element_type(array.dtype), shape)


def untyped(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
    return [helper.make_empty_tensor_value_info(name) for name in names]


def make_model(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def check(model: onnx.ModelProto) -> None:
    model = copy.deepcopy(model)
    for node in model.graph.node:
        if node.op_type in UNOFFICIAL:
            node.domain = MICROSOFT
            model.opset_import.append(onnx.helper.make_opsetid(MICROSOFT, 1))
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Rejected(str(error)) from error


def load(model: onnx.ModelProto) -> Callable[[Feed], list[Array]]:
    """A function from the model's inputs to its outputs."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    # ONNX Runtime's errors have no common base but `Exception`.
    try:
        session = ort.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    except Exception as error:
        raise Rejected(str(error)) from error

    def run(feed: Feed) -> list[Array]:
        try:
            return list(session.run(None, feed))
        except Exception as error:
            raise Rejected(str(error)) from error

    return run
