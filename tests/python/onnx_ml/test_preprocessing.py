"""Preprocessing operators, and the types that inputs may have."""

import numpy as np
import pytest
from attributes import linear, regressor, svc, svr
from nodes import (
    TYPES,
    assert_same,
    compare,
    compare_node,
    floats,
    grid_rows,
    node_model,
    normal,
    oracle,
    run_node,
)
from onnx import numpy_helper


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Scaler", {"offset": [0.5], "scale": [3.0]}),
        ("Scaler", {"offset": floats(3), "scale": floats(3, seed=1)}),
        *(("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("LinearClassifier", linear(3, 3)),
        ("SVMClassifier", svc(3)),
    ],
)
def test_input_types(op, attributes, dtype):
    x = np.vstack([3 * normal(20, 3), [0, 0, 0], [-4, -2, -1]]).astype(dtype)
    compare_node(op, x, attributes)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Binarizer", {}),
        ("Binarizer", {"threshold": 1.0}),
        ("LinearRegressor", {"coefficients": floats(3)}),
        ("SVMRegressor", svr()),
        ("TreeEnsembleRegressor", regressor()),
    ],
)
def test_input_types_that_onnx_runtime_lacks(op, attributes, dtype):
    x = grid_rows(np.int32).astype(np.float32)
    [expected] = oracle(node_model(op, x, attributes)).run(None, {"X": x})
    expected = expected.astype(dtype) if op == "Binarizer" else expected
    assert_same(run_node(op, x.astype(dtype), attributes), [expected])


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("missing", [np.nan, 0.5, None, -1])
def test_imputer(missing, count):
    if isinstance(missing, int):
        x, other_type = grid_rows(np.int64), np.int32
        attributes = {"replaced_value_int64": missing, "imputed_value_int64s": [7, 8, 9][:count]}
    else:
        x, other_type = grid_rows(), np.float64
        attributes = {"replaced_value_float": missing, "imputed_value_floats": floats(count)}
    compare_node("Imputer", x, attributes)
    [expected] = run_node("Imputer", x, attributes)
    found = run_node("Imputer", x.astype(other_type), attributes)
    assert_same(found, [expected.astype(other_type)], 0)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(4,), (5, 4), (0, 4), (2, 3, 4)], ids=str)
def test_array_feature_extractor(shape, dtype):
    x = (9 * normal(*shape)).astype(dtype)
    for indices in (2, [[3, 0], [0, 1]]):
        constant = numpy_helper.from_array(np.array(indices), "indices")
        compare(node_model("ArrayFeatureExtractor", x, {}, [constant]), [x])
