"""The text for `train`, `stack`, `reproduce`, `restore` and `save`."""

from itertools import pairwise

import numpy as np

from foldstack.console.tables import format_table
from foldstack.ensemble.stacking import THRESHOLD_STAGE
from foldstack.evaluation.formatting import format_score
from foldstack.exceptions import format_count
from foldstack.pipeline.reproduce import GPU_TOLERANCE, Reproduction
from foldstack.pipeline.results import LeaderboardEntry, RunResult, SearchReport
from foldstack.pipeline.saving import SavedModel
from foldstack.storage.records import RunRecord

SOURCE_REMARKS = {"trained": "", "stored": ", from an earlier run", "pinned": ", pinned"}


def format_run(result: RunResult) -> str:
    """Return the score table, the notes and the final line of a run."""
    record = result.record
    fold_scores = " ".join(format_score(score) or "undefined" for score in record.fold_scores)
    lines = [_format_score_table(result), "", f"Fold scores: {fold_scores}"]
    if methods := _select_insignificant_methods(result):
        lines.append(f"The gain from using {' or '.join(methods)} instead is not significant.")
    if result.postprocessed_row_counts is not None:
        oof_count, test_count = result.postprocessed_row_counts
        predicted_count = np.isfinite(result.oof_predictions[:, 0]).sum()
        lines.append(
            f"Post-processing changes {oof_count:,} of {predicted_count:,} OOF rows and "
            f"{test_count:,} of {len(result.test_predictions):,} test rows."
        )
    if result.unweighted_names:
        lines.append(
            f"These models do not support sample weights: {', '.join(result.unweighted_names)}."
        )
    if result.search is not None:
        lines += _format_search_notes(result.search)
    if stored_names := {member.experiment for member in record.members if not member.retrain}:
        lines.append(
            f"The current code cannot retrain {', '.join(sorted(stored_names))}, so `reproduce` "
            "will read the stored predictions."
        )
    if record.prediction_shift is not None:
        lines.append(f"Warning: {record.prediction_shift} `submit` will need --force.")
    lines.append(f"Wrote {result.submission_path} as {record.name}: {_format_cv_score(record)}.")
    return "\n".join(lines)


def _select_insignificant_methods(result: RunResult) -> list[str]:
    """Return the insignificant methods whose gain is visible in the score table."""
    if result.candidate_count == 1:
        return []
    (used_score, _), *_ = result.stage_scores.values()
    return [
        method
        for method in result.insignificant_methods
        if format_score(result.record.methods[method][0]) != format_score(used_score)
    ]


def _format_cv_score(record: RunRecord) -> str:
    return f"CV {record.metric} {format_score(record.cv_score)}"


def _format_score_table(result: RunResult) -> str:
    record = result.record
    method = record.level2["method"]
    rows = [["", f"CV {record.metric}", "std err", "weight", ""]]

    def add_row(name: str, score: float, error: float, remark: str, weight: str = "") -> None:
        rows.append([name, format_score(score), format_score(error), weight, remark])

    for entry in result.leaderboard:
        weight = "" if entry.weight is None else f"{entry.weight:.2f}"
        remark = _describe_entry(entry, record.folds["count"], result.search is not None)
        add_row(entry.name, entry.score, entry.standard_error, remark, weight)
    rows.append([""] * len(rows[0]))
    if result.candidate_count > 1:
        for name, (score, error) in record.methods.items():
            if name != method:
                add_row(name, score, error, "alternative method, not used")
        rows.append([""] * len(rows[0]))
    applied_stages = []
    for stage, next_stage in pairwise(result.stage_scores):
        if next_stage != THRESHOLD_STAGE or record.decision:
            add_row(f"before {next_stage}", *result.stage_scores[stage], remark="")
            applied_stages.append(next_stage)
    description = ", then ".join([f"method {method}", *applied_stages])
    add_row("submission", record.cv_score, record.cv_standard_error, description)
    return format_table(rows)


