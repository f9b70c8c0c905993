"""Train AutoGluon on foldstack's folds, and write its predictions for `foldstack import`.

    foldstack export shared
    python autogluon_predictions.py input/train.csv input/test.csv shared --target COLUMN
    foldstack import autogluon --oof shared/autogluon_oof.csv --test shared/autogluon_test.csv

This needs AutoGluon and not foldstack, so it can run in a separate environment.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("export_directory", type=Path, help="the output of `foldstack export`")
    parser.add_argument("--target", required=True)
    parser.add_argument("--regression", action="store_true", help="the target is numeric")
    parser.add_argument("--seconds", type=float, default=600)
    return parser.parse_args()


def read_folds(path):
    """Return each train row's fold, indexed by its id as text."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    folds = table.set_index(table.columns[0])["fold"].astype(int)
    if (folds < 0).any():
        sys.exit("AutoGluon validates every row, so it cannot use time or holdout folds.")
    return folds


def fit_predictor(train, target, is_regression, seconds, model_directory):
    """Fit AutoGluon's base models, with the column `fold` of `train` as the CV folds."""
    if is_regression:
        problem_type = "regression"
    else:
        problem_type = "binary" if train[target].nunique() == 2 else "multiclass"
    predictor = TabularPredictor(
        target,
        problem_type=problem_type,
        eval_metric="rmse" if is_regression else "log_loss",
        groups="fold",
        path=model_directory,
        verbosity=1,
    )
    return predictor.fit(
        train.reset_index(drop=True),
        time_limit=seconds,
        num_bag_folds=train["fold"].nunique(),
        # AutoGluon's ensemble is fitted on the OOF predictions, so its predictions are in-sample.
        num_stack_levels=0,
        fit_weighted_ensemble=False,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local", "use_child_oof": False},
    )


def collect_predictions(predictor, folds, test, is_regression):
    """Return the OOF table and the test table, with the columns of every model."""
    predict_oof = predictor.predict_oof if is_regression else predictor.predict_proba_oof
    predict_test = predictor.predict if is_regression else predictor.predict_proba
    oof_tables = [folds.to_frame()]
    test_tables = []
    for rank, model_name in enumerate(predictor.leaderboard()["model"], start=1):
        # One import can contain several models: the best, then trial2, trial3 and so on.
        prefix = "p_" if rank == 1 else f"trial{rank}:p_"
        oof_predictions = pd.DataFrame(predict_oof(model_name)).sort_index()
        test_predictions = pd.DataFrame(predict_test(test, model_name))
        oof_tables.append(oof_predictions.set_axis(folds.index).add_prefix(prefix))
        test_tables.append(test_predictions.set_axis(test.index).add_prefix(prefix))
        print(f"{prefix}* is {model_name}")
    return pd.concat(oof_tables, axis=1), pd.concat(test_tables, axis=1)


def main():
    arguments = parse_arguments()
    target, is_regression = arguments.target, arguments.regression
    folds = read_folds(arguments.export_directory / "folds.csv")
    id_column = folds.index.name
    # Ids and class labels are read as text, so that they keep their spelling.
    converters = {id_column: str} if is_regression else {id_column: str, target: str}
    train = pd.read_csv(arguments.train, converters=converters).set_index(id_column)
    test = pd.read_csv(arguments.test, converters=converters).set_index(id_column)
    train = train.loc[folds.index, [*test.columns, target]].join(folds)

    with tempfile.TemporaryDirectory() as directory:
        model_directory = f"{directory}/models"
        predictor = fit_predictor(train, target, is_regression, arguments.seconds, model_directory)
        oof_table, test_table = collect_predictions(predictor, folds, test, is_regression)
    oof_table.to_csv(arguments.export_directory / "autogluon_oof.csv")
    test_table.to_csv(arguments.export_directory / "autogluon_test.csv")


if __name__ == "__main__":
    main()
