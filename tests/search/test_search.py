"""A search produces identical output for any worker count and any resume point."""

import shutil

import numpy as np
import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from sklearn.linear_model import LogisticRegression
from support import make_competition, make_tables, write_competition

from foldstack import Competition, Model


def load_study(directory, model_name):
    (path,) = directory.glob(f"output/studies/{model_name}-*.log")
    storage = JournalStorage(JournalFileBackend(str(path)))
    return optuna.load_study(study_name=model_name, storage=storage)


@pytest.mark.usefixtures("worker_processes")
def test_worker_count_does_not_change_submission(tmp_path):
    def train_with_workers(job_count):
        directory = tmp_path / str(job_count)
        write_competition(directory, models=["lightgbm", "linear"], trials=6)
        return Competition(directory).train(jobs=job_count).csv

    assert train_with_workers(1) == train_with_workers(2)


@pytest.mark.parametrize(
    ("models", "initial_count", "final_count", "expects_pruning"),
    [(["lightgbm", "linear"], 2, 4, False), (["knn"], 8, 20, True)],
)
def test_extended_search_equals_single_search(
    tmp_path, fit_tasks, models, initial_count, final_count, expects_pruning
):
    single, extended = (
        Competition(write_competition(tmp_path / name, models=models, folds=5))
        for name in ("single", "extended")
    )
    expected_content = single.train(trials=final_count).csv
    fit_count = len(fit_tasks)
    extended.train(trials=initial_count)
    assert extended.train(trials=final_count).csv == expected_content
    assert len(fit_tasks) == 2 * fit_count
    trials = load_study(tmp_path / "extended", models[0]).trials
    assert len(trials) == final_count
    if expects_pruning:
        assert any(trial.state.name == "PRUNED" for trial in trials)

    assert extended.train(trials=final_count).csv == expected_content
    assert len(fit_tasks) == 2 * fit_count


def test_shorter_search_does_not_overwrite_longer_experiment():
    competition = make_competition(*make_tables())
    expected_content = competition.train(trials=8).csv
    competition.train(trials=1)
    assert {1, 8} <= set(competition.scores()["trials"])
    assert competition.train(trials=8).csv == expected_content


def test_numpy_scalars_and_integer_keys_round_trip_through_record():
    def suggest_params(trial):
        class_weight = {0: 1, 1: trial.suggest_float("weight", 0.9, 1.1)}
        return {"C": np.exp(trial.suggest_float("log_c", 0, 1)), "class_weight": class_weight}

    models = [Model("mine", LogisticRegression(C=1e-4), suggest_params)]
    competition = make_competition(*make_tables(), models=models, trials=2)
    members = competition.train().record["members"]
    assert any(member["params"] for member in members)
    assert all(member["retrain"] for member in members)
    shutil.rmtree("output/oof")
    assert competition.reproduce()


def test_time_split_predicts_from_latest_rows_and_passes_labelled_rows_to_adjust():
    train, test, _ = make_tables("regression", row_count=240)
    train = train.assign(day=range(240), y=np.arange(240) / 10)
    settings = {"metric": "rmse", "split": "time", "split_by": "day", "folds": 8}

    def adjust(known, new):
        return new.final.clip(known.y.min())

    competition = make_competition(
        train, test.assign(day=240), models=["extra_trees"], adjust=adjust, **settings
    )
    # The mean of the eight fold models would be about 12.
    assert competition.train().submission["y"].astype(float).min() > 18


def test_seed_changes_folds_and_submission():
    first, second = (make_competition(*make_tables(), seed=seed).train() for seed in (0, 1))
    assert first.record["folds"]["key"] != second.record["folds"]["key"]
    assert first.csv != second.csv


def test_timed_search_stops_when_space_is_exhausted(fit_tasks):
    def suggest_params(trial):
        return {"C": trial.suggest_categorical("C", [0.1, 1.0])}

    models = [Model("two_points", LogisticRegression(), suggest_params)]
    make_competition(*make_tables(), models=models, trials=None, time=3600).train()
    assert {task.params.get("C") for task in fit_tasks} == {None, 0.1, 1.0}


def test_last_digit_difference_in_samples_retrains_nothing(tmp_path, fit_tasks, monkeypatch):
    competition = Competition(write_competition(tmp_path, models=["linear"], trials=4))
    expected_content = competition.train().csv
    fit_tasks.clear()
    suggest_float = optuna.Trial.suggest_float

    def suggest_perturbed_float(*arguments, **options):
        return suggest_float(*arguments, **options) * (1 + 4e-16)

    monkeypatch.setattr(optuna.Trial, "suggest_float", suggest_perturbed_float)
    assert competition.train().csv == expected_content
    assert not fit_tasks
