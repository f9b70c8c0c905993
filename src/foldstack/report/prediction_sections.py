"""The sections about one set of OOF predictions, of shape (train_row_count, output_count)."""

from collections.abc import Mapping

import numpy as np

from foldstack.arrays import Array
from foldstack.evaluation.scorer import Scorer
from foldstack.report import plots
from foldstack.report.section import ScoreRow, Section, build_intervals

MAX_RESIDUAL_PLOT_COUNT = 4
MAX_CORRELATION_CELL_COUNT = 1_000_000


def build_fold_section(
    scorer: Scorer, oof_predictions: Array, name: str, first_fold_index: int
) -> Section:
    """Return the score of the experiment called `name` on each fold where it is defined."""
    fold_scores = scorer.compute_fold_scores(oof_predictions)
    rows = [
        ScoreRow(f"fold {fold_number}", score, 0, "method")
        for fold_number, score in enumerate(fold_scores, first_fold_index + 1)
        if np.isfinite(score)
    ]
    caption = f"The {scorer.metric.name} of {name} on each validation fold."
    if len(rows) < len(fold_scores):
        caption += f" It is undefined on {len(fold_scores) - len(rows)} of them."
    return Section("Fold scores", caption, intervals=build_intervals(rows))


def build_target_section(scorer: Scorer, oof_predictions: Array) -> Section:
    """Return the CV score of each of several targets."""
    rows = []
    component_predictions = scorer.target.split_predictions(oof_predictions)
    for component, predictions in zip(scorer.component_scorers, component_predictions, strict=True):
        estimate = component.estimate_score(predictions)
        name = component.target.name
        rows.append(ScoreRow(name, estimate.score, estimate.standard_error, "method"))
    caption = f"The CV {scorer.metric.name} of each target. The overall score is their mean."
    return Section("Target scores", caption, intervals=build_intervals(rows))


def build_correlation_section(scorer: Scorer, oof_predictions: Mapping[str, Array]) -> Section:
    """Return the correlation between the residuals of the named models."""
    heading = "Residual correlation"
    if len(oof_predictions) < 2:
        return Section(heading, "This requires two models.")
    target = scorer.target
    stride = len(scorer.scored_indices) * target.output_count // MAX_CORRELATION_CELL_COUNT + 1
    row_indices = scorer.scored_indices[::stride]
    encoded_y = target.encode_as_predictions(target.transform(scorer.y[row_indices]))
    residuals = {
        name: (target.transform(predictions[row_indices]) - encoded_y).ravel()
        for name, predictions in oof_predictions.items()
    }
    caption = "Less correlated pairs gain more from stacking."
    return Section(heading, caption, plots.plot_correlation(residuals))


def build_error_sections(scorer: Scorer, oof_predictions: Array) -> list[Section]:
    """Return residual plots for regression, or else calibration and the confusion matrix."""
    target = scorer.target
    predictions = oof_predictions[scorer.scored_indices]
    y = scorer.y[scorer.scored_indices]
    encoded_y = target.encode_as_predictions(y)
    if not target.is_classification:
        return [
            Section(
                f"Residuals of {component.name}",
                "A sample of the OOF predictions.",
                plots.plot_residuals(encoded_y[:, index], predictions[:, index]),
            )
            for index, component in enumerate(target.components[:MAX_RESIDUAL_PLOT_COUNT])
        ]
    calibration_plot = plots.plot_calibration(
        target.drop_redundant_column(predictions).ravel(),
        target.drop_redundant_column(encoded_y).ravel(),
    )
    caption = "Calibrated probabilities are on the diagonal. Larger markers hold more rows."
    sections = [Section("Calibration", caption, calibration_plot)]
    if target.classes:
        confusion_plot = plots.plot_confusion(y, predictions.argmax(axis=1), target.classes)
        caption = "OOF predictions, shaded by their share of the true class."
        sections.append(Section("Confusion matrix", caption, confusion_plot))
    return sections
