"""Imputation, scaling and spline bases for blocks of shape (column_count, row_count)."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from foldstack.arrays import Array

MAX_QUANTILE_ROWS = 20_000
NORMAL_SCORE_INTERVAL_COUNT = 64
SOFT_CLIP_LIMIT = 3
# At 1, every principal component has the same variance, including those that are only noise.
WHITENING_STRENGTH = 0.7
EIGENVALUE_OFFSET = 1e-4


class MedianImputer:
    """Replaces NaN with the column's training median."""

    def fit_transform(self, block: Array) -> Array:
        """Fit on `block` and impute it in place."""
        self.medians_ = np.array([_compute_median(values) for values in block], block.dtype)
        return self.transform(block)

    def transform(self, block: Array) -> Array:
        """Impute `block` in place and return it."""
        np.copyto(block, self.medians_[:, None], where=np.isnan(block))
        return block


def _compute_median(values: Array) -> float:
    # NumPy's SIMD sort is several times faster than the selection in `nanmedian`.
    present_count = len(values) - np.count_nonzero(np.isnan(values))
    return np.sort(values)[(present_count - 1) // 2 : present_count // 2 + 1].mean()


class Standardizer:
    """Scales each column to mean 0 and variance 1."""

    means_: Array
    scales_: Array

    @classmethod
    def concatenate(cls, standardizers: Sequence[Self]) -> Self:
        """Return one standardizer for the columns of all the fitted `standardizers`."""
        combined = cls()
        combined.means_ = np.array([standardizer.means_ for standardizer in standardizers]).reshape(
            -1, 1
        )
        combined.scales_ = np.array(
            [standardizer.scales_ for standardizer in standardizers]
        ).reshape(-1, 1)
        return combined

    def fit_transform(self, block: Array) -> Array:
        """Fit on `block`, or on a single column, and return a standardized copy."""
        self.means_ = block.mean(axis=-1, keepdims=True)
        self.scales_ = block.std(axis=-1, keepdims=True, mean=self.means_)
        self.scales_[self.scales_ == 0] = 1
        return self.transform(block)

    def transform(self, block: Array) -> Array:
        """Return a standardized copy of `block`."""
        centered = block - self.means_
        centered /= self.scales_
        return centered


class RobustNormalizer:
    """Reduces skew and outliers by summing each value's normal score and soft-clipped z-score."""

    def fit_transform(self, block: Array) -> Array:
        """Fit on `block`, which has no NaN, and return it normalized as float32."""
        from scipy.special import ndtri

        self.quantile_maps_ = []
        score_scalers = [Standardizer() for _ in block]
        value_scalers = [Standardizer() for _ in block]
        sum_scalers = [Standardizer() for _ in block]
        output = np.empty(block.shape, np.float32)
        # One column at a time, so that the float64 intermediates stay small.
        for index, values in enumerate(block):
            knots, fractions = _find_quantiles(values, NORMAL_SCORE_INTERVAL_COUNT)
            self.quantile_maps_.append((knots.astype(float), ndtri(fractions)))
            scores = np.interp(values, *self.quantile_maps_[index])
            scores = score_scalers[index].fit_transform(scores)
            scores += _apply_soft_clip(value_scalers[index].fit_transform(values))
            output[index] = sum_scalers[index].fit_transform(scores)
        self.score_scaler_ = Standardizer.concatenate(score_scalers)
        self.value_scaler_ = Standardizer.concatenate(value_scalers)
        self.sum_scaler_ = Standardizer.concatenate(sum_scalers)
        return output

    def transform(self, block: Array) -> Array:
        """Return `block` normalized as float32."""
        if not self.quantile_maps_:
            return block
        scores = np.empty(block.shape)
        for index, (knots, knot_scores) in enumerate(self.quantile_maps_):
            scores[index] = np.interp(block[index], knots, knot_scores)
        scores = self.score_scaler_.transform(scores)
        scores += _apply_soft_clip(self.value_scaler_.transform(block))
        return self.sum_scaler_.transform(scores).astype(np.float32)


def _apply_soft_clip(z_scores: Array) -> Array:
    return z_scores / np.sqrt(1 + np.square(z_scores / SOFT_CLIP_LIMIT))


def _find_quantiles(values: Array, interval_count: int) -> tuple[Array, Array]:
    """Return the distinct quantiles of `values`, and the mid-rank of each as a fraction."""
    sample = np.sort(values[:: len(values) // MAX_QUANTILE_ROWS + 1])
    knots = np.unique(sample[np.linspace(0, len(sample) - 1, interval_count + 1).astype(int)])
    rank_sums = np.searchsorted(sample, knots) + np.searchsorted(sample, knots, side="right")
    return knots, rank_sums / (2 * len(sample))


class Whitener:
    """Partly decorrelates standardized columns, so that no direction dominates a distance."""

    def fit_transform(self, block: Array) -> Array:
        """Fit on `block`, which has two or more columns and no NaN, and return it whitened."""
        eigenvalues, eigenvectors = np.linalg.eigh(np.cov(block))
        scales = (np.maximum(eigenvalues, 0) + EIGENVALUE_OFFSET) ** (-WHITENING_STRENGTH / 2)
        self.matrix_ = eigenvectors * scales @ eigenvectors.T
        return self.transform(block)

    def transform(self, block: Array) -> Array:
        """Return `block` whitened as float32."""
        # In float64, the rounding that depends on the batch size rarely changes the result.
        return (self.matrix_ @ block).astype(np.float32)


class RampEncoder:
    """A piecewise-linear basis: one centered ramp from 0 to 1 between each pair of knots."""

    def __init__(self, interval_count: int) -> None:
        self.interval_count = interval_count

    def fit_transform(self, block: Array) -> Array:
        """Fit on `block`, which has no NaN, and return the float32 block of the ramps."""
        source_indices: list[int] = []
        starts: list[float] = []
        widths: list[float] = []
        for index, values in enumerate(block):
            knots = self._find_knots(values)
            if len(knots) > 2:  # A single ramp would repeat the linear term.
                source_indices += [index] * (len(knots) - 1)
                starts.extend(knots[:-1])
                widths.extend(np.diff(knots))
        self.source_indices_ = np.array(source_indices, np.intp)
        self.starts_ = np.array(starts, block.dtype)[:, None]
        self.widths_ = np.array(widths, block.dtype)[:, None]

        ramps = np.empty((len(source_indices), block.shape[1]), np.float32)
        for index, source_index in enumerate(source_indices):
            ramps[index] = _compute_ramps(block[source_index], starts[index], widths[index])
        self.means_ = ramps.mean(axis=1, keepdims=True)
        ramps -= self.means_
        return ramps

    def transform(self, block: Array) -> Array:
        """Return the float32 block of the ramps."""
        ramps = _compute_ramps(block[self.source_indices_], self.starts_, self.widths_)
        return ramps.astype(np.float32, copy=False) - self.means_

    def _find_knots(self, values: Array) -> Array:
        # Quantiles of the distinct values are added, or a column of mostly zeros has no knots.
        distinct_values = np.unique(values[:MAX_QUANTILE_ROWS])
        fractions = np.linspace(0, 1, self.interval_count // 2 + 1)
        distinct_knots = np.quantile(distinct_values, fractions, method="nearest")
        return np.union1d(_find_quantiles(values, self.interval_count)[0], distinct_knots)


def _compute_ramps(values: Array, starts: Array | float, widths: Array | float) -> Array:
    ramps = values - starts
    ramps /= widths
    return ramps.clip(0, 1, out=ramps)
