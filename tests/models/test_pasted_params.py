"""Pasted booster parameters: aliases, objectives, early stopping, categories and export."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from sklearn.metrics import roc_auc_score
from support import make_competition, make_tables
from xgboost import XGBClassifier, XGBRegressor
from xgboost.callback import EarlyStopping

from foldstack import FoldstackError, Model
from foldstack.console.experiments import format_best_parameters
from foldstack.data.target import create_classification_target
from foldstack.models.boosting.aliases import CANONICAL_NAMES, LIBRARY_GROUPS
from foldstack.models.context import FitContext
from foldstack.models.early_stopping import LossMonitor, find_best_round
from foldstack.models.fitting import compute_loss_curves, fit_estimator
from foldstack.models.resolution import resolve_model
from foldstack.pipeline.parameters import find_best_parameters

GENERATOR = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "a": GENERATOR.normal(size=300),
        "code": GENERATOR.integers(6, size=300).astype(float),
        "colour": pd.Categorical(GENERATOR.integers(3, size=300)),
    }
)
SIGNAL = (2 * FRAME["a"] + FRAME["code"] % 2 + GENERATOR.normal(0, 0.7, 300)).to_numpy()
LABELS = {2: np.digitize(SIGNAL, [0.5]), 3: np.digitize(SIGNAL, [-0.5, 1.5])}


def build_model(library, **params):
    return Model("mine", library, params={"n_estimators": 30, "learning_rate": 0.2} | params)


def predict_probabilities(model, class_count=2, trial_params=None):
    context = FitContext(create_classification_target("y", tuple("abc"[:class_count])), 0)
    estimator = resolve_model(model).estimator
    y = LABELS[class_count]
    return fit_estimator(estimator, trial_params or {}, FRAME, y, None, context).predict(FRAME)


def compute_curve(model, y=LABELS[2]):
    monitor = LossMonitor(FRAME[200:], y[200:], None, tolerance=0)
    context = FitContext(create_classification_target("y", ("a", "b")), 0, monitor=monitor)
    estimator = resolve_model(model).estimator
    return compute_loss_curves(estimator, {}, FRAME[:200], y[:200], None, context)[0][:, 0]


def test_lightgbm_aliases_equal_those_of_the_library():
    for group in map(str.split, LIBRARY_GROUPS["lightgbm"]):
        assert set(group) == lightgbm.basic._ConfigAliases.get(group[0])
    for name in lightgbm.LGBMClassifier().get_params().keys() - {"n_jobs"}:
        aliases = lightgbm.basic._ConfigAliases.get_by_alias(name)
        assert len({CANONICAL_NAMES["lightgbm"].get(alias) for alias in aliases}) == 1


@pytest.mark.parametrize(
    ("library", "fixed_name", "trial_name"),
    [
        ("lightgbm", "min_data_in_leaf", "min_child_samples"),
        ("lightgbm", "num_iterations", "n_estimators"),
        ("lightgbm", "num_leaves", "max_leaves"),
        ("xgboost", "reg_lambda", "lambda"),
        ("catboost", "l2_leaf_reg", "reg_lambda"),
    ],
)
def test_trial_value_replaces_an_alias(library, fixed_name, trial_name):
    actual = predict_probabilities(build_model(library, **{fixed_name: 40}), 2, {trial_name: 3})
    expected = predict_probabilities(build_model(library, **{fixed_name: 3}))
    np.testing.assert_allclose(actual, expected)


def test_trial_value_replaces_an_alias_in_a_plain_object():
    first, second = (
        Model("mine", lightgbm.LGBMClassifier(n_estimators=9, min_data_in_leaf=count, verbose=-1))
        for count in (40, 3)
    )
    actual = predict_probabilities(first, 2, {"min_child_samples": 3})
    np.testing.assert_allclose(actual, predict_probabilities(second))


@pytest.mark.parametrize(
    ("library", "params", "equivalent_params"),
    [
        ("xgboost", {"objective": "binary:logitraw"}, {}),
        ("xgboost", {"n_estimators": 30.0, "max_depth": 3.0}, {"max_depth": 3}),
        ("lightgbm", {"n_estimators": 30.0, "num_leaves": 4.0}, {"num_leaves": 4}),
        ("lightgbm", {"categorical_feature": "name:code"}, {"categorical_feature": ["code"]}),
        ("lightgbm", {"categorical_feature": [2]}, {}),
        ("catboost", {"loss_function": "MultiLogloss"}, {}),
        (
            "catboost",
            {"task_type": "GPU", "bootstrap_type": "Poisson"},
            {"bootstrap_type": "Bernoulli"},
        ),
    ],
)
def test_equivalent_params_predict_the_same(library, params, equivalent_params):
    np.testing.assert_allclose(
        predict_probabilities(build_model(library, **params)),
        predict_probabilities(build_model(library, **equivalent_params)),
    )


def compute_logistic_gradient(y_true, scores):
    probabilities = 1 / (1 + np.exp(-scores))
    return probabilities - y_true, probabilities * (1 - probabilities)


@pytest.mark.parametrize(
    ("library", "objective", "class_count"),
    [
        ("lightgbm", "regression", 3),
        ("xgboost", "reg:squarederror", 3),
        ("catboost", "RMSEWithUncertainty", 3),
        ("lightgbm", "multiclass", 2),
        ("xgboost", "multi:softprob", 2),
        ("lightgbm", compute_logistic_gradient, 2),
    ],
)
def test_objective_returns_class_probabilities(library, objective, class_count):
    model = build_model(library, objective=objective, num_class=class_count)
    probabilities = predict_probabilities(model, class_count)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    assert (probabilities.argmax(axis=1) == LABELS[class_count]).mean() > 0.7
    if class_count == 2:
        assert probabilities.min() > 1e-9
        assert len(compute_curve(model)) > 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (build_model("lightgbm", categorical_feature=[1]), "List the columns by name"),
        (build_model("lightgbm", categorical_feature="1,2"), "column index 1"),
        (build_model("xgboost", tree_method="exact"), 'encoding="dense"'),
        (Model("mine", "linear", params={"nonsense": 3}), "'nonsense'. Choose from 'C'"),
        (Model("mine", "svm", params={"nonsense": 3}), "'epsilon'"),
        (Model("mine", "gradient_boosting", params={"max_iter": 3}), "'max_depth'"),
    ],
)
def test_invalid_params_are_rejected(model, message):
    with pytest.raises(FoldstackError, match=message):
        predict_probabilities(model)


@pytest.mark.parametrize("metric", ["None", "unknown", "binary_error"])
def test_metric_without_signal_is_replaced(metric):
    """At this learning rate no prediction crosses 0.5, so `binary_error` is constant."""
    y = (SIGNAL > 3).astype(int)
    actual = compute_curve(build_model("lightgbm", learning_rate=0.001, metric=metric), y)
    expected = compute_curve(build_model("lightgbm", learning_rate=0.001), y)
    np.testing.assert_allclose(actual, expected)


def test_callback_sets_the_stopping_rounds_and_direction():
    def compute_area(y_true, y_pred):
        return roc_auc_score(y_true, y_pred)

    callbacks = [EarlyStopping(rounds=5, maximize=True)]
    booster = XGBClassifier(n_estimators=500, eval_metric=compute_area, callbacks=callbacks)
    curve = compute_curve(Model("mine", booster))
    assert len(curve) < 100
    assert find_best_round([curve])[1] < -0.8


@pytest.mark.parametrize(
    "model",
    [
        build_model("lightgbm", early_stopping_round=-1),
        build_model("lightgbm", early_stopping_round=0),
        Model("mine", CatBoostClassifier(iterations=30, cat_features=["colour"])),
    ],
)
def test_model_without_early_stopping_keeps_its_round_count(model, fit_tasks):
    competition = make_competition(*make_tables(), models=[model])
    assert competition.train().cv_score > 0.8
    assert not any(task.is_stopping for task in fit_tasks)
    params = competition.params("mine")
    assert params.get("n_estimators", params.get("iterations")) == 30


def select_numbers(rows):
    return rows[["a", "b"]]


def test_printed_model_has_its_features_and_no_ignored_params():
    booster = XGBRegressor(n_estimators=9, early_stopping_rounds=3, n_jobs=8)
    params = {"gpu_id": 0, "tree_method": "gpu_hist"}
    model = Model("mine", booster, features=select_numbers, params=params)
    competition = make_competition(*make_tables(), models=[model])
    competition.train()
    source = format_best_parameters(find_best_parameters(competition._open_project(), "mine"))
    pasted_model = eval(source, {"Model": Model, "select_numbers": select_numbers})
    assert pasted_model.features is select_numbers
    assert pasted_model.params.keys().isdisjoint({"missing", "n_jobs", *params})


def test_earlier_experiment_has_params_only_for_a_built_in_model():
    tables = make_tables()
    make_competition(*tables, models=["linear", build_model("lightgbm")]).train()
    changed_model = build_model("lightgbm", learning_rate=0.01)
    competition = make_competition(*tables, models=[changed_model], drop=["b"])
    assert competition.params("linear") == {"C": 0.3}
    with pytest.raises(FoldstackError, match="trained with other code"):
        make_competition(*tables, models=[changed_model]).params("mine")
