"""The sections about the features: importance, drift and adversarial validation."""

from foldstack.exceptions import FoldstackError, format_count, format_values
from foldstack.features.feature_sets import EXTRA_MARKER_COLUMN
from foldstack.features.hidden_columns import get_hidden_columns
from foldstack.pipeline.distribution_shift import (
    AdversarialResult,
    ColumnShifts,
    build_pooled_sample,
    compute_column_shifts,
    run_adversarial_validation,
)
from foldstack.pipeline.importance import compute_permutation_importance
from foldstack.pipeline.session import Session
from foldstack.report.section import Section, build_bars
from foldstack.storage.records import RunRecord

MAX_LISTED_NAMES = 12
MIN_SHOWN_GAIN_FRACTION = 0.01


def build_importance_section(session: Session, record: RunRecord | None) -> Section:
    """Return the permutation importance of the run in `record`, or the reason for its absence."""
    heading = "Permutation importance"
    if record is None:
        return Section(heading, "There is no ensemble on these folds. Run `foldstack stack`.")
    try:
        importance = compute_permutation_importance(session, record)
    except FoldstackError as error:
        return Section(heading, f"Not available. {error}")
    sentences = [
        f"How much the ensemble's {session.metric.name} worsens when a column is shuffled, with "
        f"the models of fold {importance.fold_index + 1} on "
        f"{format_count(importance.row_count, 'validation row')}."
    ]
    if len(importance.score_losses) < importance.column_count:
        sentences.append(
            f"A small LightGBM selected the {len(importance.score_losses)} columns to shuffle, "
            f"out of {importance.column_count:,}."
        )
    if importance.fixed_names:
        sentences.append(
            "Imports and experiments from earlier code cannot be refitted, so the columns' effect "
            f"through {format_values(importance.fixed_names, MAX_LISTED_NAMES)} is not measured."
        )
    if importance.omits_postprocessing:
        sentences.append("Post-processing is not applied.")
    bars = build_bars(importance.score_losses)
    return Section(heading, " ".join(sentences), bars=bars, bar_format="score")


def build_shift_sections(session: Session) -> list[Section]:
    """Compare the train and test rows after the user's `features`; empty without a test table."""
    frame, dataset = session.shared_frame, session.dataset
    if frame.test.empty:
        return []
    hidden_names = get_hidden_columns(
        session.settings.split, session.settings.split_by, dataset.id_column, frame.rows
    )
    names = [name for name in frame.rows if name not in {*hidden_names, EXTRA_MARKER_COLUMN}]
    train = frame.labelled.iloc[: dataset.train_row_count]
    sample = build_pooled_sample(train[names], frame.test[names], session.settings.column_types)
    return [
        _build_drift_section(compute_column_shifts(sample)),
        _build_adversarial_section(run_adversarial_validation(sample)),
    ]


def _build_drift_section(shifts: ColumnShifts) -> Section:
    shifted_names = shifts.shifted_names
    conclusion = "No column exceeds it."
    if shifted_names:
        conclusion = f"Above it: {format_values(shifted_names, MAX_LISTED_NAMES)}."
    caption = (
        "The Kolmogorov-Smirnov distance, from 0 to 1. The critical value at the 1% level is "
        f"{shifts.critical_distance:.3f}. {conclusion}"
    )
    bars = build_bars(shifts.distances, 2 * shifts.critical_distance, shifted_names)
    return Section("Drift from train to test", caption, bars=bars)


def _build_adversarial_section(result: AdversarialResult | None) -> Section:
    heading = "Adversarial validation"
    if result is None:
        return Section(heading, "There are too few train or test rows.")
    caption = f"A LightGBM separates test rows from train rows with a CV AUC of {result.auc:.3f}"
    if not result.is_significant:
        return Section(heading, f"{caption}, which is not significantly above 0.5.")
    gain_fractions = {
        name: fraction
        for name, fraction in result.gain_fractions.items()
        if fraction >= MIN_SHOWN_GAIN_FRACTION
    }
    caption += ", so the two tables differ. The bars are each column's share of its split gain."
    return Section(heading, caption, bars=build_bars(gain_fractions))
