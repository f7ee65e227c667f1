"""Tree ensembles, compared with ONNX Runtime."""

import numpy as np
import pytest
from attributes import MODES, chain, classifier, ensemble_5, regressor, tree_tables
from nodes import (
    TRANSFORMS,
    TYPES,
    assert_same,
    compare,
    compare_node,
    floats,
    grid_rows,
    node_model,
    normal,
    run_node,
    tensor,
)

AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES], ids=[*MODES, "mixed"])
def test_tree_modes(modes):
    compare_node("TreeEnsembleRegressor", grid_rows(), regressor(modes=modes))


def test_tree_thresholds_that_are_nan():
    attributes = regressor()
    attributes["nodes_values"][::2] = [np.nan] * len(attributes["nodes_values"][::2])
    compare_node("TreeEnsembleRegressor", grid_rows(), attributes)


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_tree_aggregates(aggregate, targets):
    options = {"aggregate_function": aggregate, "base_values": floats(targets)}
    compare_node("TreeEnsembleRegressor", grid_rows(), regressor(targets, low=-1) | options)


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_transforms(transform, targets):
    options = {"post_transform": transform}
    compare_node("TreeEnsembleRegressor", grid_rows(), regressor(targets) | options)
    compare_node("TreeEnsembleClassifier", grid_rows(), classifier(targets, [0]) | options)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("base_values", [None, [0.05], [0.05, -0.1]], ids=str)
@pytest.mark.parametrize("low", [0.0, -1.0])
@pytest.mark.parametrize("ids", [[0], [1], [0, 1]], ids=str)
def test_binary_tree_classifier(ids, low, base_values, transform):
    options = {"base_values": base_values, "post_transform": transform}
    compare_node("TreeEnsembleClassifier", grid_rows(), classifier(2, ids, low=low) | options)


@pytest.mark.parametrize("base_values", [None, [0.1, -0.1, 0.0]], ids=str)
def test_class_without_weights(base_values):
    attributes = classifier(3, [0, 2], low=-2) | {"base_values": base_values}
    compare_node("TreeEnsembleClassifier", grid_rows(), attributes)


@pytest.mark.parametrize("dtype", TYPES)
def test_tree_input_types_in_version_1(dtype):
    x = grid_rows(dtype)
    compare(node_model("TreeEnsembleClassifier", x, classifier(3, range(3)), version=1), [x])


@pytest.mark.parametrize("op", ["TreeEnsembleClassifier", "TreeEnsembleRegressor"])
def test_tree_attributes_as_tensors(op):
    attributes = classifier(3, range(3)) if op.endswith("Classifier") else regressor(3)
    attributes |= {"base_values": floats(3), "nodes_hitrates": attributes["nodes_values"]}
    for name in [name for name in attributes if name.endswith(("values", "weights", "hitrates"))]:
        # Single precision would lose the difference from the features.
        attributes[f"{name}_as_tensor"] = tensor(np.add(attributes.pop(name), 1e-12), np.float64)
    compare_node(op, grid_rows(np.float64), attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble_aggregates(aggregate, targets, dtype):
    attributes = ensemble_5(dtype, targets) | {"aggregate_function": aggregate}
    compare_node("TreeEnsemble", np.floor(grid_rows(dtype)), attributes)


@pytest.mark.parametrize("transform", [0, 3, 4])
def test_tree_ensemble_transforms(transform):
    attributes = ensemble_5() | {"post_transform": transform}
    compare_node("TreeEnsemble", np.floor(grid_rows()), attributes)


def test_tree_ensemble_softmax_and_logistic_have_the_codes_of_the_schema():
    """ONNX Runtime takes each for the other."""
    x = grid_rows()
    powers = np.exp(run_node("TreeEnsemble", x, ensemble_5())[0])
    for code, divisor in [(1, powers.sum(axis=1, keepdims=True)), (2, 1 + powers)]:
        found = run_node("TreeEnsemble", x, ensemble_5() | {"post_transform": code})
        assert_same(found, [powers / divisor])


def test_tree_ensemble_in_half_precision():
    [expected] = run_node("TreeEnsemble", grid_rows(), ensemble_5())
    found = run_node("TreeEnsemble", grid_rows(np.float16), ensemble_5(np.float16))
    assert_same(found, [expected.astype(np.float16)], 0)


@pytest.mark.parametrize("length", [1, 50_000])
def test_deep_tree_with_shared_children(length):
    assert run_node("TreeEnsemble", normal(9, 1), chain(length))[0].tolist() == [[2.5]] * 9


@pytest.mark.parametrize("members", [[], [0.5], [np.inf, 0.0, -2.0, 0.0, -np.inf, 0.5]], ids=str)
@pytest.mark.parametrize("missing", [0, 1])
def test_sets_of_any_numbers(missing, members):
    attributes = chain(1) | {
        "nodes_modes": tensor([6], np.uint8),
        "nodes_truenodeids": [1],
        "nodes_missing_value_tracks_true": [missing],
        "membership_values": tensor([*members, np.nan]),
        "leaf_targetids": [0, 0],
        "leaf_weights": tensor([0, 1]),
    }
    x = grid_rows()[:, :1].copy()
    expected = np.where(np.isnan(x), missing, np.isin(x, members)).astype(np.float32)
    assert_same(run_node("TreeEnsemble", x, attributes), [expected], 0)


def test_tree_that_is_one_leaf():
    attributes = {name: values[7:8] for name, values in tree_tables("target", [0]).items()}
    attributes |= {"nodes_nodeids": [0], "target_nodeids": [0], "n_targets": 1}
    compare_node("TreeEnsembleRegressor", grid_rows(), attributes)
