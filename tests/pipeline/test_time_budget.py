"""Any time budget yields a fitted model, or fails and keeps the earlier submission.

Deadlines are reached by advancing `time.monotonic` from inside a model, so no test depends on the
speed of the machine.
"""

import os
import shutil
import time

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import make_tables, read_stored_predictions, write_competition

from foldstack import Competition, FoldstackError

BUDGET_SECONDS = 3600
CLOCK_OFFSET_VARIABLE = "TEST_CLOCK_OFFSET"
SLOW_MODELS = """
import os, time
from sklearn.linear_model import LogisticRegression
from foldstack import Model

class SlowEstimator:
    def fit(self, x, y):
        os.environ["TEST_CLOCK_OFFSET"] = str(float(os.environ["TEST_CLOCK_OFFSET"]) + 2000)
        self.predict_proba = LogisticRegression().fit(x, y).predict_proba

MODELS = [Model("quick", LogisticRegression(C=0.001)), Model("slow", SlowEstimator())]
"""
HANGING_MODELS = """
import os, time
from sklearn.linear_model import LogisticRegression
from foldstack import Model

class HangingEstimator:
    def fit(self, x, y):
        open(os.environ["TEST_MARKER_PATH"], "w").close()
        time.sleep(1000)

MODELS = [Model("hanging", HangingEstimator()), Model("quick", LogisticRegression())]
"""


@pytest.fixture
def adjustable_clock(monkeypatch):
    """Add the value of an environment variable to `time.monotonic`."""
    read_clock = time.monotonic
    monkeypatch.setenv(CLOCK_OFFSET_VARIABLE, "0")
    monkeypatch.setattr(
        time, "monotonic", lambda: read_clock() + float(os.environ.get(CLOCK_OFFSET_VARIABLE, 0))
    )


def get_members(result):
    return {member["model"]: member for member in result.record["members"]}


def get_max_rounds(result):
    return max(member["params"]["rounds"] for member in result.record["members"])


@pytest.mark.parametrize("target_type", ["binary", "multiclass", "regression"])
def test_expired_budget_submits_reproducible_baseline(tmp_path, target_type):
    competition = Competition(write_competition(tmp_path, target_type, models=None))
    result = competition.train(time=0.001)
    assert list(get_members(result)) == ["baseline"]
    assert result.submission.iloc[:, 1].nunique() > 10
    assert "lightgbm" in result.summary
    assert competition.stack().csv == result.csv
    shutil.rmtree(tmp_path / "output/oof")
    assert competition.reproduce()


def test_baseline_ranks_unseen_rows(tmp_path):
    labelled, _, _ = make_tables(row_count=600)
    train, test = labelled[:400], labelled[400:]
    tables = train, test.drop(columns="y"), test[["id"]].assign(y=0.5)
    result = Competition(write_competition(tmp_path, tables=tables, models=None)).train(time=0.001)
    assert roc_auc_score(test["y"], result.submission["y"].astype(float)) > 0.9


def test_baseline_is_excluded_from_stack_after_untimed_run(tmp_path):
    competition = Competition(write_competition(tmp_path, models=None, method="mean"))
    competition.train(time=0.001)
    assert list(get_members(competition.train(models=["linear"]))) == ["linear"]


def test_no_finished_model_fails_and_keeps_submission(tmp_path):
    competition = Competition(write_competition(tmp_path))
    first = competition.train()
    with pytest.raises(FoldstackError, match="time"):
        competition.train(time=0.001, seed=1)
    assert (tmp_path / "output/submission.csv").read_bytes() == first.csv
    assert competition.stack().csv == first.csv


@pytest.mark.usefixtures("adjustable_clock")
@pytest.mark.parametrize("models", [["slow"], ["quick", "slow"]])
def test_partial_trial_is_used_and_reproducible(tmp_path, models):
    write_competition(tmp_path, models=models, folds=5, method="mean")
    (tmp_path / "models.py").write_text(SLOW_MODELS)
    competition = Competition(tmp_path)
    result = competition.train(time=BUDGET_SECONDS)
    assert sorted(get_members(result)) == models

    oof, test = read_stored_predictions(tmp_path / "output", "slow")
    assert 0 < oof["fold"].nunique() < 5
    assert f"{oof['fold'].nunique()} of 5 folds" in result.summary
    column = oof.columns[-1]
    y = make_tables()[0]["y"].to_numpy()
    expected_oof = np.full(len(y), y.mean())
    test_means = [test.groupby("row")[column].mean()]
    if "quick" in models:
        quick_oof, quick_test = read_stored_predictions(tmp_path / "output", "quick")
        expected_oof = quick_oof[column].to_numpy(copy=True)
        test_means.append(quick_test.groupby("row")[column].mean())
    expected_oof[oof["row"]] = oof[column]
    scores = competition.scores().set_index("name")["score"]
    assert scores["slow"] == pytest.approx(roc_auc_score(y, expected_oof))
    submitted = result.submission["y"].astype(float)
    np.testing.assert_allclose(submitted, np.mean(test_means, axis=0), atol=1e-5)

    stacked = competition.stack("stack")
    assert competition.stack().csv == result.csv
    assert competition.stack("stack").csv == stacked.csv
    shutil.rmtree(tmp_path / "output/oof")
    assert competition.reproduce()


@pytest.mark.usefixtures("worker_processes")
def test_hanging_model_is_reported_and_does_not_starve_others(tmp_path, monkeypatch):
    write_competition(tmp_path, models=["hanging", "quick"], folds=2)
    marker_path, read_clock = tmp_path / "is_hanging", time.monotonic
    monkeypatch.setenv("TEST_MARKER_PATH", str(marker_path))
    (tmp_path / "models.py").write_text(HANGING_MODELS)
    monkeypatch.setattr(
        time, "monotonic", lambda: read_clock() + marker_path.exists() * BUDGET_SECONDS / 2
    )
    result = Competition(tmp_path).train(time=BUDGET_SECONDS, jobs=1)
    assert "hanging timed out" in result.summary
    assert list(get_members(result)) == ["quick"]


@pytest.mark.usefixtures("adjustable_clock")
def test_truncated_stopping_curve_does_not_affect_later_run(tmp_path, monkeypatch):
    update_booster = lightgbm.Booster.update

    def train_with_round_cost(directory, round_seconds):
        """Train, and return every stored stopping curve by file name."""

        def update_slowly(booster):
            offset = float(os.environ[CLOCK_OFFSET_VARIABLE]) + round_seconds
            os.environ[CLOCK_OFFSET_VARIABLE] = str(offset)
            return update_booster(booster)

        os.environ[CLOCK_OFFSET_VARIABLE] = "0"
        monkeypatch.setattr(lightgbm.Booster, "update", update_slowly)
        write_competition(directory, models=["lightgbm"], method="greedy")
        result = Competition(directory).train(time=BUDGET_SECONDS)
        paths = directory.glob("output/stopping/lightgbm/*.parquet")
        return result, {path.name: pd.read_parquet(path)["loss"].tolist() for path in paths}

    _, expected_curves = train_with_round_cost(tmp_path / "idle", 0.8)
    busy_result, _ = train_with_round_cost(tmp_path / "busy", 60)
    result, curves = train_with_round_cost(tmp_path / "busy", 0.8)
    shared_names = curves.keys() & expected_curves.keys()
    assert shared_names
    assert all(curves[name] == expected_curves[name] for name in shared_names)
    assert get_max_rounds(result) > 3 * get_max_rounds(busy_result)
