"""Select and load the stored predictions that the ensemble may use."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from foldstack.exceptions import FoldstackError, build_unknown_name_error
from foldstack.models.baselines import BASELINE_MODEL
from foldstack.pipeline.catalog import ModelCatalog
from foldstack.pipeline.session import Session
from foldstack.search.runner import TrainingLoss
from foldstack.storage.aggregation import PredictionAggregator, TrialPredictions
from foldstack.storage.artifacts import ArtifactStore
from foldstack.storage.experiments import ArtifactReference, Experiment

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """One trial or import that the ensemble may select."""

    experiment: Experiment
    reference: ArtifactReference
    predictions: TrialPredictions


def select_stackable(experiments: Sequence[Experiment], rows_key: str) -> list[Experiment]:
    """Return the models and imports whose predictions are for the rows and folds of `rows_key`."""
    return [
        experiment
        for experiment in experiments
        if experiment.kind != "run" and experiment.rows == rows_key
    ]


def select_pinned(stackable: Sequence[Experiment], names: Collection[str]) -> list[Experiment]:
    """Return the experiments that the `pin` setting names.

    Raises:
        FoldstackError: A name is not that of a stackable experiment.
    """
    stackable_names = {experiment.name for experiment in stackable}
    for name in names:
        if name not in stackable_names:
            raise FoldstackError(
                f"`pin` names {name!r}, which is not a stored model or import on these rows and "
                "folds. `foldstack scores` lists the experiments; correct `pin`."
            )
    return [experiment for experiment in stackable if experiment.name in names]


def select_current(
    stackable: Sequence[Experiment], catalog: ModelCatalog, model_names: Collection[str]
) -> list[Experiment]:
    """Return, for each of `model_names`, its latest experiment from the current code."""
    latest_experiments = {}
    for experiment in stackable:
        name = experiment.model
        if experiment.kind != "model" or name not in model_names or name not in catalog:
            continue
        if experiment.model_key != catalog.get_model_key(name):
            continue
        # The fallback of a partial trial may come from a model that has since changed.
        fallback_names = {*model_names, BASELINE_MODEL.name}
        references = [
            reference
            for reference in experiment.entries
            if reference.fallback is None
            or (reference.fallback.model in fallback_names and catalog.can_retrain(reference))
        ]
        if references:
            latest_experiments[name] = experiment.model_copy(update={"entries": references})
    return list(latest_experiments.values())


def select_experiments(
    session: Session, experiments: Sequence[Experiment], added_model_names: Collection[str]
) -> list[Experiment]:
    """Return the pinned experiments, the imports, then each model's current experiment.

    Args:
        session: Supplies the settings, the keys and the models.
        experiments: All stored experiments, oldest first.
        added_model_names: Models that the last run trained beyond the `models` setting.
    """
    settings, catalog = session.project.settings, session.catalog
    stackable = select_stackable(experiments, session.rows_key)
    stored_names = {experiment.name for experiment in experiments}
    for name in settings.leave_out:
        if name not in stored_names and name not in catalog:
            logger.info("`leave_out` names %r, which is neither a model nor an experiment.", name)
    model_names = {*(settings.models or catalog.default_names), *added_model_names}
    selected = [
        *select_pinned(stackable, settings.pin),
        *(experiment for experiment in stackable if experiment.kind == "import"),
        *select_current(stackable, catalog, model_names.difference(settings.leave_out)),
    ]
    return [
        experiment
        for experiment in selected
        if {experiment.name, experiment.model}.isdisjoint(settings.leave_out)
    ]


def select_named(
    stackable: Sequence[Experiment],
    catalog: ModelCatalog,
    names: Sequence[str],
    pinned_names: Collection[str],
) -> list[Experiment]:
    """Resolve the names of `stack --models`: an experiment's, or else a model's.

    Raises:
        FoldstackError: A name matches nothing that can be stacked, or could mean both a model's
            current experiment and one from earlier code.
    """
    current_experiments = {
        experiment.model: experiment for experiment in select_current(stackable, catalog, names)
    }
    experiments_by_name = current_experiments | {
        experiment.name: experiment for experiment in stackable
    }
    selected = []
    for name in dict.fromkeys(names):
        if name not in experiments_by_name:
            options = [experiment.name for experiment in stackable]
            raise build_unknown_name_error("experiment on these folds", name, options)
        experiment = experiments_by_name[name]
        current = current_experiments.get(name, experiment)
        is_explicit = name in pinned_names or current.name in names
        if experiment.model_key != current.model_key and not is_explicit:
            raise FoldstackError(
                f"{name!r} names both a model and an experiment from earlier code. For the current "
                f"code, use {current.name!r}. For the earlier experiment, add {name!r} to `pin`."
            )
        selected.append(experiment)
    return selected


def load_candidates(
    store: ArtifactStore,
    aggregator: PredictionAggregator,
    loss: TrainingLoss,
    experiments: Sequence[Experiment],
    loaded_predictions: Mapping[str, TrialPredictions] | None = None,
) -> list[Candidate]:
    """Load every trial of `experiments`, sorted by loss to be independent of names and history.

    Args:
        store: Contains the artifacts.
        aggregator: Assembles them into predictions.
        loss: The sort key.
        experiments: A trial that is in several of them is assigned to the latest.
        loaded_predictions: The predictions of this run's trials, by artifact key.

    Raises:
        FoldstackError: Stored predictions are corrupt, or there are none.
    """
    loaded_predictions = loaded_predictions or {}
    candidates: dict[str, Candidate] = {}
    for experiment in reversed(experiments):
        for reference in experiment.entries:
            if reference.file in candidates:
                continue
            predictions = loaded_predictions.get(reference.file)
            if predictions is None:
                predictions = aggregator.load(store, reference)
            if predictions is not None:
                candidates[reference.file] = Candidate(experiment, reference, predictions)
            elif loaded_predictions and experiment.kind == "model":
                logger.info("A corrupt trial of the experiment %r is skipped.", experiment.name)
            else:
                raise build_corrupt_error(experiment)
    if not candidates:
        raise FoldstackError(
            "There are no predictions to stack from the current code, data and folds. "
            "Run `foldstack train`, and check `models`, `leave_out` and `pin`."
        )

    def get_sort_key(candidate: Candidate) -> tuple[float, str]:
        return loss.compute_oof(candidate.predictions.oof), candidate.reference.file

    return sorted(candidates.values(), key=get_sort_key)


def load_best_trial(
    store: ArtifactStore, aggregator: PredictionAggregator, experiment: Experiment
) -> TrialPredictions:
    """Return the predictions of the experiment's best trial, or raise `FoldstackError`."""
    predictions = aggregator.load(store, experiment.entries[0])
    if predictions is None:
        raise build_corrupt_error(experiment)
    return predictions


def build_corrupt_error(experiment: Experiment) -> FoldstackError:
    """Return the error for an experiment whose files cannot be read."""
    remedy = "import it again" if experiment.kind == "import" else "run `foldstack train`"
    return FoldstackError(
        f"The stored predictions of the {experiment.kind} {experiment.name!r} are corrupt or "
        f"missing. To restore them, {remedy}; to discard them, run "
        f"`foldstack delete {experiment.name}`."
    )
