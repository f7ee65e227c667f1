"""Models that scikit-learn trains, compared with ONNX Runtime."""

import numpy as np
import pytest
import tenon
from nodes import assert_same, compare, normal
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, preprocessing, svm
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline

# scikit-learn 1.9 deprecates an SVC's own probabilities, which skl2onnx reads from every SVC.
pytestmark = pytest.mark.filterwarnings("ignore:.*probability.*:FutureWarning")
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
