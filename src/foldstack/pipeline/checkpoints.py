"""Save the finished trials of a running search as experiments, and evict unreferenced artifacts."""

import time
from collections.abc import Sequence

from foldstack.pipeline.session import Session
from foldstack.search.search import Search
from foldstack.storage.cleanup import evict_artifacts
from foldstack.storage.experiments import (
    Experiment,
    assign_name,
    create_timestamp,
    delete_experiment,
    load_experiments,
    save_experiment,
)
from foldstack.storage.records import find_referenced_keys

CHECKPOINT_SECONDS = 60
# A checkpoint is also due when the store has grown by this fraction of its size limit.
CHECKPOINT_GROWTH_FRACTION = 0.1
BYTES_PER_GB = 1e9


class Checkpointer:
    """Writes one experiment for each search that has a result.

    Args:
        session: Supplies the store, the keys and the scorer.
        searches: The searches of this run.
        label: The value of `train --name`, or None.
    """

    def __init__(self, session: Session, searches: Sequence[Search], label: str | None):
        self._session = session
        self._searches = searches
        self._label = label
        self._directory = session.project.output.experiments_directory
        self._initial_experiments = load_experiments(self._directory)
        self._max_store_bytes = session.settings.store_gb * BYTES_PER_GB
        self._checkpoint_time = time.monotonic()
        self._checkpoint_bytes = 0

    def checkpoint_if_due(self) -> None:
        """Save after `CHECKPOINT_SECONDS`, or store growth of `CHECKPOINT_GROWTH_FRACTION`."""
        new_bytes = self._session.store.written_bytes - self._checkpoint_bytes
        has_grown = new_bytes > CHECKPOINT_GROWTH_FRACTION * self._max_store_bytes
        if has_grown or time.monotonic() - self._checkpoint_time > CHECKPOINT_SECONDS:
            self.save_experiments(is_final=False)

    def save_experiments(self, is_final: bool) -> None:
        """Save every search's best trials. After a final save, the ensemble scores them."""
        session, metric = self._session, self._session.metric
        experiments = load_experiments(self._directory)
        for search in self._searches:
            if not (trials := search.retained_trials):
                continue
            experiment = self._build_experiment(search, experiments)
            is_excluded = not {experiment.name, search.name}.isdisjoint(session.settings.leave_out)
            if trials[0].predictions is not None and (is_excluded or not is_final):
                estimate = session.scorer.estimate_score(trials[0].predictions.oof)
                experiment.set_score(
                    metric.name, metric.greater_is_better, estimate.score, estimate.standard_error
                )
            save_experiment(self._directory, experiment)
            experiments.append(experiment)
        if session.store.written_bytes > self._checkpoint_bytes:
            self._evict_artifacts()
        self._checkpoint_time = time.monotonic()
        self._checkpoint_bytes = session.store.written_bytes

    def roll_back(self) -> None:
        """Undo this run's changes to the experiments. Its finished fits stay cached."""
        initial_by_name = {experiment.name: experiment for experiment in self._initial_experiments}
        for experiment in load_experiments(self._directory):
            if experiment.name not in initial_by_name:
                delete_experiment(self._directory, experiment)
            elif experiment != initial_by_name[experiment.name]:
                save_experiment(self._directory, initial_by_name[experiment.name])

    def _build_experiment(self, search: Search, experiments: Sequence[Experiment]) -> Experiment:
        session = self._session
        origin = f"{search.name}/{search.key}"
        # A shorter search must not replace a longer one, so it is a separate experiment.
        has_longer_search = any(
            (stored.origin, stored.data) == (origin, session.data_key)
            and stored.trials > search.trial_limit
            for stored in experiments
        )
        trials = [trial for trial in search.trials if trial.status != "running" or trial.reference]
        columns = session.catalog.get_test_table(search.name).columns
        experiment = Experiment(
            name=search.name if self._label is None else f"{self._label}-{search.name}",
            kind="model",
            model=search.name,
            origin=f"{origin}/shorter" if has_longer_search else origin,
            rows=session.rows_key,
            data=session.data_key,
            entries=[trial.reference for trial in search.retained_trials if trial.reference],
            model_key=search.model_key,
            label=self._label,
            columns=list(dict.fromkeys(column.source for column in columns)),
            seconds=round(sum(trial.seconds for trial in trials), 2),
            trials=len(trials),
            pruned=sum(trial.status == "pruned" for trial in trials),
            updated=create_timestamp(experiments),
        )
        assign_name(experiment, experiments, self._directory)
        return experiment

    def _evict_artifacts(self) -> None:
        output = self._session.project.output
        kept_keys = find_referenced_keys(output)
        for experiment in self._initial_experiments:  # `roll_back` needs their files.
            kept_keys |= experiment.get_keys()
        for search in self._searches:
            for trial in search.trials:
                if trial.status == "running":
                    kept_keys.update(trial.artifact_keys)
        evict_artifacts(output.root, kept_keys, self._max_store_bytes)
