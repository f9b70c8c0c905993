"""The built-in `svm` model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.model import Model, Resources
from foldstack.models.sklearn_adapter import SklearnAdapter

if TYPE_CHECKING:
    from optuna import Trial

MAX_ROW_COUNT = 8000
# On a larger table, the subsample is too small a fraction to improve the ensemble.
MAX_DEFAULT_ROW_COUNT = 20 * MAX_ROW_COUNT
CALIBRATION_FOLD_COUNT = 3


class SupportVectorEstimator(SklearnAdapter):
    """A calibrated SVC, or an SVR, on a subsample. `gamma` is relative to the total variance."""

    min_class_rows = CALIBRATION_FOLD_COUNT

    def get_max_row_count(self, context: FitContext) -> int:
        """See `SklearnAdapter.get_max_row_count`."""
        return MAX_ROW_COUNT

    def build_estimator(self, X: Any, context: FitContext) -> Any:
        """See `SklearnAdapter.build_estimator`."""
        from sklearn.calibration import CalibratedClassifierCV
        from sklearn.svm import SVC, SVR

        total_variance = float(X.var(axis=0).sum()) or 1
        params = self.params | {"gamma": self.params["gamma"] / total_variance}
        if context.target.is_classification:
            return CalibratedClassifierCV(SVC(**params), cv=CALIBRATION_FOLD_COUNT, ensemble=False)
        return SVR(**params)


def _estimate_fit_seconds(statistics: DatasetStatistics) -> float:
    row_count = min(statistics.row_count, MAX_ROW_COUNT)
    # SVC fits and calibrates one classifier for each pair of classes.
    class_pair_seconds = statistics.tree_count**2 * 2e-4
    kernel_entry_count = row_count * (2 * row_count + statistics.prediction_row_count)
    return 0.02 + class_pair_seconds + kernel_entry_count * (statistics.one_hot_width + 30) * 3e-10


def _is_applicable(statistics: DatasetStatistics) -> bool:
    return statistics.row_count <= MAX_DEFAULT_ROW_COUNT


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    return [{"C": 1.0, "gamma": 0.5}]


def _suggest_params(trial: Trial) -> Params:
    return {
        "C": trial.suggest_float("C", 0.1, 30, log=True),
        "gamma": trial.suggest_float("gamma", 0.03, 3, log=True),
    }


SVM_MODEL = Model(
    "svm",
    SupportVectorEstimator(),
    space=_suggest_params,
    encoding="smooth",
    trials=6,
    initial_params=_get_initial_params,
    resources=Resources(
        _estimate_fit_seconds,
        budget_fraction=0.05,
        max_timed_trials=16,
        is_applicable=_is_applicable,
    ),
)
