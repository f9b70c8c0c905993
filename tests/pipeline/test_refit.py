"""With time, column or holdout splits, a fit on all training rows predicts the test rows."""

import shutil

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from support import make_competition, make_tables

from foldstack import Model

SPLIT_SETTINGS = {
    "time": {"split": "time", "split_by": "day"},
    "column": {"split": "column", "split_by": "part", "folds": None},
    "holdout": {"split": "holdout", "shuffle": False, "folds": None},
}
REFIT_PREDICTION = 1e6


class FlaggedRefitRegressor:
    """Predict the mean target, or `REFIT_PREDICTION` after training on all rows."""

    def __init__(self, train_row_count):
        self.train_row_count = train_row_count

    def fit(self, x, y):
        self.value_ = REFIT_PREDICTION if len(y) == self.train_row_count else y.mean()

    def predict(self, x):
        return np.full(len(x), self.value_)


def make_trending_tables():
    train, test, _ = make_tables("regression")
    days = np.arange(len(train))
    train = train.assign(day=days, part=np.where(days < 60, -1, days % 2), y=days**2 / 100)
    return train, test.assign(day=len(train), part=0)


def get_predictions(result):
    return result.submission["y"].astype(float)


@pytest.mark.parametrize("split", SPLIT_SETTINGS)
def test_refit_predicts_test_rows_in_train_stack_and_reproduce(split):
    train, test = make_trending_tables()
    models = [Model("median", DummyRegressor(strategy="median"))]
    competition = make_competition(
        train, test, metric="rmse", models=models, method="mean", **SPLIT_SETTINGS[split]
    )
    result = competition.train()
    np.testing.assert_allclose(get_predictions(result), train["y"].median(), rtol=1e-5)
    assert competition.stack().csv == result.csv
    shutil.rmtree("output/oof")
    assert competition.reproduce()


def test_refit_booster_is_trained_on_latest_period():
    train, test = make_trending_tables()
    result = make_competition(
        train, test, metric="rmse", models=["lightgbm"], method="mean", **SPLIT_SETTINGS["time"]
    ).train()
    assert get_predictions(result).min() > train["y"].quantile(0.8)


def test_blend_does_not_use_refit():
    train, test = make_trending_tables()
    models = [Model("flagged", FlaggedRefitRegressor(len(train)))]
    settings = {"metric": "rmse", "models": models} | SPLIT_SETTINGS["time"]
    competition = make_competition(train, test, method="blend", **settings)
    assert get_predictions(competition.train()).max() < REFIT_PREDICTION / 100
    np.testing.assert_allclose(get_predictions(competition.stack("mean")), REFIT_PREDICTION)
