"""Estimate the time that a time budget must reserve after the search."""

from dataclasses import dataclass

MAX_MEMBER_COUNT = 12
MAX_SELECTION_ROWS = 100_000
STARTUP_SECONDS = 0.5
THRESHOLD_SECONDS = 0.5
CUSTOM_META_LEARNER_SECONDS = 2
SCORING_SECONDS_PER_ROW = 7e-6
FITTING_SECONDS_PER_CELL = 2.5e-7
SELECTION_SECONDS_PER_ROW = 3e-7
WRITING_SECONDS_PER_CELL = 2e-6


@dataclass(frozen=True)
class EnsembleCost:
    """The sizes on which the duration of the ensemble step and of writing its files depends."""

    train_row_count: int
    test_row_count: int
    output_count: int
    target_count: int
    tunes_threshold: bool
    has_custom_meta_learner: bool

    def estimate_seconds(self, candidate_count: int) -> float:
        """Return the approximate wall time for `candidate_count` trials."""
        member_count = min(candidate_count, MAX_MEMBER_COUNT)
        train_cell_count = self.train_row_count * self.output_count
        selection_row_count = min(self.train_row_count, MAX_SELECTION_ROWS)
        seconds_per_target = (
            self.train_row_count * SCORING_SECONDS_PER_ROW
            + selection_row_count * candidate_count * SELECTION_SECONDS_PER_ROW
            + self.tunes_threshold * THRESHOLD_SECONDS
            + self.has_custom_meta_learner * CUSTOM_META_LEARNER_SECONDS
            + STARTUP_SECONDS
        )
        return (
            seconds_per_target * self.target_count
            + train_cell_count * (2 + member_count) * FITTING_SECONDS_PER_CELL
            + self.test_row_count * self.output_count * WRITING_SECONDS_PER_CELL
        )
