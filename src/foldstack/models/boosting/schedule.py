"""The learning-rate schedule that the built-in boosters share.

A booster finds its round count at a high learning rate, then trains its folds at as low a rate
as the budget allows.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foldstack.data.target import Target
from foldstack.models.context import DatasetStatistics
from foldstack.models.model import CostFunction, EarlyStopping, Resources

if TYPE_CHECKING:
    from optuna import Trial

LEARNING_RATES = (0.1, 0.14, 0.2)
MAX_ROUND_FACTOR = 4
# A fit on all rows uses more data than an early-stopping fit, so it overfits later.
REFIT_ROUND_FACTOR = 1.2
# Encoding and binning take about as long as this many rounds.
SETUP_ROUNDS = 60
# Below this many rows, defaults favour smaller trees and fewer bins.
SMALL_ROW_COUNT = 5000
LARGE_ROW_COUNT = 30_000
# A round on a GPU has a fixed overhead for each tree, and its rows take a fraction of the time.
GPU_TREE_SECONDS = 5e-3
GPU_SPEEDUP = 20


@dataclass(frozen=True)
class BoosterSchedule:
    """Derives a booster's learning rate and cost from the cost of one round.

    Attributes:
        estimate_round_seconds: Approximate core-seconds of one round.
        budget_fraction: The fraction of the budget that one trial may take.
        rate_factor: Multiplies the learning rate, for a library that tolerates a higher rate.
    """

    estimate_round_seconds: CostFunction
    budget_fraction: float
    rate_factor: float = 1.0

    def select_learning_rate(self, statistics: DatasetStatistics) -> float:
        """Return the learning rate of the early-stopping fit."""
        return self._select_base_rate(statistics) * self.rate_factor

    def suggest_learning_rate(self, trial: Trial, statistics: DatasetStatistics) -> float:
        """Sample a learning rate near the result of `select_learning_rate`."""
        rate = self.select_learning_rate(statistics)
        return trial.suggest_float("learning_rate", rate * 0.6, rate * 1.5, log=True)

    def estimate_fit_seconds(self, statistics: DatasetStatistics) -> float:
        """Return the approximate core-seconds of one fit, after lowering the learning rate."""
        min_seconds = self._estimate_seconds_at_rate(self._select_base_rate(statistics), statistics)
        max_seconds = min_seconds * MAX_ROUND_FACTOR * 0.7
        resources = Resources(budget_fraction=self.budget_fraction)
        allowed_seconds = resources.compute_trial_budget(statistics) / statistics.fit_count
        return min(max(min_seconds, allowed_seconds), max_seconds)

    def build_resources(self, *, is_primary: bool = False, uses_gpu: bool = False) -> Resources:
        """Return the `Resources` of a model with this schedule."""
        return Resources(
            self.estimate_fit_seconds,
            self.budget_fraction,
            is_primary=is_primary,
            uses_gpu=uses_gpu,
        )

    def build_early_stopping(self) -> EarlyStopping:
        """Return the `EarlyStopping` of a model with this schedule."""
        return EarlyStopping(
            MAX_ROUND_FACTOR, self.estimate_round_seconds, refit_round_factor=REFIT_ROUND_FACTOR
        )

    def _select_base_rate(self, statistics: DatasetStatistics) -> float:
        """Return the lowest of `LEARNING_RATES` that fits the budget."""
        allowed_seconds = self.budget_fraction * statistics.budget_seconds / statistics.fit_count
        for rate in LEARNING_RATES:
            if self._estimate_seconds_at_rate(rate, statistics) <= allowed_seconds:
                return rate
        return LEARNING_RATES[-1]

    def _estimate_seconds_at_rate(self, rate: float, statistics: DatasetStatistics) -> float:
        expected_rounds = 12 * (statistics.row_count / 1000) ** 0.2 / rate
        total_rounds = expected_rounds + SETUP_ROUNDS / statistics.tree_count
        return total_rounds * self.estimate_round_seconds(statistics)


def scale_to_device(cpu_round_seconds: float, statistics: DatasetStatistics) -> float:
    """Return the approximate seconds of one round on `statistics.device`."""
    if statistics.device == "cpu":
        return cpu_round_seconds
    return GPU_TREE_SECONDS * statistics.tree_count + cpu_round_seconds / GPU_SPEEDUP


def compute_size_factor(statistics: DatasetStatistics) -> float:
    """Return the square root of `row_count` over `LARGE_ROW_COUNT`, and at least 1."""
    return max(1, statistics.row_count / LARGE_ROW_COUNT) ** 0.5


def compute_stopping_rounds(learning_rate: float) -> float:
    """Return how many rounds without improvement early stopping allows."""
    return 1.5 / learning_rate + 5


def select_objective(objectives: Mapping[str, str], target: Target) -> str:
    """Look up a library's objective by the target's kind, or under "absolute"."""
    return objectives["absolute" if target.is_absolute else target.kind]
