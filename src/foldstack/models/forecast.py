"""The built-in `trend` model: ridge regression on the date, plus boosted residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.exceptions import FoldstackError
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.estimator import Estimator, subsample_rows
from foldstack.models.model import Model, Resources
from foldstack.models.time_basis import TimeBasis, convert_to_days_of_year, fit_bayesian_ridge

if TYPE_CHECKING:
    from optuna import Trial

# The most frequent levels of each key have a separate trend and seasonality.
MAX_KEY_LEVELS = 64
BACKFITTING_PASS_COUNT = 2
INTERCEPT_SMOOTHING = 0.5
MAX_BOOSTER_ROWS = 150_000
BOOSTER_ROUND_COUNT = 100
BOOSTER_PARAMS = {
    "learning_rate": 0.1,
    "max_bin": 400,  # One bin for each day of the year.
    "min_data_in_leaf": 30,
    "force_col_wise": True,
    "deterministic": True,
    "verbose": -1,
}
# Predictions on the log scale stay within this distance of the training range.
MAX_LOG_EXTRAPOLATION = 5
MAX_BIAS_ROWS = 20_000
# A target with zeros is shifted by this quantile of its positive values before the logarithm.
ZERO_OFFSET_QUANTILE = 0.1


class TrendRegression:
    """An intercept for each series, plus a function of the date overall and for each key level.

    Its inputs are `days`, integer day numbers, and `codes` of shape (key_count + 1, row_count):
    the key codes followed by the series code, with -1 for unseen values.
    """

    def __init__(self, basis: TimeBasis) -> None:
        self.basis = basis

    def fit(self, days: Array, codes: Array, y: Array, weights: Array) -> Self:
        """Fit by backfitting, which needs only sums over the rows."""
        distinct_days, day_indices = np.unique(days, return_inverse=True)
        blocks = self.basis.compute_blocks(distinct_days)
        basis_matrix = np.hstack(blocks)
        groupings = _get_groupings(codes)
        self.mean_ = np.average(y, weights=weights)
        # Code -1 indexes the last entry of each array, which stays 0.
        self.intercepts_ = [np.zeros(column.max() + 2) for column in codes]
        self.coefficients_ = [
            np.zeros((grouping.max() + 2, basis_matrix.shape[1])) for grouping in groupings
        ]
        residuals = y - self.mean_
        for _ in range(BACKFITTING_PASS_COUNT):
            for column, intercepts in zip(codes, self.intercepts_, strict=True):
                residuals += intercepts[column]
                sums, totals = _sum_cells(column, residuals, weights, len(intercepts) - 1)
                intercepts[:-1] = sums / (totals + INTERCEPT_SMOOTHING)
                residuals -= intercepts[column]
            for grouping, coefficients in zip(groupings, self.coefficients_, strict=True):
                residuals += (coefficients @ basis_matrix.T)[grouping, day_indices]
                shape = (len(coefficients) - 1, len(distinct_days))
                cells = grouping * len(distinct_days) + day_indices
                sums, totals = _sum_cells(cells, residuals, weights, shape[0] * shape[1])
                means = sums / np.where(totals > 0, totals, 1)
                coefficients[:-1] = fit_bayesian_ridge(
                    blocks, means.reshape(shape), totals.reshape(shape)
                )
                residuals -= (coefficients @ basis_matrix.T)[grouping, day_indices]
        return self

    def predict(self, days: Array, codes: Array) -> Array:
        """Return shape (row_count,)."""
        distinct_days, day_indices = np.unique(days, return_inverse=True)
        basis_matrix = np.hstack(self.basis.compute_blocks(distinct_days))
        predictions = np.full(len(days), self.mean_)
        for column, intercepts in zip(codes, self.intercepts_, strict=True):
            predictions += intercepts[column]
        for grouping, coefficients in zip(_get_groupings(codes), self.coefficients_, strict=True):
            predictions += (coefficients @ basis_matrix.T)[grouping, day_indices]
        return predictions


def _get_groupings(codes: Array) -> list[Array]:
    """Return one group of all rows, then each key with -1 for its infrequent levels."""
    key_codes = codes[:-1]
    return [np.zeros(codes.shape[1], int), *np.where(key_codes < MAX_KEY_LEVELS, key_codes, -1)]


def _sum_cells(cells: Array, values: Array, weights: Array, cell_count: int) -> tuple[Array, Array]:
    """Return each cell's weighted sum of `values` and total weight, ignoring negative cells."""
    bins = np.maximum(cells + 1, 0)
    sums = np.bincount(bins, weights * values, cell_count + 1)
    return sums[1:], np.bincount(bins, weights, cell_count + 1)[1:]


