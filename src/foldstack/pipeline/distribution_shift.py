"""Compare the train and test rows: column by column, and jointly by adversarial validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.splits import assign_folds
from foldstack.data.text import match_name
from foldstack.evaluation.drift import (
    compute_critical_distance,
    compute_ks_distance,
    compute_unseen_level_excess,
)
from foldstack.features.expansion import ColumnExpander
from foldstack.features.table import MAX_ONE_HOT_LEVELS, Column
from foldstack.pipeline.probe_model import build_matrix, compute_gain_fractions, fit_probe_model

# The sample of each table shrinks as the column count grows, between these row counts.
MAX_SAMPLE_ROW_COUNT = 20_000
MIN_SAMPLE_ROW_COUNT = 1000
SAMPLE_CELL_COUNT = 2_000_000
ADVERSARIAL_FOLD_COUNT = 3
MIN_ADVERSARIAL_ROW_COUNT = 20
ADVERSARIAL_CRITICAL_VALUE = 3


@dataclass(frozen=True)
class PooledSample:
    """Expanded columns whose values are a sample of the train rows, then one of the test rows."""

    columns: list[Column]
    train_row_count: int
    test_row_count: int


@dataclass(frozen=True)
class ColumnShifts:
    """The train-to-test distance of each column.

    Attributes:
        distances: From 0 to 1, by column name, largest first.
        critical_distance: Larger distances are significant at the 1% level over all columns.
    """

    distances: dict[str, float]
    critical_distance: float

    @property
    def shifted_names(self) -> list[str]:
        """The columns whose distance is significant, largest first."""
        return [name for name, value in self.distances.items() if value > self.critical_distance]


@dataclass(frozen=True)
class AdversarialResult:
    """How well a classifier separates test rows from train rows.

    Attributes:
        auc: The cross-validated ROC AUC.
        is_significant: Whether `auc` exceeds 0.5 by more than its sampling variance explains.
        gain_fractions: Each column's fraction of the classifier's split gain, largest first.
    """

    auc: float
    is_significant: bool
    gain_fractions: dict[str, float]


def build_pooled_sample(
    train: pd.DataFrame, test: pd.DataFrame, column_types: Mapping[str, str]
) -> PooledSample:
    """Sample two non-empty frames that have the same columns, and expand those as models do."""
    max_row_count = SAMPLE_CELL_COUNT // max(train.shape[1], 1)
    max_row_count = int(np.clip(max_row_count, MIN_SAMPLE_ROW_COUNT, MAX_SAMPLE_ROW_COUNT))
    train_sample = train.sample(min(len(train), max_row_count), random_state=0)
    test_sample = test.sample(min(len(test), max_row_count), random_state=1)
    columns = []
    for name, values in pd.concat([train_sample, test_sample], ignore_index=True).items():
        setting_name = match_name(name, list(column_types))
        expander = ColumnExpander(column_types[setting_name] if setting_name else None)
        columns += expander.fit_transform(values)
    return PooledSample(columns, len(train_sample), len(test_sample))


def compute_column_shifts(sample: PooledSample) -> ColumnShifts:
    """Return each source column's largest distance among the columns that it expands to."""
    distances: dict[str, float] = {}
    for column in sample.columns:
        train_values, test_values = np.split(column.values, [sample.train_row_count])
        if column.levels is not None and len(column.levels) > MAX_ONE_HOT_LEVELS:
            distance = compute_unseen_level_excess(train_values, test_values)
        else:
            distance = compute_ks_distance(train_values, test_values)
        distances[column.source] = max(distance, distances.get(column.source, 0))
    critical_distance = compute_critical_distance(
        sample.train_row_count, sample.test_row_count, len(sample.columns)
    )
    return ColumnShifts(
        dict(sorted(distances.items(), key=lambda item: -item[1])), critical_distance
    )


def run_adversarial_validation(sample: PooledSample) -> AdversarialResult | None:
    """Cross-validate a train-versus-test classifier; None if there are too few rows or columns."""
    from sklearn.metrics import roc_auc_score

    train_count, test_count = sample.train_row_count, sample.test_row_count
    if min(train_count, test_count) < MIN_ADVERSARIAL_ROW_COUNT or not sample.columns:
        return None
    is_test = np.repeat([0, 1], [train_count, test_count])
    predictions, split_gains = _cross_validate_probe(sample.columns, is_test)
    auc = float(roc_auc_score(is_test, predictions))
    # For identical distributions, cross-validation roughly doubles the Mann-Whitney variance:
    # each row is both scored and trained on.
    mann_whitney_variance = (train_count + test_count + 1) / (12 * train_count * test_count)
    standard_error = np.sqrt(2 * mann_whitney_variance)
    is_significant = bool(auc > 0.5 + ADVERSARIAL_CRITICAL_VALUE * standard_error)
    return AdversarialResult(
        auc, is_significant, compute_gain_fractions(sample.columns, split_gains)
    )


def _cross_validate_probe(columns: Sequence[Column], is_test: Array) -> tuple[Array, Array]:
    """Return the OOF predictions, and each column's split gain summed over the folds."""
    matrix = build_matrix(columns)
    fold_indices = np.concatenate(
        [assign_folds(np.arange(count), ADVERSARIAL_FOLD_COUNT) for count in np.bincount(is_test)]
    )
    predictions = np.empty(len(is_test))
    split_gains = np.zeros(len(columns))
    for fold_index in range(ADVERSARIAL_FOLD_COUNT):
        is_training = fold_indices != fold_index
        booster = fit_probe_model(columns, matrix[is_training], is_test[is_training])
        predictions[~is_training] = booster.predict(matrix[~is_training], num_threads=1)
        split_gains += booster.feature_importance("gain")
    return predictions, split_gains
