"""Compare two experiments on the same rows and folds."""

from collections.abc import Sequence
from dataclasses import dataclass

from foldstack.evaluation.scorer import GainEstimate, ScoreEstimate
from foldstack.exceptions import FoldstackError
from foldstack.pipeline.candidates import load_best_trial
from foldstack.pipeline.project import Project
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.session import open_trained_session
from foldstack.storage.experiments import Experiment, find_experiment, load_experiments

# A difference below this fraction of the score is rounding error.
RELATIVE_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True)
class Comparison:
    """The paired difference between two experiments. `gain` is positive if the second is better."""

    metric_name: str
    first_name: str
    second_name: str
    first: ScoreEstimate
    second: ScoreEstimate
    gain: GainEstimate

    @property
    def is_significant(self) -> bool:
        """Whether the 95% confidence interval of the difference excludes zero."""
        is_rounding = abs(self.gain.value) <= RELATIVE_ROUNDING_ERROR * abs(self.first.score)
        return self.gain.block_count > 1 and self.gain.is_significant and not is_rounding


def compare_experiments(project: Project, first_name: str, second_name: str) -> Comparison:
    """Pair the OOF predictions of two experiments row by row.

    A model's name refers to its latest experiment, unless an experiment has that name.

    Raises:
        FoldstackError: A name is unknown, or an experiment has other rows or folds.
    """
    stored = load_experiments(project.output.experiments_directory)
    with limit_threads():
        session = open_trained_session(project)
        experiments = [
            _resolve_name(stored, name, session.rows_key) for name in (first_name, second_name)
        ]
        estimates = []
        for experiment in experiments:
            if experiment.rows != session.rows_key:
                raise FoldstackError(
                    f"{experiment.name} was made on other rows or folds, so it cannot be paired."
                )
            predictions = load_best_trial(session.store, session.aggregator, experiment)
            estimates.append(session.scorer.estimate_score(predictions.oof))
    first, second = estimates
    gain = session.scorer.estimate_gain(second, first)
    first_name, second_name = (experiment.name for experiment in experiments)
    return Comparison(session.metric.name, first_name, second_name, first, second, gain)


def _resolve_name(experiments: Sequence[Experiment], name: str, rows_key: str) -> Experiment:
    """Return the experiment `name`, or else that model's latest, preferably on `rows_key`."""
    matches = [stored for stored in experiments if (stored.kind, stored.model) == ("model", name)]
    if not matches or any(stored.name == name for stored in experiments):
        return find_experiment(experiments, name)
    return max(matches, key=lambda stored: (stored.rows == rows_key, stored.updated))
