"""Basis functions of the date, and ridge regression on them with learned penalties."""

from dataclasses import dataclass

import numpy as np

from foldstack.arrays import Array

DAYS_PER_YEAR = 365.25
DAYS_PER_WEEK = 7
MAX_STEP_COUNT = 48
SHOCK_PERSISTENCE = 0.7
# Cycles per year, and the years of data that are needed to estimate them. Each entry has its own
# penalty, so a cycle that the data lacks is removed.
FOURIER_TERMS = (((1,), 0.95), ((2, 3, 4), 1.9), ((0.5,), 2.9))
YEAR_END_DAYS_BEFORE = 8  # The year-end holidays run from 24 December to 4 January.
YEAR_END_DAY_COUNT = 12
EVIDENCE_ITERATION_COUNT = 15
MIN_PENALTY = 1e-6
MAX_PENALTY = 1e8
MIN_NOISE_VARIANCE = 1e-12
MIN_SQUARED_NORM = 1e-30
SHOCK_BLOCK_INDEX = 0
SHOCK_PRIOR_DOF = 2


def convert_to_years(days: Array) -> Array:
    """Return the calendar years since 1970 of day numbers."""
    return days.astype("datetime64[D]").astype("datetime64[Y]").astype(int)


def convert_to_days_of_year(days: Array) -> Array:
    """Return the days since 1 January of day numbers."""
    dates = days.astype("datetime64[D]")
    return (dates - dates.astype("datetime64[Y]")).astype(int)


@dataclass(frozen=True)
class TimeBasis:
    """A damped trend, level shifts that decay, weekdays, year-end holidays and Fourier terms.

    Attributes:
        first_day: The first training day number.
        last_day: The last training day number.
        trend_horizon: The trend's extrapolation limit, as a multiple of the training period.
        persistence: The fraction of a calendar year's level shift that remains in the next year.
    """

    first_day: int
    last_day: int
    trend_horizon: float
    persistence: float

    def compute_blocks(self, days: Array) -> list[Array]:
        """Return arrays of shape (len(days), term_count), each of terms that share a penalty.

        The array at `SHOCK_BLOCK_INDEX` contains the shocks: level shifts that decay quickly.
        """
        day_count = self.last_day - self.first_day + 1
        progress = (days - self.first_day) / day_count
        excess = np.maximum(progress - 1, 0)
        damped_excess = -self.trend_horizon * np.expm1(-excess / self.trend_horizon)
        trend = progress.clip(0, 1) + damped_excess - 0.5
        step_count = min(MAX_STEP_COUNT, day_count)
        step_indices = np.floor(progress * step_count)
        blocks = [
            _compute_level_shifts(step_indices, step_count, SHOCK_PERSISTENCE),
            np.ones((len(days), 1)),
            trend[:, None],
            np.eye(DAYS_PER_WEEK)[days % DAYS_PER_WEEK],
        ]
        first_year, last_year = convert_to_years(np.array([self.first_day, self.last_day]))
        year_count = last_year - first_year + 1
        if 1 < year_count <= MAX_STEP_COUNT:
            year_indices = convert_to_years(days) - first_year
            blocks.append(_compute_level_shifts(year_indices, year_count, self.persistence))
            # A slope that resets each year would otherwise be fitted as a trend plus level shifts.
            blocks.append(convert_to_days_of_year(days)[:, None] / DAYS_PER_YEAR - 0.5)
        if day_count >= DAYS_PER_YEAR - 1:
            # Without these terms, a holiday peak at the end of the data is fitted as a level shift.
            season_days = convert_to_days_of_year(days + YEAR_END_DAYS_BEFORE)
            blocks.append(np.equal.outer(season_days, np.arange(YEAR_END_DAY_COUNT)))
        for frequencies, min_years in FOURIER_TERMS:
            if day_count >= min_years * DAYS_PER_YEAR:
                angles = np.outer(days, frequencies) * (2 * np.pi / DAYS_PER_YEAR)
                blocks.append(np.hstack([np.sin(angles), np.cos(angles)]))
        return blocks


def _compute_level_shifts(period_indices: Array, period_count: int, persistence: float) -> Array:
    """Return the impulse responses of an AR(1) level, one for each training period."""
    lags = period_indices[:, None] - np.arange(period_count)
    return np.where(lags >= 0, persistence ** np.maximum(lags, 0), 0)


def fit_bayesian_ridge(blocks: list[Array], means: Array, weights: Array) -> Array:
    """Fit one ridge regression for each series, with one shared penalty for each block.

    The penalties maximize the marginal likelihood (MacKay's updates), so the data select between a
    trend, a level shift and a cycle. Shocks have a heavy-tailed prior, so that one outlier does
    not distort the other terms.

    Args:
        blocks: From `TimeBasis.compute_blocks`.
        means: The values to fit, of shape (series_count, day_count).
        weights: Their weights, of the same shape; 0 where there is no value.

    Returns:
        Coefficients of shape (series_count, term_count).
    """
    basis = np.hstack(blocks)
    block_indices = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    weights = weights / weights[weights > 0].mean()
    grams = np.array([(basis.T * series_weights) @ basis for series_weights in weights])
    moments = (weights * means) @ basis
    series_count = len(means)
    is_shock = block_indices == SHOCK_BLOCK_INDEX
    penalties = np.ones(len(blocks))
    penalty_factors = np.ones(len(block_indices))
    for _ in range(EVIDENCE_ITERATION_COUNT):
        term_penalties = penalties[block_indices] * penalty_factors
        inverses = np.linalg.inv(grams + np.diag(term_penalties))
        coefficients = np.matvec(inverses, moments)
        # Sums over the series. The posterior variances are in units of the noise variance.
        squares = np.square(coefficients).sum(axis=0)
        variances = np.diagonal(inverses, axis1=1, axis2=2).sum(axis=0)

        block_dofs = np.bincount(block_indices, series_count - term_penalties * variances)
        residual_dofs = max(np.count_nonzero(weights) - block_dofs.sum(), 1)
        squared_error = (weights * np.square(means - coefficients @ basis.T)).sum()
        noise_variance = max(squared_error / residual_dofs, MIN_NOISE_VARIANCE)
        block_squares = np.bincount(block_indices, penalty_factors * squares)
        penalties = noise_variance * block_dofs / np.maximum(block_squares, MIN_SQUARED_NORM)
        penalties = penalties.clip(MIN_PENALTY, MAX_PENALTY)

        # The EM step of a Student-t prior lowers the penalty of an unusually large shock.
        squared_z_scores = (squares / noise_variance + variances) * penalties[block_indices]
        student_factors = (SHOCK_PRIOR_DOF + series_count) / (SHOCK_PRIOR_DOF + squared_z_scores)
        penalty_factors = np.where(is_shock, student_factors, 1)
    return coefficients
