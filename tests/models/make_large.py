"""Writes a model whose external data passes 2 GiB into the current folder, as a sparse file."""

import numpy as np
import onnx
from onnx import TensorProto, helper

ROWS, COLUMNS = 600_000, 1024

with open("weights", "wb") as weights:
    weights.seek((ROWS - 1) * COLUMNS * 4)
    weights.write(np.full(COLUMNS, 7, np.float32).tobytes())
table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=[ROWS, COLUMNS])
table.data_location = TensorProto.EXTERNAL
table.external_data.add(key="location", value="weights")
graph = helper.make_graph(
    [helper.make_node("Gather", ["table", "rows"], ["y"])],
    "large",
    [helper.make_tensor_value_info("rows", TensorProto.INT64, [2])],
    [helper.make_tensor_value_info("y", TensorProto.FLOAT, [2, COLUMNS])],
    [table],
)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "large.onnx")
np.savez("in.npz", rows=np.array([0, ROWS - 1]))
