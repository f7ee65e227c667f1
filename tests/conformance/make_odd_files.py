"""Writes models that ONNX's own library makes but its tests lack: make_odd_files.py FOLDER.

FOLDER/ordinary holds cases that must pass, with values worked out by NumPy. FOLDER/bad holds cases
that must be refused.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Edit = Callable[[onnx.ModelProto], object]

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
W = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
Y = np.maximum(X @ W, 0)


def port(name: str, *shape: int | str | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def write(folder: Path, edit: Edit = lambda _: None, x: NDArray[Any] = X, **saving: Any) -> None:
    """Writes the case `y = Relu(x @ w)`, after an edit."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], "dense"),
        helper.make_node("Relu", ["product"], ["y"], "relu"),
    ]
    weights = [numpy_helper.from_array(W, "w")]
    graph = helper.make_graph(nodes, "g", [port("x", 2, 3)], [port("y", 2, 4)], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    edit(model)
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", **saving)
    np.savez_compressed(folder / "inputs.npz", x=x)
    np.savez(folder / "expected.npz", y=Y)


def unname(model: onnx.ModelProto) -> None:
    for node in model.graph.node:
        node.name = ""


def call_function(model: onnx.ModelProto) -> None:
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    default = helper.make_attribute("alpha", 0.0)
    function = helper.make_function("own", "Relu", ["a"], ["b"], [leaky], model.opset_import)
    function.attribute_proto.append(default)
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.graph.node[1].domain = "own"


def make_sparse(model: onnx.ModelProto) -> None:
    values, indices = W[W != 0], np.argwhere(W)
    parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, W.shape))
    model.graph.initializer.pop()


def dequantize_int4(model: onnx.ModelProto) -> None:
    packed = helper.make_tensor("packed", onnx.TensorProto.INT4, W.shape, W.astype(np.int8))
    model.graph.initializer[0].CopyFrom(packed)
    model.graph.initializer.append(numpy_helper.from_array(np.float32(1), "one"))
    model.graph.node.insert(0, helper.make_node("DequantizeLinear", ["packed", "one"], ["w"]))
    model.opset_import[0].version = 21


def point_outside(model: onnx.ModelProto) -> None:
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../weights")
    model.graph.initializer[0].ClearField("raw_data")


def use_unknown_operators(model: onnx.ModelProto) -> None:
    model.graph.node[0].domain = "com.example"
    model.graph.node[1].op_type = "Rectify"
    model.opset_import.append(helper.make_opsetid("com.example", 3))


def close_cycle(model: onnx.ModelProto) -> None:
    model.graph.node[0].input[0] = "y"


TYPED = helper.make_tensor("w", onnx.TensorProto.FLOAT, W.shape, W.flatten())
SEQUENCE = helper.make_tensor_sequence_value_info("x", onnx.TensorProto.FLOAT, None)

ORDINARY: dict[str, Edit] = {
    "out_of_order": lambda m: m.graph.node.reverse(),
    "unnamed": unname,
    "initializer_as_input": lambda m: m.graph.input.insert(0, port("w", 3, 4)),
    "unused_opset": lambda m: m.opset_import.append(helper.make_opsetid("com.example", 99)),
    "free_dimensions": lambda m: m.graph.input[0].CopyFrom(port("x", -1, "?")),
    "one_symbol_twice": lambda m: m.graph.input[0].CopyFrom(port("x", "n", "n")),
    "wrong_output_shape": lambda m: m.graph.output[0].CopyFrom(port("y", 7)),
    "typed_field": lambda m: m.graph.initializer[0].CopyFrom(TYPED),
    "function": call_function,
    "sparse": make_sparse,
    "int4": dequantize_int4,
}

BAD: dict[str, Edit] = {
    "unknown_operators": use_unknown_operators,
    "unknown_attribute": lambda m: m.graph.node[1].attribute.append(helper.make_attribute("k", 1)),
    "cycle": close_cycle,
    "short_data": lambda m: m.graph.initializer[0].dims.append(2),
    "huge_shape": lambda m: m.graph.initializer[0].dims.extend([2**40, 2**40]),
    "outside_folder": point_outside,
    "future_opset": lambda m: m.opset_import[0].CopyFrom(helper.make_opsetid("", 999)),
    "sequence_input": lambda m: m.graph.input[0].CopyFrom(SEQUENCE),
}


def main(root: Path) -> None:
    for kind, edits in (("ordinary", ORDINARY), ("bad", BAD)):
        for name, edit in edits.items():
            write(root / kind / name, edit)
    (root / "bad/weights").write_bytes(W.tobytes())
    write(root / "ordinary/fortran_order", x=np.asfortranarray(X))
    write(root / "ordinary/big_endian", x=X.astype(">f4"))
    write(root / "ordinary/external", save_as_external_data=True, size_threshold=0)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
