"""Models of one `ai.onnx.ml` node, and their comparison with ONNX Runtime."""

import numpy as np
import onnxruntime
import tenon
from onnx import helper, numpy_helper

TYPES = [np.float32, np.float64, np.int32, np.int64]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
VERSIONS = {"TreeEnsemble": 5, "TreeEnsembleClassifier": 3, "TreeEnsembleRegressor": 3}
# Few values, so that features often equal thresholds.
GRID = [-np.inf, -2.0, -1.0, -0.0, 0.0, 0.5, 1.0, 3.0, np.inf]


def oracle(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options)


def assert_same(found, expected, tolerance=2e-5):
    for got, wanted in zip(found, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def compare(model, batches):
    ours, theirs = tenon.InferenceSession(model, threads=2), oracle(model)
    for x in batches:
        assert_same(ours.run(None, {"X": x}), theirs.run(None, {"X": x}))


def node_model(op, x, attributes, constants=(), version=None):
    """One node called `culprit`, for inputs of the type of `x` and of any shape."""
    outputs = ["label", "scores"] if op.endswith("Classifier") else ["Y"]
    inputs = ["X", *(constant.name for constant in constants)]
    node = helper.make_node(op, inputs, outputs, "culprit", domain="ai.onnx.ml", **attributes)
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [node],
        "graph",
        [helper.make_tensor_value_info("X", element, None)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        constants,
    )
    domains = {"": 21, "ai.onnx.ml": version or VERSIONS.get(op, 1)}
    opsets = [helper.make_opsetid(*domain) for domain in domains.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def run_node(op, x, attributes, constants=()):
    return tenon.InferenceSession(node_model(op, x, attributes, constants)).run(None, {"X": x})


def compare_node(op, x, attributes):
    """On the rows of `x`, and on its first row with one axis."""
    # ONNX Runtime's probit loses digits near one half.
    tolerance = 2e-3 if attributes.get("post_transform") in ("PROBIT", 4) else 2e-5
    model = node_model(op, x, attributes)
    ours, theirs = tenon.InferenceSession(model, threads=2), oracle(model)
    # ONNX Runtime's trees refuse to read past the first feature of an input with one axis.
    for given, same in [(x, x), (x[0], x[:1] if op.startswith("Tree") else x[0])]:
        assert_same(ours.run(None, {"X": given}), theirs.run(None, {"X": same}), tolerance)


def tensor(values, dtype=np.float32):
    return numpy_helper.from_array(np.array(values, dtype))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def floats(count, seed=0):
    return normal(count, seed=seed).tolist()


def grid_rows(dtype=np.float32):
    values = [*GRID, np.nan] if np.issubdtype(dtype, np.floating) else range(-3, 5)
    return np.random.default_rng(1).choice(values, (203, 3)).astype(dtype)
