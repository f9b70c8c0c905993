"""One contract for every general-purpose built-in model, and the textbook recipe."""

import pickle
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import make_competition, make_tables, read_stored_predictions
from xgboost import XGBClassifier

from foldstack.execution.executor import InlineExecutor
from foldstack.execution.task import FitTask
from foldstack.models.early_stopping import find_best_round
from foldstack.models.registry import BUILT_IN_MODELS
from foldstack.pipeline.project import open_project
from foldstack.pipeline.session import open_session
from foldstack.search.statistics import compute_statistics

GENERAL_MODEL_NAMES = [
    name
    for name, model in BUILT_IN_MODELS.items()
    if name not in ("text", "trend") and not model.estimator.required_packages
]
TARGET_TYPES = {
    "roc_auc": "binary",
    "log_loss": "multiclass",
    "rmse": "regression",
    "mae": "regression",
}
SINGLETON_LABEL = 2


def make_edge_case_tables(target_type):
    """Return tables with reserved characters, degenerate columns, weights and a singleton class."""
    train, test, _ = make_tables(target_type, row_count=200)
    for frame in (train, test):
        frame.rename(columns={"a": "a,b", "b": "x[0]", "colour": "年龄"}, inplace=True)
        frame["empty"] = np.nan
        frame["constant"] = 1
        frame["flag"] = frame["x[0]"] > 0
        frame["extreme"] = np.resize([1, np.inf, np.nan, -np.inf, 1e300], len(frame))
    test.loc[0, "年龄"] = "unseen"
    if target_type == "multiclass":
        train["y"] = train["y"].map({"low": 1, "mid": 4, "top": 6})
        train.loc[0, "y"] = SINGLETON_LABEL
    return {"train": train.assign(w=np.resize([1, 2, 0], len(train))), "test": test}


@pytest.mark.parametrize("metric", TARGET_TYPES)
@pytest.mark.parametrize("name", GENERAL_MODEL_NAMES)
def test_model_fits_deterministically_and_pickles(name, metric, tmp_path):
    settings = {"metric": metric, "target": "y", "weight": "w", "folds": 3}
    tables = make_edge_case_tables(TARGET_TYPES[metric])
    session = open_session(open_project(None, tmp_path, settings, frames=tables))
    target = session.dataset.target
    model = session.catalog.get_model(name)
    test_table = session.catalog.get_test_table(name)
    statistics = compute_statistics(model, test_table, target, session.splits, budget_seconds=1)
    split_index = int(session.splits.fold_indices[0])  # It does not train on the singleton class.
    executor = InlineExecutor()
    session.broadcast_models(executor, {name: [split_index]})

    def run_trial(params):
        if model.early_stopping:
            task = FitTask(name, params, split_index, "", is_stopping=True, max_rounds=25)
            curves = executor.submit(task).result().values
            assert curves.shape[1] == 1
            params = params | {"rounds": find_best_round(curves.T)[0]}
        task = FitTask(name, params, split_index, "", returns_pipeline=True)
        return executor.submit(task).result()

    initial_params = model.get_initial_params(statistics)[0]
    optuna_trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    result = run_trial(initial_params)
    sampled_result = run_trial(model.sample_params(optuna_trial, statistics))

    row_indices = result.validation_indices
    expected_shape = (len(row_indices) + test_table.row_count, target.output_count)
    assert result.values.shape == sampled_result.values.shape == expected_shape
    np.testing.assert_array_equal(result.values, run_trial(initial_params).values)
    pipeline = pickle.loads(result.pipeline)
    test_predictions = pipeline.predict_encoded(pipeline.encoder.transform(test_table))
    np.testing.assert_array_equal(test_predictions, result.values[len(row_indices) :])
    if target.classes:
        np.testing.assert_allclose(result.values.sum(axis=1), 1, atol=1e-5)
    if target.kind == "multiclass":
        assert not result.values[:, target.classes.index(str(SINGLETON_LABEL))].any()
    # Row 0 is the first validation row, and may contain the singleton class.
    mean_predictions = np.tile(session.aggregator.mean_prediction, (len(row_indices), 1))
    constant_loss = session.loss.compute(mean_predictions, row_indices[1:])
    assert session.loss.compute(result.values[1:], row_indices[1:]) < 0.9 * constant_loss
    assert not list(Path().iterdir())


def test_textbook_recipe_equals_scikit_learn():
    train, test, sample = make_tables()
    train = train.drop(columns="colour")
    test = test.drop(columns="colour")
    competition = make_competition(train, test, sample, recipe="textbook", models=None, folds=None)
    result = competition.train()
    X, y = train[["a", "b"]].to_numpy(), train["y"]
    X_test = test[["a", "b"]].to_numpy()
    tree_params = {"n_estimators": 100, "max_depth": 6, "random_state": 0}
    estimators = {
        "linear": LogisticRegression(alpha=10),
        "xgboost": XGBClassifier(**tree_params),
        "forest": RandomForestClassifier(**tree_params),
        "boosting": GradientBoostingClassifier(learning_rate=0.3, **tree_params),
    }
    splitter = StratifiedKFold(5)
    oof_columns = []
    test_columns = []
    for name, estimator in estimators.items():
        pipeline = make_pipeline(StandardScaler(), estimator)
        expected_oof = cross_val_predict(pipeline, X, y, cv=splitter, method="predict_proba")[:, 1]
        fold_predictions = [
            pipeline.fit(X[train_indices], y[train_indices]).predict_proba(X_test)[:, 1]
            for train_indices, _ in splitter.split(X, y)
        ]
        expected_test = np.mean(fold_predictions, axis=0)
        stored_oof, stored_test = read_stored_predictions("output", f"textbook_{name}")
        np.testing.assert_allclose(stored_oof["p_1"], expected_oof, atol=1e-6)
        np.testing.assert_allclose(
            stored_test.groupby("row")["p_1"].mean(), expected_test, atol=1e-6
        )
        oof_columns.append(expected_oof)
        test_columns.append(expected_test)
    meta_learner = LogisticRegression(alpha=10).fit(np.transpose(oof_columns), y)
    expected = meta_learner.predict_proba(np.transpose(test_columns))[:, 1]
    np.testing.assert_allclose(pd.to_numeric(result.submission["y"]), expected, atol=1e-4)


def test_booster_folds_share_one_round_count(fit_tasks):
    make_competition(*make_tables(), models=["lightgbm"], folds=5).train()
    round_counts = [task.params["rounds"] for task in fit_tasks if not task.is_stopping]
    assert len(round_counts) == 5
    assert len(set(round_counts)) == 1


def test_best_round_minimizes_the_mean_of_unequal_curves():
    assert find_best_round([np.array([5.0, 1, 2, 9]), np.array([5.0, 4, 2])]) == (3, 2.0)
    assert find_best_round([np.array([-0.7, -0.9, -0.8])]) == (2, -0.9)


@pytest.mark.parametrize("metric", ["roc_auc", "rmse"])
def test_kernel_fits_several_targets_including_a_singleton_label(metric):
    train, test, _ = make_tables(row_count=150)
    train["positive_b"] = (train["b"] > 0).astype(int)
    train["singleton"] = (train.index == 0).astype(int)
    sample = test[["id"]].assign(y=0.5, positive_b=0.5, singleton=0.5)
    result = make_competition(train, test, sample, models=["kernel"], metric=metric).train()
    assert roc_auc_score(train["y"], result.oof_predictions[:, 0]) > 0.9
    assert roc_auc_score(train["positive_b"], result.oof_predictions[:, 1]) > 0.9
    assert result.test_predictions[:, 2].mean() < 0.1