def _describe_entry(entry: LeaderboardEntry, fold_count: int, has_trained: bool) -> str:
    if entry.source == "imported":
        return "imported"
    text = f"best of {entry.trial_count} trials" if entry.trial_count > 1 else "1 trial"
    if entry.pruned_count:
        text += f", {entry.pruned_count} pruned"
    if entry.finished_fold_count is not None:
        text += f", {entry.finished_fold_count} of {fold_count} folds finished"
    if has_trained or entry.source == "pinned":
        text += SOURCE_REMARKS[entry.source]
    return text


def _format_search_notes(report: SearchReport) -> list[str]:
    lines = []
    if report.skipped_names:
        names = ", ".join(report.skipped_names)
        lines.append(f"Too slow for this table and budget (select them with --models): {names}.")
    for name, limit in report.exceeded_limits.items():
        lines.append(f"{name} is trained only if it is named, because the table has {limit}.")
    if report.unfinished_names:
        names = ", ".join(report.unfinished_names)
        lines.append(f"No fold finished within the time budget for: {names}.")
    if report.screened_out_names:
        names = ", ".join(report.screened_out_names)
        lines.append(f"Pruned after early stopping, for their loss or cost: {names}.")
    for failure in report.failures:
        if failure.is_timeout:
            lines.append(f"{failure.model_name} timed out and was stopped. {failure.message}")
        else:
            numbers = ", ".join(map(str, failure.trial_numbers))
            lines.append(f"{failure.model_name} failed in trial {numbers}: {failure.message}")
    has_fits = report.fit_count > 0
    lines.append(
        f"{format_count(report.fit_count, 'new fit')}." if has_fits else "Nothing was retrained."
    )
    return lines


def format_reproduction(reproduction: Reproduction) -> str:
    """Return whether the rebuilt file is identical and, if not, the changed inputs."""
    public_score = format_score(reproduction.public_score) or "never scored"
    conclusion = "The file is identical."
    if not reproduction.is_identical and reproduction.gpu_deviation is not None:
        verdict = "within" if reproduction.is_successful else "above"
        conclusion = (
            f"GPU training is not deterministic. The predictions differ by "
            f"{reproduction.gpu_deviation:.1%} of their standard deviation, {verdict} the "
            f"tolerance of {GPU_TOLERANCE:.0%}. Changed inputs: "
            f"{'; '.join(reproduction.changes) or 'none'}."
        )
    elif not reproduction.is_identical:
        causes = "; ".join(reproduction.changes)
        conclusion = (
            f"The file differs in {reproduction.differing_row_count:,} of "
            f"{reproduction.row_count:,} rows. Changed inputs: "
            f"{causes or 'none, so the cause is the platform or an unseeded model'}."
        )
    if reproduction.submission_path is not None:
        conclusion += f" There was no submission, so it is also {reproduction.submission_path}."
    source = reproduction.record_path.name
    if reproduction.record.name:
        source = f"the run {reproduction.record.name} from {source}"
    return (
        f"Rebuilt {source} as {reproduction.rebuilt_path}.\n"
        f"{_format_cv_score(reproduction.record)}. Public score: {public_score}.\n{conclusion}"
    )


def format_restored_run(record: RunRecord) -> str:
    """Return the confirmation of `restore`."""
    return f"{record.name} is the submission again: {_format_cv_score(record)}."


def format_saved_model(saved: SavedModel) -> str:
    """Return the confirmation of `save`."""
    members = format_count(saved.member_count, "member")
    fits = format_count(saved.fit_count, "fitted model")
    text = f"Saved {saved.run_name} to {saved.path}: {members}, {fits}."
    if saved.differing_row_count:
        rows = format_count(saved.differing_row_count, "row")
        text += f"\nWith the installed library versions, it differs from the submission in {rows}."
    if saved.is_gpu_run:
        text += "\nGPU fits are not deterministic, so it may differ slightly from the submission."
    return text
