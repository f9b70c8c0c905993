"""Each metric is compared with its definition, implemented without scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from support import make_competition, make_tables

from foldstack.evaluation.metrics import METRICS, Metric, find_kaggle_metric, find_metric
from foldstack.exceptions import FoldstackError

ROW_COUNT = 60
GENERATOR = np.random.default_rng(0)
SAMPLE_WEIGHT = GENERATOR.integers(1, 4, ROW_COUNT)
INPUTS = {
    "binary_labels": GENERATOR.integers(0, 2, (2, ROW_COUNT)),
    "multiclass_labels": GENERATOR.integers(0, 3, (2, ROW_COUNT)),
    "non_contiguous_labels": GENERATOR.choice([0, 1, 4], (2, ROW_COUNT)),
    "tied_probabilities": (
        GENERATOR.integers(0, 2, ROW_COUNT),
        GENERATOR.uniform(0.1, 0.9, ROW_COUNT).round(1),
    ),
    "multiclass_probabilities": (
        GENERATOR.integers(0, 3, ROW_COUNT),
        GENERATOR.dirichlet([1, 1, 1], ROW_COUNT),
    ),
    "numbers": (GENERATOR.uniform(1, 9, ROW_COUNT), GENERATOR.uniform(-2, 9, ROW_COUNT)),
}


def compute_class_f1(y_true, y_pred):
    confusion = np.zeros((max(*y_true, *y_pred) + 1,) * 2)
    np.add.at(confusion, (y_true, y_pred), 1)
    return 2 * confusion.diagonal() / (confusion.sum(axis=0) + confusion.sum(axis=1))


def compute_balanced_accuracy(y_true, y_pred):
    return np.mean([np.mean(y_pred[y_true == code] == code) for code in range(3)])


def compute_mcc(y_true, y_pred):
    true, predicted = (np.eye(3)[y] - np.eye(3)[y].mean(axis=0) for y in (y_true, y_pred))
    return (true * predicted).sum() / np.sqrt((true**2).sum() * (predicted**2).sum())


def compute_kappa(y_true, y_pred):
    return 1 - np.mean((y_true - y_pred) ** 2) / np.mean((y_true[:, None] - y_pred) ** 2)


def compute_auc(y_true, probabilities):
    if probabilities.ndim > 1:
        return np.mean([compute_auc(y_true == code, probabilities[:, code]) for code in range(3)])
    differences = probabilities[y_true == 1, None] - probabilities[y_true == 0]
    return np.mean(np.sign(differences) + 1) / 2


def compute_average_precision(y_true, probabilities):
    thresholds = probabilities[y_true == 1]
    return np.mean([y_true[probabilities >= threshold].mean() for threshold in thresholds])


def compute_log_loss(y_true, probabilities):
    if probabilities.ndim == 1:
        probabilities = np.c_[1 - probabilities, probabilities]
    return -np.mean([np.log(row[code]) for code, row in zip(y_true, probabilities, strict=True)])


def compute_map_at_2(y_true, probabilities):
    rows = zip(y_true, probabilities, strict=True)
    ranks = np.array([(row >= row[code]).sum() for code, row in rows])
    return np.mean((ranks <= 2) / ranks)


def compute_msle(y_true, y_pred):
    return np.mean(np.log((1 + y_true) / (1 + y_pred.clip(0))) ** 2)


ORACLES = [
    ("accuracy", "multiclass_labels", lambda y, p: np.mean(y == p)),
    ("balanced_accuracy", "multiclass_labels", compute_balanced_accuracy),
    ("f1", "binary_labels", lambda y, p: compute_class_f1(y, p)[1]),
    ("f1_macro", "multiclass_labels", lambda y, p: compute_class_f1(y, p).mean()),
    ("f1_micro", "multiclass_labels", lambda y, p: np.mean(y == p)),
    ("f1_weighted", "multiclass_labels", lambda y, p: compute_class_f1(y, p)[y].mean()),
    ("mcc", "multiclass_labels", compute_mcc),
    ("quadratic_kappa", "non_contiguous_labels", compute_kappa),
    ("roc_auc", "tied_probabilities", compute_auc),
    ("roc_auc", "multiclass_probabilities", compute_auc),
    ("gini", "tied_probabilities", lambda y, p: 2 * compute_auc(y, p) - 1),
    ("average_precision", "tied_probabilities", compute_average_precision),
    ("log_loss", "tied_probabilities", compute_log_loss),
    ("log_loss", "multiclass_probabilities", compute_log_loss),
    ("brier", "tied_probabilities", lambda y, p: np.mean((y - p) ** 2)),
    ("brier", "multiclass_probabilities", lambda y, p: ((np.eye(3)[y] - p) ** 2).sum() / len(y)),
    ("map@2", "multiclass_probabilities", compute_map_at_2),
    ("rmse", "numbers", lambda y, p: np.mean((y - p) ** 2) ** 0.5),
    ("mse", "numbers", lambda y, p: np.mean((y - p) ** 2)),
    ("rmsle", "numbers", lambda y, p: compute_msle(y, p) ** 0.5),
    ("msle", "numbers", compute_msle),
    ("rmspe", "numbers", lambda y, p: np.mean(((y - p) / y) ** 2) ** 0.5),
    ("mae", "numbers", lambda y, p: np.mean(abs(y - p))),
    ("median_ae", "numbers", lambda y, p: np.median(abs(y - p))),
    ("mape", "numbers", lambda y, p: np.mean(abs(1 - p / y))),
    ("smape", "numbers", lambda y, p: 100 * np.mean(abs(y - p) / ((abs(y) + abs(p)) / 2))),
    ("r2", "numbers", lambda y, p: 1 - np.mean((y - p) ** 2) / y.var()),
    ("pearson", "numbers", lambda y, p: stats.pearsonr(y, p).statistic),
    ("spearman", "numbers", lambda y, p: stats.spearmanr(y, p).statistic),
]


@pytest.mark.parametrize(("name", "input_name", "oracle"), ORACLES)
def test_metric_equals_its_definition_with_weights_as_repeats(name, input_name, oracle):
    function = find_metric(name).function
    y_true, y_pred = INPUTS[input_name]
    assert function(y_true, y_pred) == pytest.approx(oracle(y_true, y_pred))
    expected = oracle(y_true.repeat(SAMPLE_WEIGHT), y_pred.repeat(SAMPLE_WEIGHT, axis=0))
    assert function(y_true, y_pred, sample_weight=SAMPLE_WEIGHT) == pytest.approx(expected)


def test_every_metric_has_an_oracle():
    assert {name for name, *_ in ORACLES} == {*METRICS, "map@2"}


@pytest.mark.parametrize(("name", "input_name"), [case[:2] for case in ORACLES])
def test_perfect_prediction_scores_in_the_declared_direction(name, input_name):
    metric = find_metric(name)
    y_true, y_pred = INPUTS[input_name]
    perfect_prediction = y_true if y_pred.ndim == 1 else np.eye(3)[y_true]
    is_higher = metric.function(y_true, perfect_prediction) > metric.function(y_true, y_pred)
    assert is_higher == metric.greater_is_better


@pytest.mark.parametrize("name", [*METRICS, "map@2"])
def test_training_outperforms_mismatched_labels_on_every_metric(name):
    metric = find_metric(name)
    target_type = "binary" if metric.requires_binary else "multiclass"
    train, test, _ = make_tables("regression" if metric.needs == "number" else target_type, 60)
    if metric.needs != "number":
        train["y"] = np.unique(train["y"], return_inverse=True)[1]
    y_true = train["y"].to_numpy()
    y_pred = y_true[::-1]
    if metric.needs == "probability" and not metric.requires_binary:
        y_pred = np.eye(3)[y_pred]
    cv_score = make_competition(train, test, metric=name).train().cv_score
    assert (cv_score > metric.function(y_true, y_pred)) == metric.greater_is_better


@pytest.mark.parametrize(
    ("name", "message"),
    [("wmae", "Unknown metric 'wmae'. Choose from accuracy, "), (None, "No metric is set")],
)
def test_unknown_metric_is_rejected_without_a_suggestion(name, message):
    with pytest.raises(FoldstackError, match=message):
        find_metric(name)


def test_user_metric_takes_precedence_over_an_alias():
    metric = Metric("auc", compute_auc, "probability", greater_is_better=True)
    assert find_metric("auc", metric) is metric
    assert find_metric("auc").name == "roc_auc"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, name) for name in METRICS),
        ("LogLoss", "log_loss"),
        ("medae", "median_ae"),
        ("pr_auc", "average_precision"),
        ("MAP@3", "map@3"),
        ("Roc Auc Score", "roc_auc"),
        ("Categorization Accuracy", "accuracy"),
        ("Root Mean Squared Logarithmic Error", "rmsle"),
        ("QuadraticWeightedKappa", "quadratic_kappa"),
        ("F-Score (Macro)", "f1_macro"),
        ("Mean F-Score", None),
        ("MAP@{K}", None),
        ("Weighted Mean Absolute Error", None),
    ],
)
def test_kaggle_names_resolve_only_to_exact_aliases(name, expected):
    assert find_kaggle_metric(name) == expected
