"""The summary shows one score for the submission, and reports shifted test predictions."""

import pytest
from support import make_competition, make_tables


def get_row(summary, name):
    (row,) = [line for line in summary.splitlines() if line.startswith(f"{name} ")]
    return row


@pytest.mark.parametrize("metric", ["roc_auc", "accuracy"])
def test_summary_reports_one_score_for_submission(metric):
    result = make_competition(*make_tables(), metric=metric, models=["linear", "knn"]).train()
    row = get_row(result.summary, "submission")
    assert f"{result.cv_score:.5f}" in row
    assert result.record["level2"]["method"] in row
    assert ("threshold tuning" in row) == bool(result.record["decision"])
    assert "not kept" not in result.summary
    assert result.record["prediction_shift"] is None


@pytest.mark.parametrize(
    ("target_type", "metric"),
    [("binary", "accuracy"), ("binary", "roc_auc"), ("regression", "rmse")],
)
def test_leaking_feature_is_reported_as_prediction_shift(target_type, metric):
    train, test, _ = make_tables(target_type)
    test = test.loc[test.index.repeat(3)].assign(id=[f"t{index}" for index in range(90)])
    train["leak"] = train["y"] * 10 + train["a"] / 100
    test["leak"] = test["a"] / 100
    result = make_competition(train, test, metric=metric, drop=["a", "b", "colour"]).train()
    assert "far from the OOF predictions" in result.record["prediction_shift"]
    assert result.record["prediction_shift"] in result.summary


def test_summary_of_one_candidate_lists_no_alternative_method():
    summary = make_competition(*make_tables()).train().summary
    assert "alternative" not in summary
    assert "noise" not in summary


def test_summary_calls_only_an_insignificant_gain_noise():
    competition = make_competition(
        *make_tables("regression"), metric="rmse", models=["linear", "knn"]
    )
    result = competition.train()
    scores = {method: score for method, (score, _) in result.record["methods"].items()}
    assert scores["greedy"] < scores["stack"] < scores["mean"]
    assert "greedy" in get_row(result.summary, "The gain")
    assert "mean" not in get_row(result.summary, "The gain")


def test_summary_does_not_call_a_significant_gain_noise():
    tables = make_tables("regression", row_count=1000)
    result = make_competition(
        *tables, metric="rmse", models=["linear", "knn"], method="mean"
    ).train()
    assert result.record["methods"]["stack"][0] < result.cv_score
    assert "noise" not in result.summary
