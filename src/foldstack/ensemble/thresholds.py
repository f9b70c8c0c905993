"""Threshold tuning for metrics that score labels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import Target
from foldstack.evaluation.metrics import BuiltInMetric
from foldstack.evaluation.scorer import Scorer

# JSON-serializable. It is empty (the most probable class is predicted) or has one key:
#   "class_weights": a factor for each class's probability; with two classes, a threshold.
#   "cut_points": the class boundaries on the expected class code, for an ordinal metric.
#   "targets": one decision for each of several targets.
Decision = dict[str, list[Any]]

MAX_ROW_COUNT = 100_000
MAX_SEARCH_DIMENSION = 10
CUT_POINT_STEP = 0.3
LOG_WEIGHT_STEP = 0.8
STEP_DIVISORS = (1, 2, 4, 8)
# The search starts from the best of these powers of the inverse class frequencies.
FREQUENCY_EXPONENTS = (0, 0.25, 0.5, 0.75, 1)
PROBABILITY_EPSILON = 1e-12


def apply_decision(target: Target, decision: Decision, probabilities: Array) -> Array:
    """Return probabilities whose argmax is the label that `decision` selects.

    Args:
        target: The dataset's target.
        decision: The result of `fit_decision`.
        probabilities: Shape (row_count, output_count).
    """
    if "targets" in decision:
        components = zip(
            target.components,
            decision["targets"],
            target.split_predictions(probabilities),
            strict=True,
        )
        return target.join_predictions([apply_decision(*arguments) for arguments in components])
    if "cut_points" in decision:
        labels = np.searchsorted(
            np.sort(decision["cut_points"]), _compute_mean_codes(probabilities)
        )
        return np.eye(probabilities.shape[1])[labels]
    if "class_weights" in decision:
        weighted = probabilities * decision["class_weights"]
        return weighted / weighted.sum(axis=1, keepdims=True)
    return probabilities


def fit_decision(scorer: Scorer, probabilities: Array, row_indices: Array) -> Decision:
    """Return the decision that optimizes the metric on `row_indices`.

    Args:
        scorer: Supplies the metric and the labels.
        probabilities: Shape (len(row_indices), output_count).
        row_indices: The rows to fit on. If there are none, the decision is empty.
    """
    if len(row_indices) == 0:
        return {}
    if len(scorer.target.components) > 1:
        components = zip(
            scorer.component_scorers, scorer.target.split_predictions(probabilities), strict=True
        )
        return {"targets": [fit_decision(*arguments, row_indices) for arguments in components]}

    stride = len(row_indices) // MAX_ROW_COUNT + 1
    probabilities = probabilities[::stride]
    objective = _LabelObjective(scorer, row_indices[::stride])
    class_count = probabilities.shape[1]
    smoothed_counts = np.bincount(objective.y_true, minlength=class_count) + 1
    class_frequencies = smoothed_counts / smoothed_counts.sum()
    if scorer.metric.requirements.is_ordinal and class_count > 2:
        return {"cut_points": _fit_cut_points(objective, probabilities, class_frequencies)}
    return {"class_weights": _fit_class_weights(objective, probabilities, class_frequencies)}


class _LabelObjective:
    """The metric as a function of the predicted class codes, signed so that greater is better."""

    def __init__(self, scorer: Scorer, row_indices: Array):
        self.y_true = scorer.y[row_indices]
        self._scorer = scorer
        self._sign = 1 if scorer.metric.greater_is_better else -1
        sample_weight = scorer.sample_weight
        self._sample_weight = None if sample_weight is None else sample_weight[row_indices]
        self._scores_by_confusion_matrix: dict[bytes, float] = {}

    def __call__(self, y_pred: Array) -> float:
        if isinstance(self._scorer.metric, BuiltInMetric):
            return self._sign * self._score_confusion_matrix(y_pred)
        return self._sign * self._scorer.call_metric(self.y_true, y_pred, self._sample_weight)

    def _score_confusion_matrix(self, y_pred: Array) -> float:
        """Score one weighted row for each cell, which is much faster than scoring every row."""
        class_count = self._scorer.target.output_count
        counts = np.bincount(self.y_true * class_count + y_pred, self._sample_weight)
        key = counts.tobytes()
        if key not in self._scores_by_confusion_matrix:
            cells = np.flatnonzero(counts)
            true_codes, predicted_codes = np.divmod(cells, class_count)
            score = self._scorer.call_metric(true_codes, predicted_codes, counts[cells])
            self._scores_by_confusion_matrix[key] = score
        return self._scores_by_confusion_matrix[key]


def _compute_mean_codes(probabilities: Array) -> Array:
    return probabilities @ np.arange(probabilities.shape[1])


def _fit_cut_points(
    objective: _LabelObjective, probabilities: Array, class_frequencies: Array
) -> list[float]:
    mean_codes = _compute_mean_codes(probabilities)

    def score_cut_points(cut_points: Array) -> float:
        return objective(np.searchsorted(np.sort(cut_points), mean_codes))

    initial_cut_points = np.quantile(mean_codes, class_frequencies.cumsum()[:-1])
    return _run_coordinate_ascent(score_cut_points, initial_cut_points, CUT_POINT_STEP).tolist()


def _fit_class_weights(
    objective: _LabelObjective, probabilities: Array, class_frequencies: Array
) -> list[float]:
    log_probabilities = np.log(probabilities + PROBABILITY_EPSILON)

    def score_log_weights(log_weights: Array) -> float:
        return objective((log_probabilities + log_weights).argmax(axis=1))

    initial_points = [-exponent * np.log(class_frequencies) for exponent in FREQUENCY_EXPONENTS]
    initial_point = max(initial_points, key=score_log_weights)
    log_weights = _run_coordinate_ascent(score_log_weights, initial_point, LOG_WEIGHT_STEP)
    return np.exp(log_weights).tolist()


def _run_coordinate_ascent(
    objective: Callable[[Array], float], point: Array, initial_step: float
) -> Array:
    """Maximize `objective` from `point`, one coordinate at a time, with decreasing steps."""
    if len(point) > MAX_SEARCH_DIMENSION:
        return point
    for divisor in STEP_DIVISORS:
        for step in np.eye(len(point)) * (initial_step / divisor):
            point = max((point, point + step, point - step), key=objective)
    return point
