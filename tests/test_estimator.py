import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import make_tables

from foldstack import FoldStackClassifier, FoldStackRegressor, Model

FAST_PARAMS = {"trials": 1, "models": ["linear"], "folds": 2, "n_jobs": 1}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeating or removing rows changes the folds, and weighting them does not."
    ),
}


@parametrize_with_checks(
    [FoldStackClassifier(**FAST_PARAMS), FoldStackRegressor(**FAST_PARAMS)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


def test_classifier_accepts_a_dataframe_and_reports_oof_predictions():
    train, test, _ = make_tables("multiclass")
    X, y = train.drop(columns=["id", "y"]), train["y"]
    X.loc[0, "a"] = np.nan
    models = ["linear", Model("bayes", GaussianNB())]
    classifier = FoldStackClassifier(**FAST_PARAMS | {"models": models}).fit(X, y)
    assert classifier.classes_.tolist() == ["low", "mid", "top"]
    assert set(classifier.leaderboard_["name"]) == {"linear", "bayes"}
    assert classifier.cv_score_ == pytest.approx(log_loss(y, classifier.oof_predictions_), 1e-5)
    X_test = test.drop(columns="id")
    unpickled = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(unpickled.predict_proba(X_test), classifier.predict_proba(X_test))
    assert not list(Path().iterdir())


def test_regressor_works_in_a_pipeline_and_cross_validation():
    train, _, _ = make_tables("regression")
    pipeline = make_pipeline(StandardScaler(), FoldStackRegressor(**FAST_PARAMS))
    scores = cross_val_score(clone(pipeline), train[["a", "b"]], train["y"], cv=2)
    assert scores.min() > 0.75


def test_zero_weight_rows_do_not_affect_the_fit():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(200, 1))
    signs = np.resize([1, -1], len(X))
    regressor = FoldStackRegressor(**FAST_PARAMS).fit(X, X[:, 0] * signs, sample_weight=signs > 0)
    assert regressor.score(X, X[:, 0]) > 0.9


def test_time_budget_fits_in_worker_processes(worker_processes):
    train, test, _ = make_tables()
    classifier = FoldStackClassifier(time=1, n_jobs=1).fit(train[["a", "b"]], train["y"])
    assert classifier.score(train[["a", "b"]], train["y"]) > 0.8
    assert classifier.predict(test[["a", "b"]][:1]).shape == (1,)


@pytest.mark.parametrize(
    ("estimator_class", "metric"), [(FoldStackClassifier, "rmse"), (FoldStackRegressor, "accuracy")]
)
def test_metric_of_the_other_target_type_is_rejected(estimator_class, metric):
    train, _, _ = make_tables()
    with pytest.raises(ValueError, match=f"cannot use the .* metric '{metric}'"):
        estimator_class(metric=metric, **FAST_PARAMS).fit(train[["a", "b"]], train["y"])


def test_equal_random_state_objects_produce_equal_predictions():
    train, _, _ = make_tables("regression")
    X, y = train[["a", "b"]], train["y"]
    first, second = (
        FoldStackRegressor(random_state=np.random.RandomState(3), **FAST_PARAMS).fit(X, y)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first.oof_predictions_, second.oof_predictions_)
