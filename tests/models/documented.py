"""`write LABELS` saves a model with every kind of metadata; `compare FILE...` finds it again."""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write(labels):
    node = helper.make_node("MatMul", ["x", "w"], ["y"], name="dense", doc_string="The only layer")
    helper.set_metadata_props(node, {"source": "net.py:3"})
    x, y = (helper.make_tensor_value_info(it, TensorProto.FLOAT, ["n", 2], it * 9) for it in "xy")
    w = numpy_helper.from_array(np.array([[1, 2], [3, 4]], np.float32), "w")
    graph = helper.make_graph([node], "net", [x], [y], [w], doc_string="The graph")
    helper.set_metadata_props(graph, {"kind": "linear"})
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    model.doc_string, model.model_version, model.domain = "Two lines\nof text", 7, "org.example"
    model.producer_name, model.producer_version = "trainer", "2.1"
    helper.set_model_props(model, {"labels": labels, "empty": "", "a": "last"})
    onnx.save(model, "m.onnx")
    np.savez("data.npz", x=np.random.default_rng(0).random((4, 2), np.float32))


def metadata(path):
    onnx.checker.check_model(path)
    model = onnx.load(path)
    graph = model.graph
    parts = [model, graph, *graph.input, *graph.output]
    parts += [node for node in graph.node if node.name == "dense"]
    return (
        [(part.doc_string, [(it.key, it.value) for it in part.metadata_props]) for part in parts],
        (
            model.model_version,
            model.domain,
            model.producer_name,
            model.producer_version,
            graph.name,
        ),
    )


if sys.argv[1] == "write":
    write(sys.argv[2])
else:
    for path in sys.argv[2:]:
        assert metadata(path) == metadata("m.onnx"), (path, metadata(path))
