"""Scores of OOF predictions, with standard errors that account for groups and time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foldstack.arrays import Array
from foldstack.data.splits import assign_folds
from foldstack.evaluation.metrics import BuiltInMetric, Metric
from foldstack.exceptions import wrap_user_errors

if TYPE_CHECKING:
    from foldstack.data.splits import CVSplits
    from foldstack.data.target import Target

BLOCK_COUNT = 20
# Above this row count a block is large enough to be scored separately, which is 20 times faster.
MAX_JACKKNIFE_ROWS = 20_000
CONFIDENCE_QUANTILE = 0.975
PROBE_SMOOTHING = 0.1


class GainEstimate(NamedTuple):
    """A paired score difference, estimated from `block_count` independent blocks of rows."""

    value: float
    standard_error: float
    block_count: int

    @property
    def margin(self) -> float:
        """The half-width of the 95% confidence interval."""
        from scipy.special import stdtrit

        degrees_of_freedom = max(self.block_count - 1, 1)
        return float(stdtrit(degrees_of_freedom, CONFIDENCE_QUANTILE) * self.standard_error)

    @property
    def is_significant(self) -> bool:
        """Whether the 95% confidence interval excludes zero, in either direction."""
        return abs(self.value) > self.margin


@dataclass(frozen=True)
class ScoreEstimate:
    """A CV score. `sample_scores` has one value per scored row; its weighted mean is `score`."""

    score: float
    standard_error: float
    sample_scores: Array


class Scorer:
    """Applies a metric to predictions. The score of several targets is their mean.

    Args:
        metric: The competition's metric.
        target: The target type.
        y: Class codes or values on the original scale, for the labelled rows.
        sample_weight: The user's weights for the labelled rows, or None.
        splits: Determines the scored rows and which of them are independent.
    """

    def __init__(
        self,
        metric: Metric,
        target: Target,
        y: Array,
        sample_weight: Array | None,
        splits: CVSplits,
    ) -> None:
        self.metric = metric
        self.target = target
        self.y = y
        self.sample_weight = sample_weight
        self.scored_indices = splits.scored_indices
        self._splits = splits
        self._compute_terms = metric.compute_terms if isinstance(metric, BuiltInMetric) else None
        self._has_components = len(target.components) > 1
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self._scored_weight = weights[self.scored_indices]

    @cached_property
    def component_scorers(self) -> tuple[Scorer, ...]:
        """One single-target scorer per component of the target."""
        if not self._has_components:
            return (self,)
        components = zip(self.target.components, self.target.split_labels(self.y), strict=True)
        return tuple(
            Scorer(self.metric, component, y, self.sample_weight, self._splits)
            for component, y in components
        )

    def to_metric_input(self, predictions: Array) -> Array:
        """Convert predictions to the class codes, probabilities or numbers that are scored."""
        predictions = self.target.normalize(predictions.astype(float))
        if self.metric.needs != "label":
            return self.target.to_user_shape(predictions)
        codes = [block.argmax(axis=1) for block in self.target.split_predictions(predictions)]
        return np.column_stack(codes) if self._has_components else codes[0]

    def compute_score(self, predictions: Array, row_indices: Array) -> float:
        """Score `predictions`, of shape (len(row_indices), output_count), on `row_indices`."""
        sample_weight = None if self.sample_weight is None else self.sample_weight[row_indices]
        y_pred = self.to_metric_input(predictions)
        return self.call_metric(self.y[row_indices], y_pred, sample_weight)

    def call_metric(self, y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
        """Call the metric's function on encoded labels and a result of `to_metric_input`.

        Raises:
            FoldstackError: The user's function raised an exception.
        """
        if self._has_components:
            scores = [
                scorer.call_metric(y_true[:, index], y_pred[:, index], sample_weight)
                for index, scorer in enumerate(self.component_scorers)
            ]
            return float(np.mean(scores))
        if self.target.classes and not isinstance(self.metric, BuiltInMetric):
            labels = self.target.decode_labels()
            y_true = labels[y_true]
            if self.metric.needs == "label":
                y_pred = labels[y_pred]
            elif self._expects_sorted_classes:
                y_pred = self._sort_probability_columns(y_pred)
        return self._call_function(y_true, y_pred, sample_weight)

    def compute_fold_scores(self, oof_predictions: Array) -> list[float]:
        """Return the score on each validation fold of the first repeat."""
        scored_folds = self._splits.fold_indices[self.scored_indices]
        fold_rows = [self.scored_indices[scored_folds == fold] for fold in np.unique(scored_folds)]
        return [self.compute_score(oof_predictions[indices], indices) for indices in fold_rows]

    def estimate_score(self, oof_predictions: Array) -> ScoreEstimate:
        """Return the CV score of `oof_predictions`, of shape (train_row_count, output_count)."""
        predictions = oof_predictions[self.scored_indices]
        score = self.compute_score(predictions, self.scored_indices)
        terms = np.nan_to_num(self._compute_sample_terms(predictions, score))
        sample_scores = terms + score - np.average(terms, weights=self._scored_weight)
        standard_error = self._estimate_mean(sample_scores, slice(None)).standard_error
        return ScoreEstimate(score, standard_error, sample_scores)

    def estimate_gain(
        self, new: ScoreEstimate, old: ScoreEstimate, row_indices: Array | None = None
    ) -> GainEstimate:
        """Return the paired improvement of `new` over `old`, on `row_indices` or on all rows."""
        sign = 1 if self.metric.greater_is_better else -1
        differences = sign * (new.sample_scores - old.sample_scores)
        if row_indices is None:
            return self._estimate_mean(differences, slice(None))
        is_selected = np.isin(self.scored_indices, row_indices, kind="table")
        return self._estimate_mean(differences, is_selected)

    def _call_function(self, y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        with wrap_user_errors(f"The metric {self.metric.name}"):
            return float(self.metric.function(y_true, y_pred, **options))

    @cached_property
    def _expects_sorted_classes(self) -> bool:
        """Whether the user's function expects probabilities in sorted label order.

        scikit-learn's metrics do, whereas a function written for the `positive` class does not.
        The expected order is the order in which correct predictions score better.
        """
        labels = self.target.decode_labels()
        if np.array_equal(labels, np.sort(labels)):
            return False
        one_hot = self.target.encode_as_predictions(self.y)
        probabilities = self.to_metric_input(one_hot + PROBE_SMOOTHING)
        unsorted_score, sorted_score = (
            self._call_function(labels[self.y], y_pred, self.sample_weight)
            for y_pred in (probabilities, self._sort_probability_columns(probabilities))
        )
        sign = 1 if self.metric.greater_is_better else -1
        return sign * sorted_score > sign * unsorted_score

    def _sort_probability_columns(self, probabilities: Array) -> Array:
        class_order = np.argsort(self.target.decode_labels())
        return self.target.to_user_shape(self.target.from_user_shape(probabilities)[:, class_order])

    @cached_property
    def _block_indices(self) -> Array:
        """The block of each scored row. Errors are assumed to be independent between blocks."""
        row_count = len(self.y)
        groups = self._splits.groups[self.scored_indices]
        if self._splits.is_time_ordered:
            return assign_folds(groups, BLOCK_COUNT, is_ordered=True)
        if self._compute_terms is not None:
            return assign_folds(groups, row_count, is_ordered=True)
        meta_folds = self._splits.meta_fold_indices[self.scored_indices]
        sort_keys = meta_folds * row_count + assign_folds(groups, row_count)
        return assign_folds(sort_keys, BLOCK_COUNT, is_ordered=True)

    def _estimate_mean(self, sample_values: Array, selection: Array | slice) -> GainEstimate:
        values = sample_values[selection]
        weights = self._scored_weight[selection]
        block_indices = self._block_indices[selection]
        block_count = int(np.count_nonzero(np.bincount(block_indices, weights)))
        if block_count < 2:
            return GainEstimate(0.0, 0.0, block_count)
        mean = np.average(values, weights=weights)
        block_residuals = np.bincount(block_indices, weights * (values - mean)) / weights.sum()
        variance = block_residuals @ block_residuals * block_count / (block_count - 1)
        return GainEstimate(float(mean), float(np.sqrt(variance)), block_count)

    def _compute_sample_terms(self, predictions: Array, score: float) -> Array:
        if self._compute_terms is None:
            return self._compute_pseudo_values(predictions, score)
        y_true = self.target.split_labels(self.y[self.scored_indices])
        y_pred = self.target.split_labels(self.to_metric_input(predictions))
        component_terms = [
            self._compute_terms(true_values, predicted_values, self._scored_weight)
            for true_values, predicted_values in zip(y_true, y_pred, strict=True)
        ]
        return np.mean(component_terms, axis=0)

    def _compute_pseudo_values(self, predictions: Array, score: float) -> Array:
        """Return each row's block-jackknife pseudo-value, minus `score`."""
        block_weights = np.bincount(self._block_indices, self._scored_weight)
        block_fractions = block_weights / self._scored_weight.sum()
        scores_single_blocks = len(self.scored_indices) > MAX_JACKKNIFE_ROWS
        pseudo_values = np.zeros(len(block_fractions))
        for block in np.flatnonzero((block_fractions > 0) & (block_fractions < 1)):
            is_in_block = self._block_indices == block
            mask = is_in_block if scores_single_blocks else ~is_in_block
            difference = self.compute_score(predictions[mask], self.scored_indices[mask]) - score
            # Groups and dates produce blocks of unequal weight, so the factor differs by block.
            factor = 1 if scores_single_blocks else 1 - 1 / block_fractions[block]
            pseudo_values[block] = difference * factor
        return pseudo_values[self._block_indices]
