"""Attributes and inputs that the `onnx-ml` plugin must refuse."""

import numpy as np
import pytest
import tenon
from attributes import chain, classifier, ensemble_5, linear, regressor, svc, svr
from nodes import floats, normal, run_node, tensor
from onnx import numpy_helper


def changed(attributes, name, position, value):
    values = list(attributes[name])
    values[position] = value
    return attributes | {name: values}


TREES, CLASSES, TREES_5 = regressor(), classifier(3, [0, 1]), ensemble_5()
DAMAGE = {
    "TreeEnsembleRegressor": [
        ({"n_targets": 1}, "no trees"),
        (TREES | {"nodes_values": [1.0]}, "`nodes_values` has 1 values"),
        (TREES | {"nodes_values_as_tensor": tensor([1])}, "both `nodes_values`"),
        (TREES | {"nodes_missing_value_tracks_true": [1]}, "tracks_true` has 1 values"),
        (TREES | {"target_weights": [1.0]}, "`target_weights` has 1 values"),
        (TREES | {"base_values": [1.0, 2.0]}, "`base_values` has 2 values"),
        (TREES | {"n_targets": 0}, "`n_targets` is 0"),
        (TREES | {"n_targets": 2**62}, "`n_targets` is"),
        (TREES | {"aggregate_function": "MEDIAN"}, "MEDIAN"),
        (TREES | {"post_transform": "TANH"}, "TANH"),
        (changed(TREES, "nodes_modes", 0, "BRANCH"), "`nodes_modes` has `BRANCH`"),
        (changed(TREES, "nodes_nodeids", 1, 0), "twice"),
        (changed(TREES, "nodes_truenodeids", 0, 99), "node 99"),
        (changed(TREES, "nodes_truenodeids", 3, 0), "cycle"),
        (changed(TREES, "nodes_falsenodeids", 3, 1), "cycle"),
        (changed(TREES, "nodes_falsenodeids", 3, 3), "cycle"),
        (changed(TREES, "nodes_featureids", 0, 3), "feature 3"),
        (changed(TREES, "nodes_featureids", 0, -1), "`nodes_featureids` has -1"),
        (changed(TREES, "target_ids", 0, 1), "`target_ids` has 1"),
        (changed(TREES, "target_nodeids", 0, -5), "node -5"),
    ],
    "TreeEnsembleClassifier": [
        (CLASSES | {"classlabels_int64s": None}, "no classes"),
        (CLASSES | {"classlabels_strings": ["a", "b", "c"]}, "integer labels"),
        (CLASSES | {"base_values": [1.0]}, "`base_values` has 1 values"),
        (changed(CLASSES, "class_ids", 0, 3), "`class_ids` has 3"),
    ],
    "TreeEnsemble": [
        (TREES_5 | {"tree_roots": [27]}, "`tree_roots` has 27"),
        (TREES_5 | {"nodes_modes": tensor([7] * 27, np.uint8)}, "`nodes_modes` has 7"),
        (TREES_5 | {"nodes_modes": tensor([0] * 27)}, "`nodes_modes`"),
        (TREES_5 | {"nodes_splits": tensor([0] * 27, np.int32)}, "not floats"),
        (TREES_5 | {"membership_values": tensor([1, np.nan])}, "has 1 sets"),
        (TREES_5 | {"aggregate_function": 4}, "`aggregate_function` has 4"),
        (changed(TREES_5, "nodes_truenodeids", 0, 0), "cycle"),
        (changed(TREES_5, "nodes_truenodeids", 1, 36), "`nodes_truenodeids` has 36"),
        (changed(TREES_5, "leaf_targetids", 0, 2), "`leaf_targetids` has 2"),
        (chain(1000) | {"tree_roots": [0] * 1000}, "share so many nodes"),
    ],
    "LinearClassifier": [
        (linear(3, 3) | {"coefficients": floats(8)}, "`coefficients` has 8 values"),
        (linear(3, 3) | {"coefficients": floats(12)}, "3 features"),
        (linear(3, 2), "`intercepts` has 3 values"),
    ],
    "LinearRegressor": [
        ({"coefficients": floats(3), "targets": 0}, "0 rows"),
        ({"coefficients": floats(3), "targets": -1}, "negative"),
        ({"coefficients": floats(3), "targets": 2**62}, "`coefficients` has 3 values"),
        ({"coefficients": floats(3), "intercepts": floats(2)}, "`intercepts` has 2 values"),
    ],
    "SVMClassifier": [
        (svc(3) | {"vectors_per_class": [2**63 - 1] * 3}, "too many"),
        (svc(3) | {"vectors_per_class": [7, -2, 1]}, "negative"),
        (svc(3) | {"vectors_per_class": [3, 3]}, "`vectors_per_class` has 2 values"),
        (svc(3) | {"vectors_per_class": None}, "counts none"),
        (svc(3) | {"coefficients": floats(6)}, "`coefficients` has 6 values"),
        (svc(3) | {"rho": [1.0]}, "`rho` has 1 values"),
        (svc(3) | {"prob_a": floats(3)}, "`prob_b` has 0 values"),
        (svc(3) | {"kernel_params": [1.0]}, "`kernel_params` has 1 values"),
        (svc(3, "CUBIC"), "CUBIC"),
    ],
    "SVMRegressor": [
        (svr() | {"n_supports": 4}, "`support_vectors` has 15 values"),
        (svr() | {"n_supports": 0}, "`n_supports` is 0"),
        (svr() | {"rho": None}, "`rho` has 0 values"),
    ],
    "Scaler": [({"offset": floats(2), "scale": floats(2)}, "`offset` has 2 values")],
    "Normalizer": [({"norm": "L3"}, "L3")],
    "Imputer": [({"imputed_value_int64s": [1]}, "`imputed_value_floats` has 0 values")],
}


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [pytest.param(op, *case, id=f"{op}-{case[1]}") for op in DAMAGE for case in DAMAGE[op]],
)
def test_damaged_attributes(op, attributes, message):
    with pytest.raises(tenon.TenonError, match=f"(?s)culprit.*{message}"):
        run_node(op, normal(4, 3), attributes)


@pytest.mark.parametrize(
    ("op", "x", "attributes", "message"),
    [
        ("TreeEnsembleRegressor", normal(2, 3, 3), TREES, "one or two axes"),
        ("Binarizer", np.float32([1, np.nan]), {}, "element 1 of the input is NaN"),
        ("Imputer", np.int32([1]), {"imputed_value_int64s": [2**40]}, "does not fit"),
    ],
)
def test_unfit_inputs(op, x, attributes, message):
    with pytest.raises(tenon.TenonError, match=f"(?s)culprit.*{message}"):
        run_node(op, x, attributes)


@pytest.mark.parametrize("index", [-1, 3])
def test_index_out_of_range(index):
    constant = numpy_helper.from_array(np.array([0, index]), "indices")
    with pytest.raises(tenon.TenonError, match=f"(?s)culprit.*index {index} is out of range"):
        run_node("ArrayFeatureExtractor", normal(4, 3), {}, [constant])
