"""Unusual ids, classes and targets, trained through the public interface."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor
from support import make_competition, make_tables, read_stored_predictions

from foldstack import FoldstackError, Model


def test_date_id_is_a_feature_and_keeps_its_format():
    days = pd.date_range("2024-01-01", periods=100)
    table = pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "y": 10 * days.dayofweek})
    train, test = table[:80], table[80:]
    models = [Model("tree", DecisionTreeRegressor())]
    competition = make_competition(
        train, test[["day"]], test.assign(y=0), metric="rmse", models=models
    )
    submission = competition.train().submission
    assert submission["day"].tolist() == test["day"].tolist()
    np.testing.assert_allclose(submission["y"].astype(float), test["y"], atol=1)


def test_numeric_id_is_not_a_feature():
    train, test, _ = make_tables()
    test["id"] = test.index
    expected = make_competition(train.assign(id=train.index), test, output="ordered").train()
    leaking_ids = train.index + 1000 * train["y"]
    result = make_competition(train.assign(id=leaking_ids), test, output="leaking").train()
    assert (result.csv, result.cv_score) == (expected.csv, expected.cv_score)


def test_class_absent_from_a_fold_keeps_its_column():
    train, test, _ = make_tables("regression", row_count=60)
    labels = pd.qcut(train["y"], 5, labels=[1, 2, 4, 5, 6]).astype(int)
    train["y"] = labels.mask(train.index == 0, 3)
    result = make_competition(train, test, metric="log_loss", models=["xgboost"]).train()
    oof, _ = read_stored_predictions("output", "xgboost")
    columns = [f"p_{label}" for label in range(1, 7)]
    assert list(result.submission) == ["id", *"123456"]
    assert list(oof.filter(like="p_")) == columns
    assert oof["p_3"].iloc[0] < 1e-3
    assert np.corrcoef(oof[columns] @ np.arange(6), train["y"])[0, 1] > 0.5


def test_category_seen_only_in_test_is_treated_as_missing():
    train, test, _ = make_tables()
    train["y"] = (train["colour"] == "green").astype(int)
    test = test[:3].assign(a=0, b=0, colour=["greenish", "", "green"])
    make_competition(train, test, models=["linear", "lightgbm"]).train()
    for model_name in ("linear", "lightgbm"):
        _, test_predictions = read_stored_predictions("output", model_name)
        unseen, missing, green = test_predictions.groupby("id")["p_1"].mean()
        assert unseen == missing < green


def test_shuffled_labels_with_high_cardinality_noise_score_at_chance_level():
    scores = []
    for seed in range(3):
        train, test, _ = make_tables(row_count=400, seed=seed)
        generator = np.random.default_rng(seed)
        train["y"] = generator.permutation(train["y"])
        train["noise"] = [f"n{level}" for level in generator.integers(0, 150, len(train))]
        competition = make_competition(
            train, test.assign(noise="n1"), models=["linear", "knn"], output=str(seed)
        )
        scores.append(competition.train().cv_score)
    assert np.mean(scores) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("metric", ["roc_auc", "f1", "rmse"])
def test_each_of_several_targets_correlates_with_its_predictions(metric):
    train, test, sample = make_tables()
    values = train[["a", "b"]] if metric == "rmse" else (train[["a", "b"]] > 0).astype(int)
    train = train.assign(first=values["a"], second=values["b"])
    sample = sample[["id"]].assign(second=0, first=0)
    competition = make_competition(
        train, test, sample, metric=metric, models=["linear", "lightgbm"]
    )
    submission = competition.train().submission
    assert list(submission) == ["id", "second", "first"]
    assert np.corrcoef(submission["first"].astype(float), test["a"])[0, 1] > 0.6
    assert np.corrcoef(submission["second"].astype(float), test["b"])[0, 1] > 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "group", "split_by": "color"}, "Did you mean 'colour'"),
        ({"split": "time", "split_by": "a", "repeats": 2}, "`repeats` must be 1"),
    ],
)
def test_split_settings_that_conflict_with_the_table_are_rejected(settings, message):
    with pytest.raises(FoldstackError, match=message):
        make_competition(*make_tables(), **settings).train()


def test_invalid_tables_are_rejected_before_any_fit(fit_tasks):
    train, test, sample = make_tables()
    with pytest.raises(FoldstackError, match="lacks ids"):
        make_competition(train, test, sample[1:]).train()
    assert not fit_tasks
