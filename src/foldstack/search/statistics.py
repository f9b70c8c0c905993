"""Compute the statistics that a model's defaults depend on, and its default trial count."""

from dataclasses import replace

import numpy as np

from foldstack.config import Device
from foldstack.data.splits import CVSplits
from foldstack.data.target import Target
from foldstack.features.preprocessors import count_one_hot_levels
from foldstack.features.table import FeatureTable
from foldstack.models.context import DatasetStatistics
from foldstack.models.model import Model

DEFAULT_CORE_SECONDS = 150
# Above this row count, the default budget grows in proportion.
LARGE_ROW_COUNT = 30_000
# Up to this many cells, every model runs all of its default trials.
SMALL_CELL_COUNT = 20_000
# A model is skipped if one trial would take this multiple of its budget fraction.
MAX_OVERRUN_FACTOR = 1.5


def get_prediction_splits(splits: CVSplits, is_refit_requested: bool) -> list[int]:
    """Return the indices of the splits on which a trial predicts: the folds, then any refit."""
    refit_indices = [splits.refit_index] if is_refit_requested or splits.requires_refit else []
    return [*range(splits.fold_count), *refit_indices]


def compute_statistics(
    model: Model,
    test_table: FeatureTable,
    target: Target,
    splits: CVSplits,
    budget_seconds: float | None,
    device: Device = "cpu",
) -> DatasetStatistics:
    """Return the statistics of the dataset with the features of `model`.

    Args:
        model: The resolved model.
        test_table: The model's features for the test rows of any split.
        target: The dataset's target.
        splits: The splits.
        budget_seconds: The core-seconds of a time budget, or None for the default budget.
        device: The device that the model trains on.
    """
    train_indices, validation_indices = splits.splits[splits.fold_count - 1]
    row_count = len(train_indices)
    columns = test_table.columns
    level_counts = [len(column.levels) for column in columns if column.levels is not None]
    max_level_count = count_one_hot_levels(row_count, len(level_counts))
    indicator_count = sum(min(level_count, max_level_count) for level_count in level_counts)
    fit_count = len(get_prediction_splits(splits, model.refit)) * model.seeds
    if model.early_stopping is not None:
        fit_count += len(splits.stopping_indices)
    has_dates = any(column.origin is not None for column in columns)
    return DatasetStatistics(
        row_count=row_count,
        prediction_row_count=len(validation_indices) + test_table.row_count,
        column_count=len(columns),
        categorical_count=len(level_counts),
        one_hot_width=len(columns) - len(level_counts) + indicator_count,
        tree_count=target.score_count,
        fit_count=fit_count,
        budget_seconds=budget_seconds or DEFAULT_CORE_SECONDS * max(1, row_count / LARGE_ROW_COUNT),
        target_count=len(target.components),
        has_text=any(column.texts is not None for column in columns),
        is_forecast=splits.is_time_ordered and has_dates and not target.is_classification,
        device=device,
    )


def estimate_trial_seconds(model: Model, statistics: DatasetStatistics) -> float:
    """Return the approximate core-seconds of one trial, summed over separately fitted targets."""
    is_single_fit = statistics.target_count == 1 or model.estimator.supports_multi_target
    # A booster's estimate covers all targets already, through `tree_count`.
    if is_single_fit or model.early_stopping is not None:
        return model.resources.estimate_trial_seconds(statistics)
    single_target = replace(statistics, tree_count=1, target_count=1)
    return statistics.target_count * model.resources.estimate_trial_seconds(single_target)


def is_within_budget(model: Model, statistics: DatasetStatistics) -> bool:
    """Return whether one trial of `model` fits its fraction of the budget."""
    allowed_seconds = model.resources.budget_fraction * statistics.budget_seconds
    trial_seconds = estimate_trial_seconds(model, statistics)
    return trial_seconds <= MAX_OVERRUN_FACTOR * allowed_seconds


def compute_default_trial_count(model: Model, statistics: DatasetStatistics) -> int:
    """Return a trial count from estimated, not measured, costs, so it is machine-independent."""
    max_trial_count = model.trials or 1
    cell_count = statistics.row_count * statistics.column_count * statistics.tree_count
    if cell_count <= SMALL_CELL_COUNT:
        return max_trial_count
    budget_fraction = max(model.resources.budget_fraction, max_trial_count / 100)
    trial_seconds = estimate_trial_seconds(model, statistics) + 1e-9
    budget_trial_count = budget_fraction * statistics.budget_seconds / trial_seconds
    return int(np.clip(budget_trial_count, 1, max_trial_count))
