"""Write the report: one HTML file with no scripts and no external resources."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from foldstack.evaluation.formatting import format_fraction, format_score
from foldstack.exceptions import FoldstackError
from foldstack.pipeline.candidates import load_best_trial
from foldstack.pipeline.profile import build_column_profiles, read_train_table
from foldstack.pipeline.project import Project
from foldstack.pipeline.runtime import limit_threads
from foldstack.pipeline.session import Session, open_trained_session
from foldstack.report import experiment_sections, feature_sections, prediction_sections
from foldstack.report.plots import MAX_LABEL_COUNT
from foldstack.report.section import Section
from foldstack.storage.experiments import Experiment, load_experiments
from foldstack.storage.files import write_atomic
from foldstack.storage.ledger import read_ledger
from foldstack.storage.records import RunRecord, read_record

MAX_PROFILE_COUNT = 100


def write_report(project: Project) -> Path:
    """Write the report of the last run and return its path. It does not acquire the output lock.

    Raises:
        FoldstackError: Nothing is scored on the current rows and folds with the current metric,
            or stored predictions are corrupt.
    """
    with limit_threads():
        page = _render_page(open_trained_session(project))
    write_atomic(project.output.report_path, page.encode())
    return project.output.report_path


def _render_page(session: Session) -> str:
    dataset = session.dataset
    experiments = _load_scored_experiments(session)
    experiments_by_name = {experiment.name: experiment for experiment in experiments}
    record_path = session.project.output.get_latest_record_path()
    record = read_record(record_path) if record_path.exists() else None
    if record is not None and record.name not in experiments_by_name:
        record = None
    main_experiment = experiments[0] if record is None else experiments_by_name[record.name]
    models = [experiment for experiment in experiments if experiment.kind != "run"]

    profiles = build_column_profiles(
        dataset, read_train_table(session.project.find_sources()), session.settings
    )
    if len(profiles) > MAX_PROFILE_COUNT:
        profiles.sort(key=lambda profile: (profile.role == "feature", -(profile.shift or 0)))
    return _load_template().render(
        title=session.settings.competition or f"Predicting {dataset.target.name}",
        experiment=main_experiment,
        target_kind=dataset.target.kind,
        row_count=dataset.train_row_count,
        fold_count=session.splits.fold_count,
        sections=_build_sections(session, models, main_experiment, record),
        profiles=profiles[:MAX_PROFILE_COUNT],
        column_count=len(profiles),
    )


def _load_scored_experiments(session: Session) -> list[Experiment]:
    """Return the comparable experiments: models and imports before runs, then best first."""
    experiments = [
        experiment
        for experiment in load_experiments(session.project.output.experiments_directory)
        if experiment.rows == session.rows_key and experiment.metric == session.metric.name
    ]
    if not experiments:
        raise FoldstackError(
            "Nothing is scored on these data and folds with this metric. Run `foldstack train`."
        )
    sign = -1 if session.metric.greater_is_better else 1
    return sorted(
        experiments,
        key=lambda experiment: (experiment.kind == "run", sign * (experiment.score or 0)),
    )


def _build_sections(
    session: Session,
    models: Sequence[Experiment],
    main_experiment: Experiment,
    record: RunRecord | None,
) -> list[Section]:
    scorer, output = session.scorer, session.project.output
    # A plot that cannot show every model shows the ensemble's members first.
    weights = experiment_sections.compute_experiment_weights(record)
    models_by_weight = sorted(models, key=lambda model: -weights.get(model.name, 0))
    model_predictions = {
        model.name: predictions.oof
        for model in models_by_weight[:MAX_LABEL_COUNT]
        if (predictions := session.aggregator.load(session.store, model.entries[0]))
    }
    oof_predictions = load_best_trial(session.store, session.aggregator, main_experiment).oof
    first_fold_index = int(session.splits.fold_indices[scorer.scored_indices].min())

    sections = [
        experiment_sections.build_score_section(session.metric, models, record),
        experiment_sections.build_weight_section(record),
        prediction_sections.build_fold_section(
            scorer, oof_predictions, main_experiment.name, first_fold_index
        ),
    ]
    if len(scorer.target.components) > 1:
        sections.append(prediction_sections.build_target_section(scorer, oof_predictions))
    ledger = read_ledger(output.ledger_path)
    return [
        *sections,
        feature_sections.build_importance_section(session, record),
        *feature_sections.build_shift_sections(session),
        prediction_sections.build_correlation_section(scorer, model_predictions),
        experiment_sections.build_tuning_section(output.studies_directory, models_by_weight),
        *prediction_sections.build_error_sections(scorer, oof_predictions),
        experiment_sections.build_upload_section(ledger, session.metric.name),
    ]


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("foldstack", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"format_score": format_score, "format_fraction": format_fraction}
    return environment.get_template("page.html")
