"""Linear models and support vector machines, compared with ONNX Runtime."""

import numpy as np
import pytest
from attributes import linear, svc, svr
from nodes import TRANSFORMS, compare_node, floats, normal, run_node

KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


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
