"""The `Metric` type and the registry of built-in metrics."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

from foldstack.data.target import MetricRequirements, PredictionType, TrainingLoss
from foldstack.evaluation import metric_functions as functions
from foldstack.evaluation.metric_functions import TermFunction
from foldstack.evaluation.metric_names import resolve_metric_name
from foldstack.exceptions import FoldstackError, build_unknown_name_error


@dataclass(frozen=True)
class Metric:
    """A competition metric.

    Args:
        name: The value of the `metric` setting that selects this metric.
        function: Called as `function(y_true, y_pred)`, with `sample_weight=` if rows have weights.
            Labels are passed as numbers if they are numeric, and otherwise as strings.
        needs: The type of `y_pred` and of the submitted values: "label", "probability" or "number".
        greater_is_better: The direction of the score.
        train_on: The loss that regression models minimise: "squared", "absolute", "log",
            "log_absolute", "relative" or "relative_squared".

    Raises:
        FoldstackError: `needs` or `train_on` has an unknown value.
    """

    name: str
    function: Callable[..., float]
    needs: PredictionType
    greater_is_better: bool
    train_on: TrainingLoss = "squared"

    def __post_init__(self) -> None:
        for field_name, field_type in (("needs", PredictionType), ("train_on", TrainingLoss)):
            value = getattr(self, field_name)
            if value not in get_args(field_type):
                raise build_unknown_name_error(f"`{field_name}` value", value, get_args(field_type))

    @property
    def requirements(self) -> MetricRequirements:
        """The properties that determine the target type and the submission format."""
        return MetricRequirements(self.name, self.needs, self.train_on)


@dataclass(frozen=True)
class BuiltInMetric(Metric):
    """A metric whose function takes class codes instead of labels.

    Attributes:
        compute_terms: Returns each row's contribution to the score. If it is None, standard
            errors are estimated with the jackknife.
    """

    compute_terms: TermFunction | None = None
    is_ordinal: bool = False
    requires_binary: bool = False
    top_k: int = 0

    @property
    def requirements(self) -> MetricRequirements:
        return MetricRequirements(
            self.name, self.needs, self.train_on, self.is_ordinal, self.requires_binary, self.top_k
        )


def _wrap_sklearn(function_name: str, **options: Any) -> Callable[..., float]:
    return partial(functions.call_sklearn_metric, function_name, **options)


def _create_mean_metric(
    name: str,
    compute_terms: TermFunction,
    needs: PredictionType,
    train_on: TrainingLoss = "squared",
) -> BuiltInMetric:
    """Return a loss that is the weighted mean of `compute_terms`."""
    function = partial(functions.average_terms, compute_terms)
    return BuiltInMetric(name, function, needs, False, train_on, compute_terms)


_create_label_score = partial(BuiltInMetric, needs="label", greater_is_better=True)
_create_ranking_score = partial(BuiltInMetric, needs="probability", greater_is_better=True)
_create_regression_score = partial(BuiltInMetric, needs="number", greater_is_better=True)
_create_regression_loss = partial(BuiltInMetric, needs="number", greater_is_better=False)

_BUILT_IN_METRICS = (
    _create_label_score(
        "accuracy", _wrap_sklearn("accuracy_score"), compute_terms=functions.compute_accuracy_terms
    ),
    _create_label_score("balanced_accuracy", _wrap_sklearn("balanced_accuracy_score")),
    _create_label_score("f1", _wrap_sklearn("f1_score", zero_division=0), requires_binary=True),
    _create_label_score("f1_macro", _wrap_sklearn("f1_score", average="macro", zero_division=0)),
    _create_label_score("f1_micro", _wrap_sklearn("f1_score", average="micro")),
    _create_label_score(
        "f1_weighted", _wrap_sklearn("f1_score", average="weighted", zero_division=0)
    ),
    _create_label_score("mcc", _wrap_sklearn("matthews_corrcoef")),
    _create_label_score("quadratic_kappa", functions.compute_quadratic_kappa, is_ordinal=True),
    _create_ranking_score(
        "roc_auc", functions.compute_auc, compute_terms=functions.compute_auc_terms
    ),
    _create_ranking_score(
        "gini",
        functions.compute_gini,
        compute_terms=functions.compute_gini_terms,
        requires_binary=True,
    ),
    _create_ranking_score(
        "average_precision", _wrap_sklearn("average_precision_score"), requires_binary=True
    ),
    BuiltInMetric(
        "log_loss",
        functions.compute_log_loss,
        needs="probability",
        greater_is_better=False,
        compute_terms=functions.compute_log_loss_terms,
    ),
    _create_mean_metric("brier", functions.compute_brier_terms, "probability"),
    _create_regression_loss(
        "rmse", _wrap_sklearn("root_mean_squared_error"), compute_terms=functions.compute_rmse_terms
    ),
    _create_mean_metric("mse", functions.compute_mse_terms, "number"),
    _create_regression_loss(
        "rmsle",
        functions.compute_rmsle,
        train_on="log",
        compute_terms=functions.compute_rmsle_terms,
    ),
    _create_mean_metric("msle", functions.compute_msle_terms, "number", "log"),
    _create_regression_loss(
        "rmspe",
        functions.compute_rmspe,
        train_on="relative_squared",
        compute_terms=functions.compute_rmspe_terms,
    ),
    _create_regression_loss(
        "mae",
        _wrap_sklearn("mean_absolute_error"),
        train_on="absolute",
        compute_terms=functions.compute_mae_terms,
    ),
    _create_regression_loss(
        "median_ae", _wrap_sklearn("median_absolute_error"), train_on="absolute"
    ),
    _create_regression_loss(
        "mape", _wrap_sklearn("mean_absolute_percentage_error"), train_on="relative"
    ),
    _create_mean_metric("smape", functions.compute_smape_terms, "number", "log_absolute"),
    _create_regression_score("r2", _wrap_sklearn("r2_score")),
    _create_regression_score("pearson", functions.compute_pearson),
    _create_regression_score("spearman", functions.compute_spearman),
)
METRICS = {metric.name: metric for metric in _BUILT_IN_METRICS}


def find_metric(name: str | None, user_metric: Metric | None = None) -> Metric:
    """Return the metric that the `metric` setting selects.

    Args:
        name: A built-in name, an exact alias, or the name of `user_metric`.
        user_metric: The user's `METRIC`, which is also selected if `name` is None.

    Raises:
        FoldstackError: No metric is set, or `name` is unknown.
    """
    if user_metric and name in (None, user_metric.name):
        return user_metric
    if name is None:
        raise FoldstackError("No metric is set. Set `metric` to the one the competition uses.")
    canonical_name = resolve_metric_name(name)
    if canonical_name is None:
        # The closest name is not suggested, because it is usually a different metric.
        options = [*METRICS, "map@3", *([user_metric.name] if user_metric else [])]
        raise FoldstackError(
            f"Unknown metric {name!r}. Choose from {', '.join(options)}, "
            "or define METRIC in models.py."
        )
    if canonical_name in METRICS:
        return METRICS[canonical_name]
    top_k = int(canonical_name.removeprefix("map@"))
    compute_terms = partial(functions.compute_map_terms, top_k)
    metric = _create_mean_metric(canonical_name, compute_terms, "probability")
    return replace(metric, greater_is_better=True, top_k=top_k)


def find_kaggle_metric(kaggle_name: str) -> str | None:
    """Return the built-in metric for Kaggle's `evaluation_metric`, or None if none is exact."""
    return resolve_metric_name(kaggle_name)
