"""Target statistics from the extra table, as features for the train and test rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldstack.arrays import Array
from foldstack.features.levels import LevelEncoder, fit_levels, is_constant, is_identifier
from foldstack.features.table import Column, FeatureTable
from foldstack.features.target_encoding import compute_smoothed_deviations, select_encoded_targets

# A numeric column with fewer rows for each distinct value is binned.
MIN_ROWS_PER_VALUE = 3
ROWS_PER_BIN = 50
MAX_BIN_COUNT = 100


@dataclass(frozen=True)
class _ColumnStatistics:
    """The smoothed means of one column.

    Attributes:
        bin_edges: The inner edges of the quantile bins; None if values are matched exactly.
        encoder: Maps keys to indices of `means`.
        means: Shape (target_count, key_count + 1). The last entry, for unseen keys, is the prior.
    """

    bin_edges: Array | None
    encoder: LevelEncoder
    means: Array


class ExtraStatistics:
    """Adds, for each column, the smoothed mean target of the extra rows with the same value.

    The statistics are not cross-fitted, so a model that uses them must not train on the extra rows.
    """

    def fit(self, extra_table: FeatureTable, extra_targets: Array, *, is_binary: bool) -> Self:
        """Compute the statistics. Constant, empty and identifier columns get none.

        Args:
            extra_table: The extra rows, with the same columns and levels as the other tables.
            extra_targets: Shape (row_count, output_count): class indicators or standardized
                numbers.
            is_binary: Whether `extra_targets` contains the two classes of a binary target.
        """
        targets = select_encoded_targets(extra_targets, is_binary)
        self.statistics_: dict[str, _ColumnStatistics] = {}
        for column in extra_table.columns:
            if not extra_table.row_count or is_constant(column.values):
                continue
            if column.levels is not None and is_identifier(fit_levels(column.values)[1]):
                continue
            bin_edges = _find_bin_edges(column.values) if column.levels is None else None
            levels, codes = fit_levels(_compute_keys(column.values, bin_edges))
            counts = np.bincount(codes, minlength=len(levels.values) + 1)
            means = []
            for target in targets.T:
                sums = np.bincount(codes, target, len(counts))
                means.append(target.mean() + compute_smoothed_deviations(sums, counts))
            self.statistics_[column.name] = _ColumnStatistics(
                bin_edges, LevelEncoder([levels]), np.array(means, np.float32)
            )
        return self

    def transform(self, table: FeatureTable) -> FeatureTable:
        """Return `table` followed by columns named "<column> (extra mean)".

        With several encoded targets, the names end in "(extra mean 1)", "(extra mean 2)" and so
        on. A value that the extra table lacks gets the overall mean.
        """
        added_columns = []
        for column in table.columns:
            if (statistics := self.statistics_.get(column.name)) is None:
                continue
            keys = _compute_keys(column.values, statistics.bin_edges)
            codes = statistics.encoder.transform(keys[None])[0]
            for number, means in enumerate(statistics.means, start=1):
                suffix = f" {number}" if len(statistics.means) > 1 else ""
                name = f"{column.name} (extra mean{suffix})"
                added_columns.append(Column(name, column.source, means[codes]))
        return FeatureTable((*table.columns, *added_columns), table.row_count)


def _find_bin_edges(values: Array) -> Array | None:
    """Return the inner edges of quantile bins, or None if the values repeat."""
    non_missing_values = values[~np.isnan(values)]
    if len(np.unique(non_missing_values)) * MIN_ROWS_PER_VALUE <= len(non_missing_values):
        return None
    bin_count = np.clip(len(non_missing_values) // ROWS_PER_BIN, 2, MAX_BIN_COUNT)
    return np.unique(np.quantile(non_missing_values, np.arange(1, bin_count) / bin_count))


def _compute_keys(values: Array, bin_edges: Array | None) -> Array:
    """Return the values or their bin indices. Missing values get a separate key."""
    keys = values if bin_edges is None else np.searchsorted(bin_edges, values)
    return np.where(np.isnan(values), np.inf, keys)
