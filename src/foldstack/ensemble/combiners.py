"""The `Combiner` protocol, and its implementations that have no meta-learner."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import Target

QUANTILE_COUNT = 200
MIN_PROBABILITY = 1e-12


class Combiner(Protocol):
    """A fitted, picklable, row-wise function of the members' predictions."""

    @property
    def weights(self) -> Array | None:
        """Each member's weight, or None if undefined. A member of weight 0 has no effect."""

    def predict(self, member_predictions: Array, /) -> Array:
        """Map (member_count, row_count, output_count) to (row_count, output_count).

        Both arrays are on the scale of `Target.transform`.
        """


@dataclass(frozen=True)
class WeightedMean:
    """The weighted arithmetic mean."""

    weights: Array

    def predict(self, member_predictions: Array) -> Array:
        return np.tensordot(self.weights, member_predictions, 1)


@dataclass(frozen=True)
class MajorityVote:
    """The majority vote for classification, and the median for regression."""

    target: Target
    weights: Array

    def predict(self, member_predictions: Array) -> Array:
        return self.target.combine_votes(member_predictions)


@dataclass(frozen=True)
class RankMean:
    """The mean rank, mapped back to a prediction so that any metric can score it.

    Attributes:
        quantiles: Of the OOF predictions; shape (member_count, QUANTILE_COUNT, output_count).
    """

    target: Target
    weights: Array
    quantiles: Array

    def predict(self, member_predictions: Array) -> Array:
        rank_grid = np.linspace(0, 1, QUANTILE_COUNT)
        mean_quantiles = self.quantiles.mean(axis=0)
        result = np.empty(member_predictions.shape[1:])
        for column in range(self.target.output_count):
            ranks = [
                np.interp(predictions[:, column], quantiles[:, column], rank_grid)
                for predictions, quantiles in zip(member_predictions, self.quantiles, strict=True)
            ]
            mean_ranks = np.mean(ranks, axis=0)
            result[:, column] = np.interp(mean_ranks, rank_grid, mean_quantiles[:, column])
        if self.target.is_classification:
            result = np.clip(result, MIN_PROBABILITY, 1)
        return self.target.normalize(result)


def fit_rank_mean(target: Target, weights: Array, member_predictions: Array) -> RankMean:
    """Fit a `RankMean` to predictions of shape (member_count, row_count, output_count)."""
    last_index = member_predictions.shape[1] - 1
    quantile_indices = np.linspace(0, last_index, QUANTILE_COUNT).astype(int)
    return RankMean(target, weights, np.sort(member_predictions, axis=1)[:, quantile_indices])
