"""The options of `Model`: pasted booster parameters, seeds, refit, groups and the extra table."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import roc_auc_score
from support import make_competition, make_tables, read_stored_predictions
from xgboost import XGBClassifier, XGBRegressor

from foldstack import FoldstackError, Model
from foldstack.console.experiments import format_best_parameters
from foldstack.pipeline.parameters import find_best_parameters

PASTED_PARAMS = {
    "lightgbm": {
        "objective": "binary",
        "metric": "auc",
        "n_estimators": 60,
        "learning_rate": 0.1,
        "colsample_bytree": 0.8,
        "reg_lambda": 2.0,
        "min_child_samples": 5,
        "random_state": 42,
        "n_jobs": -1,
        "device": "gpu",
        "verbosity": -1,
    },
    "xgboost": {
        "objective": "binary:logistic",
        "eval_metric": "auc",
        "n_estimators": 60,
        "eta": 0.1,
        "max_depth": 3,
        "subsample": 0.8,
        "early_stopping_rounds": 20,
        "tree_method": "gpu_hist",
        "enable_categorical": True,
        "seed": 42,
    },
    "catboost": {
        "loss_function": "Logloss",
        "eval_metric": "AUC",
        "iterations": 60,
        "learning_rate": 0.1,
        "depth": 3,
        "od_type": "Iter",
        "od_wait": 20,
        "cat_features": ["colour"],
        "random_seed": 42,
        "task_type": "GPU",
        "verbose": 100,
    },
}


def make_tables_with_missing_values(target_type="binary"):
    train, test, sample = make_tables(target_type, row_count=240)
    train.loc[::9, ["b", "colour"]] = np.nan
    test.loc[0, "colour"] = "unseen"
    return train, test, sample


def fit_reference_booster(library, frame, y, round_count):
    """Fit the configuration in `PASTED_PARAMS` with the library alone."""
    if library == "lightgbm":
        params = PASTED_PARAMS[library] | {
            "n_estimators": round_count,
            "device": "cpu",
            "n_jobs": 1,
        }
        return LGBMClassifier(**params).fit(frame, y)
    if library == "xgboost":
        params = {"eta": 0.1, "max_depth": 3, "subsample": 0.8, "random_state": 42, "n_jobs": 1}
        return XGBClassifier(n_estimators=round_count, enable_categorical=True, **params).fit(
            frame, y
        )
    params = {"depth": 3, "random_seed": 42, "verbose": 0, "allow_writing_files": False}
    booster = CatBoostClassifier(round_count, 0.1, thread_count=1, **params)
    return booster.fit(frame, y, cat_features=["colour"])


@pytest.mark.parametrize("library", PASTED_PARAMS)
def test_pasted_params_equal_the_library_on_the_same_folds(library, fit_tasks):
    train, test, sample = make_tables_with_missing_values()
    model = Model("mine", library, params=PASTED_PARAMS[library])
    result = make_competition(train, test, sample, models=[model], trials=5).train()
    (round_count,) = {task.params["rounds"] for task in fit_tasks if not task.is_stopping}
    assert 1 < round_count <= 60
    assert result.leaderboard["trial_count"].tolist() == [1]

    frame = train[["a", "b", "colour"]].astype({"colour": "category"})
    if library == "catboost":
        frame["colour"] = frame["colour"].cat.codes
    stored_oof, _ = read_stored_predictions("output", "mine")
    is_validation = (stored_oof["fold"] == 0).to_numpy()
    booster = fit_reference_booster(
        library, frame[~is_validation], train["y"][~is_validation], round_count
    )
    expected = booster.predict_proba(frame[is_validation])[:, 1]
    np.testing.assert_allclose(stored_oof["p_1"][is_validation], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "target_type", "metric", "max_loss"),
    [
        (LGBMClassifier(n_estimators=80, early_stopping_rounds=5), "multiclass", "log_loss", 0.8),
        (XGBClassifier(n_estimators=80, early_stopping_rounds=5), "multiclass", "log_loss", 0.8),
        (XGBRegressor(n_estimators=80, early_stopping_rounds=5), "regression", "rmse", 1.4),
        (XGBRegressor(n_estimators=80, early_stopping_rounds=5), "binary", "log_loss", 0.6),
        (CatBoostClassifier(80, 0.3, 3, early_stopping_rounds=5), "binary", "log_loss", 0.5),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_booster_object_with_early_stopping_trains(
    estimator, target_type, metric, max_loss, fit_tasks
):
    tables = make_tables_with_missing_values(target_type)
    result = make_competition(*tables, models=[Model("mine", estimator)], metric=metric).train()
    assert result.cv_score < max_loss
    assert any(task.is_stopping for task in fit_tasks)


def test_search_space_is_merged_with_fixed_params(fit_tasks):
    def suggest_params(trial):
        return {"num_leaves": trial.suggest_int("num_leaves", 2, 8)}

    model = Model("mine", "lightgbm", space=suggest_params, params=PASTED_PARAMS["lightgbm"])
    competition = make_competition(*make_tables(), models=[model], trials=3)
    competition.train()
    assert fit_tasks[0].params == {}
    assert any(2 <= task.params.get("num_leaves", 0) <= 8 for task in fit_tasks)
    assert competition.params("mine")["colsample_bytree"] == 0.8


def test_fixed_params_disable_the_built_in_search(fit_tasks):
    model = Model("mine", "linear", params={"C": 0.001})
    make_competition(*make_tables(), models=[model], trials=4).train()
    assert [task.params for task in fit_tasks] == [{"C": 0.001}] * 3


@pytest.mark.parametrize("name", ["lightgbm", "engineered", "xgboost", "catboost", "mlp"])
def test_printed_params_can_be_pasted(name):
    tables = make_tables(row_count=200)
    competition = make_competition(*tables, models=[name])
    original_score = competition.train().cv_score
    source = format_best_parameters(find_best_parameters(competition._open_project(), name))
    pasted_model = eval(source, {"Model": Model})
    pasted_score = make_competition(*tables, models=[pasted_model]).train().cv_score
    assert pasted_score == pytest.approx(original_score, abs=0.05)


def test_seeds_average_fits_on_the_same_folds():
    train, test, sample = make_tables("regression")
    forest = RandomForestRegressor(3, random_state=7)
    model = Model("forest", forest, encoding="frame", seeds=3)
    make_competition(train, test, sample, models=[model], metric="rmse", drop=["colour"]).train()
    stored_oof, _ = read_stored_predictions("output", "forest")
    is_validation = (stored_oof["fold"] == 0).to_numpy()
    X, y = train[["a", "b"]], train["y"]
    seed_predictions = [
        RandomForestRegressor(3, random_state=seed)
        .fit(X[~is_validation], y[~is_validation])
        .predict(X[is_validation])
        for seed in (7, 8, 9)
    ]
    expected = np.mean(seed_predictions, axis=0)
    np.testing.assert_allclose(stored_oof["prediction"][is_validation], expected)


def test_refit_predicts_the_test_rows_from_all_rows():
    train, test, sample = make_tables("regression")
    model = Model("least_squares", LinearRegression(), refit=True)
    settings = {"metric": "rmse", "drop": ["colour"], "method": "mean"}
    result = make_competition(train, test, sample, models=[model], **settings).train()
    expected = LinearRegression().fit(train[["a", "b"]], train["y"]).predict(test[["a", "b"]])
    np.testing.assert_allclose(result.test_predictions, expected)


def test_models_select_feature_groups():
    groups = {
        "products": lambda rows: rows.assign(product=rows["a"] * rows["b"]),
        "sums": lambda rows: rows.assign(total=rows["a"] + rows["b"]),
    }
    models = [Model("both", Ridge()), Model("one", Ridge(), groups=["sums"])]
    competition = make_competition(*make_tables(), models=models, feature_groups=groups)
    competition.train()
    stored_columns = {
        name: pd.read_json(f"output/experiments/{name}.json", typ="series")["columns"]
        for name in ("both", "one")
    }
    assert stored_columns["both"] == ["a", "b", "colour", "product", "total"]
    assert stored_columns["one"] == ["a", "b", "colour", "total"]


def test_extra_table_is_used_as_rows_as_statistics_or_ignored():
    """Only the extra table has enough rows for each code to determine its label."""
    generator = np.random.default_rng(0)
    code_labels = generator.integers(2, size=300)

    def make_rows(codes, prefix):
        ids = [f"{prefix}{index}" for index in range(len(codes))]
        noise = generator.normal(size=len(codes))
        return pd.DataFrame({"id": ids, "code": codes, "noise": noise, "y": code_labels[codes]})

    train = make_rows(np.arange(200), "train")
    test = make_rows(np.arange(200, 300), "test")
    extra = make_rows(np.tile(np.arange(300), 5), "extra")
    forest = RandomForestRegressor(10, max_features=1.0)
    models = [Model(usage, forest, extra=usage) for usage in ("rows", "statistics", "ignore")]
    result = make_competition(train, test.drop(columns="y"), extra=extra, models=models).train()
    scores = result.leaderboard.set_index("name")["score"]
    assert scores["ignore"] < 0.65
    assert scores["rows"] > 0.75
    assert scores["statistics"] > 0.95
    assert roc_auc_score(test["y"], result.test_predictions) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 0}, "`seeds` must be a count"),
        ({"extra": "stats"}, "Did you mean 'statistics'"),
        ({"groups": ["absent"]}, "Unknown feature group 'absent'"),
        ({"groups": "absent"}, "must be a list"),
    ],
)
def test_invalid_model_option_is_rejected(options, message):
    with pytest.raises(FoldstackError, match=message):
        make_competition(*make_tables(), models=[Model("mine", Ridge(), **options)]).train()


@pytest.mark.parametrize("metric", ["roc_auc", "rmse"])
def test_booster_has_a_separate_round_count_per_target(metric, fit_tasks):
    train, test, _ = make_tables(row_count=300)
    train["noise"] = np.random.default_rng(0).integers(2, size=len(train))
    sample = test[["id"]].assign(y=0.5, noise=0.5)
    competition = make_competition(train, test, sample, models=["lightgbm", "mlp"], metric=metric)
    result = competition.train()
    signal_round_count, noise_round_count = next(
        task.params["rounds"]
        for task in fit_tasks
        if task.model_name == "lightgbm" and not task.is_stopping
    )
    assert signal_round_count > 3 * noise_round_count
    assert list(result.submission) == ["id", "y", "noise"]
    assert roc_auc_score(train["y"], result.oof_predictions[:, 0]) > 0.9
