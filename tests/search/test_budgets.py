"""The default trial counts, and the order of models under a time budget."""

import time

import numpy as np
import pytest
from support import make_tables, write_competition

from foldstack import Competition, FoldstackError
from foldstack.execution.task import FitResult
from foldstack.pipeline.project import open_project
from foldstack.pipeline.search_plan import plan_searches
from foldstack.pipeline.session import open_session
from foldstack.search.budgets import TimeBudget, TrialBudget
from foldstack.search.search import STARTUP_TRIAL_COUNT

BUDGET_SECONDS = 3600
SLOT_COUNTS = {"cpu": 2}


def create_searches(directory, **settings):
    project = open_project(write_competition(directory, trials=None, **settings))
    with project.output.lock():
        return plan_searches(open_session(project), SLOT_COUNTS, returns_pipelines=False).searches


def test_default_booster_searches_exceed_the_startup_trial_count(tmp_path):
    tables = make_tables(row_count=900)
    searches = create_searches(tmp_path, tables=tables, folds=10, models=["lightgbm", "xgboost"])
    assert min(search.trial_limit for search in searches) >= 3 * STARTUP_TRIAL_COUNT


def test_remaining_time_counts_down_during_a_trial(tmp_path, monkeypatch):
    (search,) = create_searches(tmp_path, models=["linear"])
    search.trial_limit = 1
    monkeypatch.setattr(search, "estimate_trial_seconds", lambda: 200)
    budget = TrialBudget([search], SLOT_COUNTS)
    budget.start_next_trial("cpu")
    estimates = []
    for seconds in (1000, 1030, 1500):
        monkeypatch.setattr(time, "monotonic", lambda seconds=seconds: seconds)
        estimates.append(budget.estimate_remaining_seconds())
    assert estimates == [100, 70, 0]


@pytest.mark.parametrize(
    ("elapsed_seconds", "has_baseline", "expected_model", "runs_alone"),
    [
        (0, False, "engineered", False),
        (2000, False, "linear", True),
        (2000, True, "lightgbm", False),
    ],
)
def test_slow_start_changes_first_model(
    tmp_path, elapsed_seconds, has_baseline, expected_model, runs_alone
):
    models = ["engineered", "lightgbm", "linear"]
    budget = TimeBudget(
        create_searches(tmp_path, time=BUDGET_SECONDS, models=models),
        end_time=time.monotonic() + BUDGET_SECONDS - elapsed_seconds,
        total_seconds=BUDGET_SECONDS,
        slot_counts=SLOT_COUNTS,
        estimate_ensemble_seconds=lambda _: 0,
        are_all_primary=True,
        user_model_names=(),
        has_baseline=has_baseline,
    )
    first_tasks = next(budget.start_next_trial("cpu"))
    assert first_tasks[0].model_name == expected_model
    assert (budget.start_next_trial("cpu") is None) == runs_alone


def finish_screening(coroutine, loss, seconds):
    """Send a loss curve to a trial's early-stopping tasks, and return the model's name."""
    tasks = next(coroutine)
    assert all(task.is_stopping for task in tasks)
    curve = np.linspace(loss + 1, loss, 50)[:, None]
    with pytest.raises(StopIteration):
        coroutine.send([FitResult(curve, None, seconds)] * len(tasks))
    return tasks[0].model_name


def test_screened_trials_continue_by_loss_and_costly_poor_ones_are_pruned(tmp_path):
    results = {
        "engineered": (0.5, 1),
        "catboost": (0.9, 300),
        "mlp": (0.4, 300),
        "lightgbm": (0.9, 1),
    }
    searches = create_searches(tmp_path, time=BUDGET_SECONDS, models=list(results))
    budget = TimeBudget(
        searches,
        end_time=time.monotonic() + BUDGET_SECONDS,
        total_seconds=BUDGET_SECONDS,
        slot_counts=SLOT_COUNTS,
        estimate_ensemble_seconds=lambda _: 0,
        are_all_primary=False,
        user_model_names=(),
        has_baseline=False,
    )
    for name, (loss, seconds) in results.items():
        assert finish_screening(budget.start_next_trial("cpu"), loss, seconds) == name
    tasks = [next(budget.start_next_trial("cpu"))[0] for _ in range(3)]
    assert [task.model_name for task in tasks] == ["mlp", "engineered", "lightgbm"]
    assert not any(task.is_stopping for task in tasks)
    assert searches[1].trials[0].status == "pruned"


def test_optional_models_are_trained_only_by_name(tmp_path):
    default_names = {search.name for search in create_searches(tmp_path / "a", models=None)}
    assert {"lightgbm", "catboost", "deep_mlp"} <= default_names
    assert default_names.isdisjoint({"xgboost", "svm", "knn"})
    assert [search.name for search in create_searches(tmp_path / "b", models=["knn"])] == ["knn"]


def test_neural_models_need_the_extra(tmp_path):
    default_names = {search.name for search in create_searches(tmp_path, models=None)}
    assert default_names.isdisjoint({"realmlp", "tabm", "tabicl"})
    with pytest.raises(FoldstackError, match=r"'tabm' needs pytabkit.*pip install '.\[neural\]'"):
        Competition(tmp_path).train(models=["linear", "tabm"])