class TrendEstimator(Estimator):
    """`TrendRegression` on the log target, and LightGBM on its residuals.

    It takes the "calendar" encoding. `trend_horizon` and `persistence` are described in
    `TimeBasis`; `num_leaves` is the booster's.
    """

    standardizes_target = False  # The logarithm needs the original scale.

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`.

        Raises:
            FoldstackError: The target is not numeric.
        """
        import lightgbm

        if context.target.is_classification:
            raise FoldstackError("The model `trend` needs a regression target.")
        self.code_count_ = context.categorical_count
        days, codes = self._get_days_and_codes(X)
        self.log_offset_ = None if context.target.is_log else _find_log_offset(y)
        response = y.astype(float) if self.log_offset_ is None else np.log(y + self.log_offset_)
        weights = _normalize_weights(sample_weight, codes[-1])
        self.bounds_ = (
            response.min() - MAX_LOG_EXTRAPOLATION,
            response.max() + MAX_LOG_EXTRAPOLATION,
        )
        self.scale_ = response.std()
        response = response / self.scale_

        basis = TimeBasis(
            days.min(), days.max(), self.params["trend_horizon"], self.params["persistence"]
        )
        self.regression_ = TrendRegression(basis).fit(days, codes, response, weights)
        residuals = response - self.regression_.predict(days, codes)
        features, sampled_residuals, sampled_weights = subsample_rows(
            self._build_booster_matrix(X, days), residuals, weights, MAX_BOOSTER_ROWS, context
        )
        key_indices = list(range(self.code_count_ - 1))
        dataset = lightgbm.Dataset(
            features, sampled_residuals, weight=sampled_weights, categorical_feature=key_indices
        )
        booster_params = BOOSTER_PARAMS | {
            "num_leaves": self.params["num_leaves"],
            "num_threads": context.thread_count,
            "seed": context.seed,
        }
        self.booster_ = lightgbm.train(booster_params, dataset, BOOSTER_ROUND_COUNT)

        self.bias_factor_ = 1.0
        if self.log_offset_ is not None and not context.target.is_absolute:
            # The exponential of a mean logarithm underestimates the mean.
            rows, sampled_y, sampled_weights = subsample_rows(
                X, y, sample_weight, MAX_BIAS_ROWS, context
            )
            fitted = self.predict(rows)[:, 0] + self.log_offset_
            actual_mean = np.average(sampled_y + self.log_offset_, weights=sampled_weights)
            self.bias_factor_ = actual_mean / np.average(fitted, weights=sampled_weights)
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        days, codes = self._get_days_and_codes(X)
        residuals = self.booster_.predict(self._build_booster_matrix(X, days), num_threads=1)
        response = (self.regression_.predict(days, codes) + residuals) * self.scale_
        if self.log_offset_ is None:
            return response[:, None]
        predictions = np.exp(response.clip(*self.bounds_)) * self.bias_factor_ - self.log_offset_
        return np.maximum(predictions, 0)[:, None]

    def _get_days_and_codes(self, X: Array) -> tuple[Array, Array]:
        return X[:, -1].astype(int), np.ascontiguousarray(X[:, : self.code_count_].T, int)

    def _build_booster_matrix(self, X: Array, days: Array) -> Array:
        """Drop the series code, and replace the date with the day of the year, for holidays."""
        matrix = np.delete(X, self.code_count_ - 1, axis=1)
        matrix[:, -1] = convert_to_days_of_year(days)
        key_codes = matrix[:, : self.code_count_ - 1]
        key_codes[key_codes < 0] = np.nan
        return matrix


def _find_log_offset(y: Array) -> float | None:
    """Return the constant to add to `y` before the logarithm, or None if `y` can be negative."""
    if y.min() < 0:
        return None
    return 0.0 if y.min() > 0 else float(np.quantile(y[y > 0], ZERO_OFFSET_QUANTILE))


def _normalize_weights(sample_weight: Array | None, series_codes: Array) -> Array:
    """Scale the weights of each series to mean 1.

    The weights of a relative metric are inverse to a series' size. On the log scale, errors are
    relative already.
    """
    if sample_weight is None:
        return np.ones(len(series_codes))
    mean_weights = np.bincount(series_codes, sample_weight) / np.bincount(series_codes).clip(1)
    return sample_weight / np.where(mean_weights > 0, mean_weights, 1)[series_codes]


def _estimate_fit_seconds(statistics: DatasetStatistics) -> float:
    booster_row_count = min(statistics.row_count, MAX_BOOSTER_ROWS)
    booster_seconds = booster_row_count * (statistics.column_count + 10) * 4e-7
    other_seconds = statistics.row_count * 1e-6 + statistics.prediction_row_count * 5e-6
    return (0.2 + booster_seconds + other_seconds) * statistics.tree_count


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    return [
        {"trend_horizon": 1.0, "persistence": 1.0, "num_leaves": 31},
        {"trend_horizon": 0.1, "persistence": 1.0, "num_leaves": 15},
        {"trend_horizon": 10.0, "persistence": 0.7, "num_leaves": 15},
    ]


def _suggest_params(trial: Trial) -> Params:
    return {
        "trend_horizon": trial.suggest_float("trend_horizon", 0.02, 10, log=True),
        "persistence": trial.suggest_float("persistence", 0.3, 1),
        "num_leaves": trial.suggest_int("num_leaves", 4, 63, log=True),
    }


def _is_forecast(statistics: DatasetStatistics) -> bool:
    return statistics.is_forecast


TREND_MODEL = Model(
    "trend",
    TrendEstimator(),
    space=_suggest_params,
    encoding="calendar",
    trials=4,
    initial_params=_get_initial_params,
    resources=Resources(
        _estimate_fit_seconds,
        budget_fraction=0.2,
        max_timed_trials=12,
        is_primary=True,
        is_applicable=_is_forecast,
    ),
)
