"""Measure each feature group's paired gain on the shared folds, with fixed parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldstack.evaluation.scorer import GainEstimate, ScoreEstimate
from foldstack.exceptions import FoldstackError
from foldstack.execution.task import FitTask
from foldstack.models.boosting.lightgbm import LightGBMEstimator
from foldstack.models.context import Params
from foldstack.models.model import Model
from foldstack.pipeline.project import Project
from foldstack.pipeline.rebuilding import run_coroutines, run_tasks
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.session import Session, open_trained_session
from foldstack.search.runner import TrialRunner
from foldstack.search.search import Search
from foldstack.search.statistics import compute_statistics, get_prediction_splits
from foldstack.storage.experiments import ArtifactReference
from foldstack.storage.keys import compute_trial_key

FIXED_MODEL = Model("ablation", LightGBMEstimator(), encoding="native")
# (minimum row count, rounds, learning rate), in descending order of row count.
SCHEDULES = ((100_000, 40, 0.25), (5000, 100, 0.1), (0, 100, 0.05))
LEAF_COUNT_RANGE = (4, 31)
LEAF_ROW_COUNT_RANGE = (1, 20)


@dataclass(frozen=True)
class GroupAblation:
    """The effect of one feature group.

    Attributes:
        name: Its key in `FEATURE_GROUPS`.
        score_without: The CV score with every other group; None if `error` is set.
        gain: The paired improvement from adding the group to the others; None if `error` is set.
        error: Why the other groups cannot be computed without this one, or None.
    """

    name: str
    score_without: float | None
    gain: GainEstimate | None
    error: str | None = None


@dataclass(frozen=True)
class AblationResult:
    """The result of `ablate_groups`.

    Attributes:
        metric_name: The competition's metric.
        score: The CV score with all groups.
        standard_error: Its standard error.
        groups: In the order of `FEATURE_GROUPS`.
        model_name: The model that was trained; None for the fixed LightGBM.
    """

    metric_name: str
    score: float
    standard_error: float
    groups: list[GroupAblation]
    model_name: str | None = None


def ablate_groups(
    project: Project, job_count: int | None = None, model_name: str | None = None
) -> AblationResult:
    """Compare all feature groups against all but one, for each group.

    The fits are cached in the artifact store. No experiment or submission is written.

    Args:
        project: The competition.
        job_count: The maximum local worker count; None for one per core.
        model_name: A model to train instead of the fixed LightGBM. Only the groups that it uses are
            compared, each with the parameters of its first trial.

    Raises:
        FoldstackError: There are no groups, `model_name` is unknown, or the user's code fails with
            all groups.
    """
    with project.output.lock(), limit_threads():
        project.copy_bundled_tables()
        session = open_trained_session(project)
        group_names = list(session.code.feature_groups)
        if not group_names:
            raise FoldstackError(
                "There are no feature groups to compare. In features.py, set "
                'FEATURE_GROUPS = {"name": function_or_transformer, ...}.'
            )
        if model_name is None:
            model, params = FIXED_MODEL, _build_params(session.dataset.train_row_count)
        else:
            model = session.catalog.get_model(model_name)
            if model.groups is not None:
                group_names = [name for name in group_names if name in model.groups]
            if not group_names:
                raise FoldstackError(
                    f"The model {model_name!r} has groups={model.groups!r}, so it uses none of "
                    "FEATURE_GROUPS."
                )
            params = _run_first_trial(session, model, job_count)
        full_reference = _add_variant(session, model, params, "with all groups", group_names)
        references, errors = {}, {}
        for name in group_names:
            other_names = [other_name for other_name in group_names if other_name != name]
            try:
                references[name] = _add_variant(
                    session, model, params, f"without {name!r}", other_names
                )
            except FoldstackError as error:  # A later group may read this group's columns.
                errors[name] = str(error)
        tasks = [
            FitTask(reference.model, reference.params, split_index, reference.file)
            for reference in (full_reference, *references.values())
            for split_index in reference.get_split_indices()
        ]
        run_tasks(session, tasks, session.store, job_count)

        full_estimate = _estimate_score(session, full_reference)
        groups = []
        for name in group_names:
            if name in errors:
                groups.append(GroupAblation(name, None, None, errors[name]))
                continue
            estimate = _estimate_score(session, references[name])
            gain = session.scorer.estimate_gain(full_estimate, estimate)
            groups.append(GroupAblation(name, estimate.score, gain))
    metric_name = session.metric.name
    return AblationResult(
        metric_name, full_estimate.score, full_estimate.standard_error, groups, model_name
    )


def _run_first_trial(session: Session, model: Model, job_count: int | None) -> Params:
    """Train the first trial of `model`, and return its parameters with any early-stopped rounds."""
    catalog, splits = session.catalog, session.splits
    test_table = catalog.get_test_table(model.name)
    device = catalog.get_device(model.name)
    statistics = compute_statistics(model, test_table, session.dataset.target, splits, None, device)
    fit_key = catalog.get_fit_key(model.name)
    search = Search(
        TrialRunner(model, statistics, fit_key, session.loss, session.aggregator),
        catalog.get_model_key(model.name),
        trial_limit=1,
        prediction_cell_count=session.dataset.train_row_count,
        studies_directory=session.project.output.scratch_directory,
        seed=session.settings.seed,
        time_budget=None,
    )
    trial = search.sample_trial()
    split_indices = {*get_prediction_splits(splits, model.refit), *splits.stopping_indices}
    run_coroutines(
        session, [search.run_trial(trial)], {model.name: split_indices}, session.store, job_count
    )
    if trial.status == "failed":
        raise FoldstackError(f"{model.name} failed: {trial.error}")
    return trial.params


def _add_variant(
    session: Session, model: Model, params: Params, description: str, group_names: Sequence[str]
) -> ArtifactReference:
    """Define a copy of `model` with `group_names`, compute its features and return its trial."""
    catalog = session.catalog
    name = f"{model.name} {description}"
    catalog.add_model(replace(model, name=name, groups=group_names))
    # The variants share one artifact name, so equal features are trained only once.
    key = compute_trial_key(model.name, catalog.get_fit_key(name), params)
    return ArtifactReference(file=key, splits=session.splits.fold_count, params=params, model=name)


def _build_params(row_count: int) -> Params:
    """Return parameters without row or column sampling, which would add variance to each gain."""
    _, round_count, learning_rate = next(
        schedule for schedule in SCHEDULES if row_count >= schedule[0]
    )
    return {
        "rounds": round_count,
        "learning_rate": learning_rate,
        "num_leaves": int(np.clip(np.sqrt(row_count) / 4, *LEAF_COUNT_RANGE)),
        "min_data_in_leaf": int(np.clip(np.sqrt(row_count) / 2, *LEAF_ROW_COUNT_RANGE)),
        "lambda_l2": 1.0,
    }


def _estimate_score(session: Session, reference: ArtifactReference) -> ScoreEstimate:
    predictions = session.aggregator.load(session.store, reference)
    assert predictions is not None
    return session.scorer.estimate_score(predictions.oof)
