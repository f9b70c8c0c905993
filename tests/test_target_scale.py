"""The offset and scale of a regression target do not affect any model."""

import inspect
import warnings

import numpy as np
import pytest
from sklearn.linear_model import PoissonRegressor
from support import make_competition, make_tables, read_stored_predictions

from foldstack import Model

AFFINE_TRANSFORMS = [(1e8, 1.0), (0.0, 1e-5)]
MODEL_NAMES = ["engineered", "lightgbm", "xgboost", "catboost", "gradient_boosting", "mlp", "svm"]
MODEL_NAMES += ["linear", "splines", "kernel", "knn", "random_forest", "extra_trees"]


def train_on_transformed_target(output_directory, offset, scale, **settings):
    """Return each experiment's RMSE and the submitted values, both on the original scale."""
    train, test, sample = make_tables("regression", row_count=60)
    train["y"] = train["y"] * scale + offset
    competition = make_competition(
        train, test, sample, output=output_directory, metric="rmse", folds=2, **settings
    )
    submitted_values = competition.train().submission["y"].astype(float)
    scores = competition.scores().set_index("name")["score"]
    return scores.sort_index() / scale, (submitted_values - offset) / scale


@pytest.mark.parametrize(
    "settings",
    [{"models": MODEL_NAMES}, {"recipe": "textbook", "models": None}],
    ids=["tuned", "textbook"],
)
def test_scores_and_submission_are_invariant_to_target_offset_and_scale(tmp_path, settings):
    expected_scores, expected_values = train_on_transformed_target(tmp_path / "a", 0, 1, **settings)
    for index, (offset, scale) in enumerate(AFFINE_TRANSFORMS):
        output_directory = tmp_path / str(index)
        scores, values = train_on_transformed_target(output_directory, offset, scale, **settings)
        assert scores.to_dict() == pytest.approx(expected_scores.to_dict(), rel=0.03)
        np.testing.assert_allclose(values, expected_values, atol=0.1)


def test_user_estimator_receives_unstandardized_target():
    train, test, sample = make_tables("regression")
    models = [Model("poisson", PoissonRegressor())]  # It rejects a negative target.
    make_competition(train, test, sample, metric="rmse", models=models).train()
    oof_predictions, _ = read_stored_predictions("output", "poisson")
    assert oof_predictions["prediction"].mean() == pytest.approx(train["y"].mean(), rel=0.02)


@pytest.mark.parametrize(
    "settings",
    [{"models": MODEL_NAMES}, {"recipe": "textbook", "models": None}],
    ids=["tuned", "textbook"],
)
@pytest.mark.parametrize(("target_type", "metric"), [("binary", "roc_auc"), ("regression", "rmse")])
def test_models_train_with_warnings_as_errors(monkeypatch, settings, target_type, metric):
    catch_warnings = warnings.catch_warnings

    def catch_warnings_as_errors(**options):
        if options == {"action": "ignore"}:
            options = {"action": "error"}
        return catch_warnings(**options)

    monkeypatch.setattr(warnings, "catch_warnings", catch_warnings_as_errors)
    tables = make_tables(target_type, row_count=60)
    competition = make_competition(*tables, metric=metric, folds=2, method="mean", **settings)
    assert "failed" not in competition.train().summary


def test_model_signature_is_inspectable():
    assert {"name", "estimator", "space"} <= inspect.signature(Model).parameters.keys()
