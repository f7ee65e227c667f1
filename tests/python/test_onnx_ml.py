"""The `onnx-ml` plugin, compared with ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import tenon
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, preprocessing, svm
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline

TYPES = [np.float32, np.float64, np.int32, np.int64]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
VERSIONS = {"TreeEnsemble": 5, "TreeEnsembleClassifier": 3, "TreeEnsembleRegressor": 3}
# Few values, so that features often equal thresholds.
GRID = [-np.inf, -2.0, -1.0, -0.0, 0.0, 0.5, 1.0, 3.0, np.inf]

# scikit-learn 1.9 deprecates an SVC's own probabilities, which skl2onnx reads from every SVC.
pytestmark = pytest.mark.filterwarnings("ignore:.*probability.*:FutureWarning")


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


# Models that scikit-learn trains.

CLASSIFIERS = {
    "forest": ensemble.RandomForestClassifier(11, random_state=0),
    "extra_trees": ensemble.ExtraTreesClassifier(11, random_state=0),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=5, random_state=0),
    "logistic": linear_model.LogisticRegression(),
    "linear_svc": svm.LinearSVC(random_state=0),
    "svc": svm.SVC(),
    "svc_polynomial": svm.SVC(kernel="poly"),
    "svc_probabilities": svm.SVC(probability=True, random_state=0),
}
REGRESSORS = {
    "forest": ensemble.RandomForestRegressor(11, random_state=0),
    "extra_trees": ensemble.ExtraTreesRegressor(11, random_state=0),
    "boosting": ensemble.GradientBoostingRegressor(n_estimators=10, random_state=0),
    "histogram": ensemble.HistGradientBoostingRegressor(max_iter=5, random_state=0),
    "linear": linear_model.LinearRegression(),
    "svr": svm.SVR(),
    "one_class": svm.OneClassSVM(),
}
TRAINING = normal(200, 10)
TARGET = TRAINING[:, 0] + TRAINING[:, 1] * TRAINING[:, 2]
BATCHES = [normal(rows, 10, seed=rows) for rows in (1, 7, 8, 100, 0, 1003, 1)]


def labels(classes):
    return 3 + 2 * np.digitize(TARGET, np.quantile(TARGET, np.arange(1, classes) / classes))


def convert(estimator, y, x=TRAINING, zipmap=False):
    fitted = clone(estimator).fit(x, y)
    has_zipmap = is_classifier(fitted) and not isinstance(fitted, svm.LinearSVC)
    options = {"zipmap": zipmap} if has_zipmap else None
    return to_onnx(fitted, x[:1], options=options).SerializeToString()


def with_gaps(x):
    return np.where(np.random.default_rng(2).random(x.shape) < 0.1, np.nan, x)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_trained_classifier(name, classes):
    compare(convert(CLASSIFIERS[name], labels(classes)), BATCHES)


@pytest.mark.parametrize("name", REGRESSORS)
def test_trained_regressor(name):
    compare(convert(REGRESSORS[name], TARGET), BATCHES)


@pytest.mark.parametrize("name", ["forest", "linear"])
def test_trained_regressor_with_several_targets(name):
    compare(convert(REGRESSORS[name], TRAINING[:, :3] ** 2), BATCHES)


def test_preprocessing_pipeline():
    pipeline = make_pipeline(
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        preprocessing.Normalizer(),
        preprocessing.Binarizer(threshold=0.1),
        linear_model.LogisticRegression(),
    )
    compare(convert(pipeline, labels(3), with_gaps(TRAINING)), map(with_gaps, BATCHES))


@pytest.mark.parametrize("name", ["forest", "boosting", "svc_probabilities"])
def test_results_depend_on_neither_threads_nor_batch(name):
    model, x = convert(CLASSIFIERS[name], labels(4)), normal(3001, 10)
    alone, several = (tenon.InferenceSession(model, threads=count) for count in (1, 3))
    expected = alone.run(None, {"X": x})
    for rows in (3001, 100, 5, 1):
        assert_same(several.run(None, {"X": x[:rows]}), [it[:rows] for it in expected], 0)


def test_zipmap_is_refused_with_advice():
    model = convert(CLASSIFIERS["logistic"], labels(2), zipmap=True)
    with pytest.raises(tenon.TenonError, match="zipmap"):
        tenon.InferenceSession(model)


def test_string_labels_are_refused_with_advice():
    model = convert(CLASSIFIERS["logistic"], labels(2).astype(str))
    with pytest.raises(tenon.TenonError, match="integer labels"):
        tenon.InferenceSession(model).run(None, {"X": TRAINING})


# Trees.


def tree_tables(prefix, ids, modes=MODES, low=0.0, trees=9):
    """Full trees of depth 3, in which each leaf has a weight for each of `ids`."""
    random = np.random.default_rng(3)
    nodes = [(tree, node) for tree in range(trees) for node in range(15)]
    weights = [(tree, node, target) for tree, node in nodes if node >= 7 for target in ids]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [str(random.choice(modes)) if node < 7 else "LEAF" for _, node in nodes],
        "nodes_featureids": random.integers(3, size=len(nodes)).tolist(),
        "nodes_values": random.choice(GRID, len(nodes)).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 7 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 7 else 0 for _, node in nodes],
        "nodes_missing_value_tracks_true": random.integers(2, size=len(nodes)).tolist(),
        f"{prefix}_treeids": [tree for tree, _, _ in weights],
        f"{prefix}_nodeids": [node for _, node, _ in weights],
        f"{prefix}_ids": [target for _, _, target in weights],
        f"{prefix}_weights": (random.uniform(low, 0.9, len(weights)) / trees).tolist(),
    }


def regressor(targets=1, **options):
    return tree_tables("target", range(targets), **options) | {"n_targets": targets}


def classifier(classes, ids, **options):
    return tree_tables("class", ids, **options) | {"classlabels_int64s": [5, 7, 9][:classes]}


def ensemble_5(dtype=np.float32, targets=2, trees=9):
    """Full trees of depth 2, with every mode."""
    random = np.random.default_rng(4)
    branches, leaves = 3 * trees, 4 * trees
    modes = random.permutation(np.arange(branches) % 9).clip(max=6)
    sizes = random.integers(1, 5, (modes == 6).sum())
    # ONNX Runtime takes only sets of integers, and is right only for features that are integers.
    members = [value for size in sizes for value in [*random.integers(-2, 4, size), np.nan]]
    children = np.array([[3 * tree + 1, 4 * tree, 4 * tree + 2] for tree in range(trees)]).ravel()
    return {
        "n_targets": targets,
        "tree_roots": list(range(0, branches, 3)),
        "nodes_modes": tensor(modes, np.uint8),
        "nodes_featureids": random.integers(3, size=branches).tolist(),
        "nodes_splits": tensor(random.choice(GRID, branches), dtype),
        "nodes_truenodeids": children.tolist(),
        "nodes_falsenodeids": (children + 1).tolist(),
        "nodes_trueleafs": [0, 1, 1] * trees,
        "nodes_falseleafs": [0, 1, 1] * trees,
        "nodes_missing_value_tracks_true": random.integers(2, size=branches).tolist(),
        "membership_values": tensor(members, dtype),
        "leaf_targetids": random.integers(targets, size=leaves).tolist(),
        "leaf_weights": tensor(random.integers(1, 8, leaves) / 64, dtype),
    }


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


def chain(length):
    """A tree whose every branch has the next as both its children."""
    children, is_leaf = [*range(1, length), 0], [0] * (length - 1) + [1]
    return {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_modes": tensor([0] * length, np.uint8),
        "nodes_featureids": [0] * length,
        "nodes_splits": tensor([0] * length),
        "nodes_truenodeids": children,
        "nodes_falsenodeids": children,
        "nodes_trueleafs": is_leaf,
        "nodes_falseleafs": is_leaf,
        "leaf_targetids": [0],
        "leaf_weights": tensor([2.5]),
    }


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


# Linear models and support vector machines.


def linear(scores, classes):
    return {
        "coefficients": floats(3 * scores),
        "intercepts": floats(scores, seed=1),
        "classlabels_ints": [5, 7, 9][:classes],
    }


def svc(classes, kernel="RBF", probabilities=False):
    counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    attributes = {
        "classlabels_ints": [5, 7, 9, 11][:classes],
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "vectors_per_class": counts,
        "support_vectors": floats(3 * sum(counts), seed=1),
        "coefficients": floats((classes - 1) * sum(counts), seed=2),
        "rho": floats(pairs, seed=3),
    }
    scaling = {"prob_a": floats(pairs, seed=4), "prob_b": floats(pairs, seed=5)}
    return attributes | scaling if probabilities else attributes


def svr(kernel="RBF"):
    attributes = svc(2, kernel) | {"n_supports": 5}
    return attributes | {"classlabels_ints": None, "vectors_per_class": None}


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize(("scores", "classes"), [(1, 2), (2, 2), (3, 3)])
def test_linear_classifier(scores, classes, transform):
    attributes = linear(scores, classes) | {"post_transform": transform}
    compare_node("LinearClassifier", normal(20, 3), attributes)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("targets", "intercepts"), [(1, None), (2, [0.5, 0.25])])
def test_linear_regressor(targets, intercepts, transform):
    attributes = {"coefficients": floats(3 * targets), "intercepts": intercepts}
    attributes |= {"targets": targets, "post_transform": transform}
    compare_node("LinearRegressor", normal(20, 3), attributes)


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", KERNELS)
def test_svm_classifier_kernels(kernel, classes, probabilities):
    compare_node("SVMClassifier", normal(20, 3), svc(classes, kernel, probabilities))


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("transform", TRANSFORMS[1:4])
def test_svm_classifier_transforms(transform, classes, probabilities):
    attributes = svc(classes, probabilities=probabilities) | {"post_transform": transform}
    compare_node("SVMClassifier", normal(20, 3), attributes)


@pytest.mark.parametrize("low", [0, -1])
@pytest.mark.parametrize("classes", [2, 3])
def test_svm_classifier_without_support_vectors(classes, low):
    attributes = {
        "classlabels_ints": [5, 7, 9][:classes],
        "coefficients": np.random.default_rng(5).uniform(low, 1, 3 * classes).tolist(),
        "rho": floats(classes),
        "kernel_params": [0.0] * 3,
    }
    compare_node("SVMClassifier", normal(40, 3), attributes)


@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize("kernel", [*KERNELS, None])
def test_svm_regressor(kernel, one_class):
    plain = {"n_supports": 0, "support_vectors": None, "coefficients": floats(3)}
    attributes = svr(kernel) if kernel else svr() | plain
    compare_node("SVMRegressor", normal(20, 3), attributes | {"one_class": one_class})


def test_probit_of_a_binary_score_has_a_column_for_each_class():
    attributes = linear(1, 2) | {"intercepts": [0.8413], "post_transform": "PROBIT"}
    _, scores = run_node("LinearClassifier", np.zeros((2, 3), np.float32), attributes)
    np.testing.assert_allclose(scores, [[-1, 1]] * 2, atol=2e-3)


# Preprocessing, and the types of inputs.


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


# Damage.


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
