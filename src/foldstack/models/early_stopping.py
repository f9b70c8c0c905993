"""Early stopping: record loss curves on a few splits, then share one round count across folds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foldstack.arrays import Array

MAX_ROUNDS = 10_000
# An improvement below this fraction of the loss does not justify more rounds.
DEFAULT_TOLERANCE = 2e-4
# Training continues this far past the best round, in addition to `stopping_rounds`.
OVERSHOOT_FACTOR = 1.15


@dataclass
class LossMonitor:
    """The evaluation set of an early-stopping fit, and its loss after each round.

    Attributes:
        X: The evaluation matrix.
        y: The evaluation targets.
        sample_weight: The evaluation weights, or None.
        timeout: Seconds after which training stops. Only a time budget sets it.
        max_rounds: Rounds after which training stops.
        tolerance: The relative improvement that counts as a new best round.
        losses: The loss after each round so far.
        is_truncated: Whether `timeout` stopped the fit.
    """

    X: Any
    y: Array
    sample_weight: Array | None
    timeout: float | None = None
    max_rounds: int = MAX_ROUNDS
    tolerance: float = DEFAULT_TOLERANCE
    losses: list[float] = field(default_factory=list)
    # Timing starts after the first round, because setup does not recur with each round.
    start_time: float | None = None
    best_index: int = 0
    is_truncated: bool = False

    def should_stop(self, loss: float, stopping_rounds: float) -> bool:
        """Record one round's `loss`, and return whether training should stop.

        Args:
            loss: The loss on the evaluation set; lower is better.
            stopping_rounds: How many rounds without improvement to allow.
        """
        if self.start_time is None:
            self.start_time = time.monotonic()
        self.losses.append(loss)
        round_count = len(self.losses)
        best_loss = self.losses[self.best_index]
        if loss < best_loss - abs(best_loss) * self.tolerance:
            self.best_index = round_count - 1
        has_converged = round_count > self.best_index * OVERSHOOT_FACTOR + stopping_rounds
        if has_converged or round_count >= self.max_rounds:
            return True
        elapsed_seconds = time.monotonic() - self.start_time
        self.is_truncated = self.timeout is not None and elapsed_seconds > self.timeout
        return self.is_truncated


def stack_curves(curves: Sequence[Array]) -> Array:
    """Return shape (curve_count, max_length); a shorter curve repeats its last loss."""
    max_length = max(len(curve) for curve in curves)
    return np.array([np.pad(curve, (0, max_length - len(curve)), "edge") for curve in curves])


def find_best_round(
    curves: Sequence[Array], tolerance: float = DEFAULT_TOLERANCE
) -> tuple[int, float]:
    """Return the first round count whose mean loss is within `tolerance` of the minimum.

    Returns:
        The round count and its mean loss over `curves`.
    """
    mean_curve = stack_curves(curves).mean(axis=0)
    min_loss = mean_curve.min()
    best_index = int(np.argmax(mean_curve <= min_loss + abs(min_loss) * tolerance))
    return best_index + 1, float(mean_curve[best_index])
