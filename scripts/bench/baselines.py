"""Fit one baseline tool on a case and write its submission.

    python baselines.py NAME CASE SECONDS SUBMISSION

This runs in the baseline's own environment, so it imports nothing from foldstack.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# The contents of task.json: "id", "target", "task" and "metric".
Task = dict[str, str]


def run_autogluon(train: pd.DataFrame, test: pd.DataFrame, task: Task, seconds: int) -> np.ndarray:
    """Fit the `best_quality` preset for `seconds`, and predict `test`."""
    from autogluon.tabular import TabularPredictor

    with tempfile.TemporaryDirectory() as directory:
        predictor = TabularPredictor(
            task["target"], task["task"], task["metric"], path=f"{directory}/models", verbosity=0
        )
        # Without dynamic stacking, the whole time limit is spent on fitting.
        predictor.fit(train, presets="best_quality", time_limit=seconds, dynamic_stacking=False)
        return predict_test_rows(predictor, test, task)


def run_flaml(train: pd.DataFrame, test: pd.DataFrame, task: Task, seconds: int) -> np.ndarray:
    """Search with FLAML for `seconds`, and predict `test`."""
    from flaml import AutoML

    search = AutoML(
        task="regression" if task["task"] == "regression" else "classification",
        metric=task["metric"],
        time_budget=seconds,
        seed=0,
        verbose=0,
    )
    search.fit(train[test.columns], train[task["target"]])
    return predict_test_rows(search, test, task)


def run_lightgbm(train: pd.DataFrame, test: pd.DataFrame, task: Task, seconds: int) -> np.ndarray:
    """Fit LightGBM with its defaults, and predict `test`. `seconds` is ignored."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    frame = pd.concat([train[test.columns], test])
    frame.columns = [f"x{index}" for index in range(frame.shape[1])]
    for name in frame:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = frame[name].astype("category")
    estimator_class = LGBMRegressor if task["task"] == "regression" else LGBMClassifier
    estimator = estimator_class(verbose=-1).fit(frame[: len(train)], train[task["target"]])
    return predict_test_rows(estimator, frame[len(train) :], task)


def predict_test_rows(estimator: Any, test: pd.DataFrame, task: Task) -> np.ndarray:
    """Return one column for each prediction column of the sample, with classes in sorted order."""
    if task["task"] == "regression":
        return pd.DataFrame(estimator.predict(test)).to_numpy()
    probabilities = pd.DataFrame(estimator.predict_proba(test)).to_numpy()
    return probabilities if task["task"] == "multiclass" else probabilities[:, [1]]


BASELINES = {"autogluon": run_autogluon, "flaml": run_flaml, "lightgbm": run_lightgbm}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=BASELINES)
    parser.add_argument("case_directory", type=Path)
    parser.add_argument("seconds", type=int)
    parser.add_argument("submission_path", type=Path)
    arguments = parser.parse_args()

    directory = arguments.case_directory
    task = json.loads((directory / "task.json").read_text())
    train = pd.read_csv(directory / "train.csv").drop(columns=task["id"])
    test = pd.read_csv(directory / "test.csv", index_col=task["id"])
    prediction_columns = pd.read_csv(directory / "sample_submission.csv", nrows=0).columns[1:]
    run_baseline = BASELINES[arguments.name]
    predictions = run_baseline(train, test.reset_index(drop=True), task, arguments.seconds)
    pd.DataFrame(predictions, test.index, prediction_columns).to_csv(arguments.submission_path)


if __name__ == "__main__":
    main()
