"""Decide which models to search, and with how many trials."""

from collections.abc import Mapping
from dataclasses import dataclass

from foldstack.config import Device
from foldstack.models.baselines import BASELINE_MODEL
from foldstack.models.boosting.lightgbm import LIGHTGBM_MODEL
from foldstack.models.context import DatasetStatistics
from foldstack.pipeline.session import Session
from foldstack.search.runner import TrialRunner
from foldstack.search.search import Search
from foldstack.search.statistics import (
    compute_default_trial_count,
    compute_statistics,
    is_within_budget,
)

# LightGBM fits trees per class, so above this class count even a truncated fit is too slow.
MAX_LIGHTGBM_CLASSES = 20


@dataclass(frozen=True)
class SearchPlan:
    """The searches of one run.

    Attributes:
        searches: In order of priority.
        baseline: Under a time budget with no named models, it runs first and has no deadline.
        skipped_names: The default models that are too slow for this table and budget.
        exceeded_limits: By model name, the size limit that the table exceeds.
    """

    searches: list[Search]
    baseline: Search | None
    skipped_names: list[str]
    exceeded_limits: dict[str, str]

    @property
    def all_searches(self) -> list[Search]:
        """The searches and the baseline."""
        return self.searches if self.baseline is None else [*self.searches, self.baseline]


def plan_searches(
    session: Session, slot_counts: Mapping[Device, int], returns_pipelines: bool
) -> SearchPlan:
    """Create a search for each model that the settings name, or that is applicable to the dataset.

    Raises:
        FoldstackError: A named model is unknown, or feature code failed.
    """
    settings, catalog = session.settings, session.catalog

    def get_statistics(name: str) -> DatasetStatistics:
        model, test_table = catalog.get_model(name), catalog.get_test_table(name)
        target, device = session.dataset.target, catalog.get_device(name)
        budget_seconds = None if settings.time is None else settings.time * slot_counts[device]
        return compute_statistics(model, test_table, target, session.splits, budget_seconds, device)

    statistics = {name: get_statistics(name) for name in settings.models or catalog.default_names}
    exceeded_limits = {
        name: description
        for name in statistics
        if (describe_limit := catalog.get_model(name).resources.describe_exceeded_limit)
        and (description := describe_limit(statistics[name]))
    }
    skipped_names: list[str] = []
    if settings.models is None:
        for name in list(statistics):
            is_applicable = catalog.get_model(name).resources.is_applicable
            is_built_in = name not in catalog.user_model_names
            is_inapplicable = is_applicable is not None and not is_applicable(statistics[name])
            if is_built_in and (is_inapplicable or name in exceeded_limits):
                del statistics[name]
            elif is_built_in and not is_within_budget(catalog.get_model(name), statistics[name]):
                skipped_names.append(name)
        has_many_classes = len(session.dataset.target.classes) > MAX_LIGHTGBM_CLASSES
        if not has_many_classes or len(skipped_names) == len(statistics):
            skipped_names = [name for name in skipped_names if name != LIGHTGBM_MODEL.name]

    searches = [
        _create_search(session, name, model_statistics, returns_pipelines)
        for name, model_statistics in statistics.items()
        if name not in skipped_names
    ]
    baseline = None
    baseline_name = BASELINE_MODEL.name
    if settings.time is not None and settings.models is None and baseline_name not in statistics:
        baseline_statistics = get_statistics(baseline_name)
        baseline = _create_search(session, baseline_name, baseline_statistics, returns_pipelines)
    return SearchPlan(searches, baseline, skipped_names, exceeded_limits)


def _create_search(
    session: Session, name: str, statistics: DatasetStatistics, returns_pipelines: bool
) -> Search:
    settings, catalog, dataset = session.settings, session.catalog, session.dataset
    model = catalog.get_model(name)
    if settings.time is not None:
        trial_limit = model.resources.max_timed_trials
    elif settings.trials is not None:
        trial_limit = settings.trials
    elif name in catalog.user_model_names:
        trial_limit = model.trials or 1
    else:
        trial_limit = compute_default_trial_count(model, statistics)
    runner = TrialRunner(
        model,
        statistics,
        catalog.get_fit_key(name),
        session.loss,
        session.aggregator,
        returns_pipelines,
    )
    # A trial contains OOF predictions and two sets of test predictions.
    prediction_row_count = dataset.train_row_count + 2 * len(dataset.test)
    return Search(
        runner,
        catalog.get_model_key(name),
        trial_limit,
        prediction_row_count * dataset.target.output_count,
        session.project.output.studies_directory,
        settings.seed,
        settings.time,
    )
