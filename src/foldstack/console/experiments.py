"""The text for `scores`, `compare`, `params` and `delete`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from foldstack.console.tables import format_table
from foldstack.evaluation.formatting import format_score
from foldstack.pipeline.listing import ExperimentSummary

if TYPE_CHECKING:
    from foldstack.pipeline.comparison import Comparison
    from foldstack.pipeline.parameters import BestParameters

MAX_LISTED_COLUMNS = 4
MAX_LISTED_MEMBERS = 6


def format_scores(summaries: Sequence[ExperimentSummary]) -> str:
    """Return the table of experiments, with the current runs last and each block best first."""
    if not summaries:
        return "There are no experiments yet. Run `foldstack train`."
    rows: list[list[object]] = [
        ["name", "kind", "metric", "CV score", "std err", "fit seconds", "trials", "weight", ""]
    ]
    for summary in sorted(summaries, key=_get_sort_key):
        is_model = summary.kind == "model"
        remarks = [
            "current submission" if summary.is_submission else "",
            _format_members(summary.members),
            _format_column_changes("+", summary.added_columns),
            _format_column_changes("-", summary.removed_columns),
            _describe_data(summary),
        ]
        rows.append(
            [
                summary.name,
                summary.kind,
                summary.metric,
                format_score(summary.score),
                format_score(summary.error),
                f"{summary.seconds:.1f}" if is_model else "",
                summary.trials if is_model else "",
                "" if summary.weight is None else f"{summary.weight:.2f}",
                "; ".join(filter(None, remarks)),
            ]
        )
    return format_table(rows)


def _get_sort_key(summary: ExperimentSummary) -> tuple[bool, bool, bool, str, float]:
    """Sort by block, then by score. Without a score or a direction, the stored order is kept."""
    loss = float("inf")
    if summary.score is not None and summary.greater_is_better is not None:
        loss = -summary.score if summary.greater_is_better else summary.score
    return summary.comparable, summary.current, summary.kind == "run", summary.metric, loss


def _describe_data(summary: ExperimentSummary) -> str:
    if not summary.comparable:
        return "other rows or folds"
    return "" if summary.current else "other training data, same folds"


def _format_members(names: Sequence[str]) -> str:
    text = ", ".join(names[:MAX_LISTED_MEMBERS])
    if (omitted_count := len(names) - MAX_LISTED_MEMBERS) > 0:
        text += f" and {omitted_count} more"
    return f"members: {text}" if names else ""


def _format_column_changes(sign: str, names: Sequence[str]) -> str:
    text = " ".join(f"{sign}{name}" for name in names[:MAX_LISTED_COLUMNS])
    omitted_count = len(names) - MAX_LISTED_COLUMNS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def format_comparison(comparison: Comparison) -> str:
    """Return both scores, their paired difference, and whether it is significant."""
    first_name, second_name = comparison.first_name, comparison.second_name
    rows = [["", f"CV {comparison.metric_name}", "std err"]]
    for name, estimate in ((first_name, comparison.first), (second_name, comparison.second)):
        rows.append([name, format_score(estimate.score), format_score(estimate.standard_error)])
    difference = comparison.second.score - comparison.first.score
    margin = comparison.gain.margin
    conclusion = (
        f"The difference between {first_name} and {second_name} is not statistically significant."
    )
    if comparison.is_significant and comparison.gain.value > 0:
        conclusion = f"{second_name} is significantly better than {first_name}."
    elif comparison.is_significant:
        conclusion = f"{first_name} is significantly better than {second_name}."
    return (
        f"{format_table(rows)}\n\n{second_name} minus {first_name}: {difference:+.5f}, "
        f"95% interval {difference - margin:+.5f} to {difference + margin:+.5f}.\n{conclusion}"
    )


def format_best_parameters(best: BestParameters) -> str:
    """Return Python source for an entry of `MODELS`."""
    name = f"{best.experiment_name}_best"
    lines = [
        "Model(",
        f"    {name!r},",
        f"    {best.estimator!r},",
        "    params={",
        *(f"        {key!r}: {value!r}," for key, value in best.params.items()),
        "    },",
        *(f"    {option}={value!r}," for option, value in best.options.items()),
        ")",
    ]
    return "\n".join(lines)


def format_deletion(names: Sequence[str]) -> str:
    """Return the confirmation of `delete`."""
    return f"Deleted {', '.join(names)}. `foldstack stack` makes a submission from the others."
