"""The text of `new`, `submit`, `ledger` and `bundle`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from foldstack.console.tables import format_table
from foldstack.evaluation.formatting import format_score
from foldstack.exceptions import format_values
from foldstack.kaggle.credentials import SETUP_INSTRUCTIONS

if TYPE_CHECKING:
    from foldstack.kaggle.bundle import Bundle
    from foldstack.kaggle.submit import SubmitResult
    from foldstack.scaffold.create import NewCompetition
    from foldstack.scaffold.inspection import DataSummary
    from foldstack.storage.ledger import LedgerEntry

LABEL_WIDTH = 12
MAX_LISTED_NAMES = 10
MAX_LISTED_CLASSES = 4
COMMIT_LENGTH = 8
# Shown in place of a public score.
STATUS_TEXTS = {"sending": "unconfirmed", "complete": "not published"}


def format_new_competition(competition: NewCompetition) -> str:
    """Return the inferred table layout, and the next command to run."""
    if competition.data is None:
        lines = [f"No data was named, so this is {competition.base}."]
    else:
        lines = _format_data_summary(competition.data)
    if competition.unused_tables:
        names = format_values(competition.unused_tables, MAX_LISTED_NAMES)
        lines.append(
            f"Unused tables: {names}. To train on more labelled rows, such as the original "
            "dataset's, pass --extra-file, or put the file in input/ and set `extra_file`."
        )
    if competition.is_code_competition:
        lines.append("This is a code competition: Kaggle accepts only notebooks.")
        next_step = "Run `make train` there, then `foldstack bundle DIR`."
    else:
        next_step = "Run `make submit` there."
    return "\n".join([*lines, f"Created {competition.directory}. {next_step}"])


def _format_data_summary(data: DataSummary) -> list[str]:
    extra_rows = f" and {data.extra_row_count:,} extra" if data.extra_row_count else ""
    classes = f" ({format_values(data.classes, MAX_LISTED_CLASSES)})" if data.classes else ""
    target_label = "Targets" if len(data.target_columns) > 1 else "Target"
    fields = {
        "Rows": f"{data.train_row_count:,} to train on{extra_rows}, "
        f"{data.test_row_count:,} to predict",
        "Id": ", ".join(data.id_columns) or "none; the test rows are in the order of the sample",
        target_label: ", ".join(data.target_columns),
        "Task": f"{data.target_kind}{classes}",
        "Metric": data.metric_name,
        "Submission": data.submission_description,
    }
    if len(data.target_columns) > 1:
        fields["Metric"] += f", averaged over {len(data.target_columns)} targets"
    if data.time_column:
        fields["Split"] = f"time, since the test values of {data.time_column!r} follow train's"
    if data.train_only_columns:
        names = format_values(data.train_only_columns, MAX_LISTED_NAMES)
        fields["Not used"] = f"{names} (in train but not in test)"
    return [f"{label}:".ljust(LABEL_WIDTH) + text for label, text in fields.items()]


def format_submit_result(result: SubmitResult) -> str:
    """Return which run was submitted with its scores, or why it was not uploaded."""
    subject = f"{result.path} ({result.run_name or 'the last run'})"
    if result.outcome == "dry run":
        return f"{subject} is valid. This was a dry run: nothing was sent."
    if result.outcome == "no competition":
        return f"{subject} is valid but was NOT uploaded: set `competition` to its name on Kaggle."
    if result.entry is None:
        return (
            f"{subject} is valid but was NOT uploaded: there are no Kaggle credentials.\n"
            f"{SETUP_INSTRUCTIONS} Then run `make submit` again.\n"
            f"Or upload the file at https://www.kaggle.com/competitions/{result.slug}/submissions"
        )
    entry = result.entry
    if result.outcome == "uploaded":
        action = f"Uploaded {subject}."
    else:
        action = f"{subject} was uploaded before, so it was not sent. To resend it, add --again."
    public_score = _format_public_score(entry)
    if entry.status == "pending":
        public_score += "; `foldstack ledger` will fetch it"
    scores = f"CV {entry.metric}: {format_score(entry.cv_score)}. Public score: {public_score}."
    if entry.private_score is not None:
        scores += f" Private score: {format_score(entry.private_score)}."
    return f"{action}\n{scores}"


def format_ledger(entries: Sequence[LedgerEntry]) -> str:
    """Return a table of the uploads. A record's path is relative to the competition directory."""
    if not entries:
        return "Nothing has been submitted yet."
    header = ["time", "CV score", "public", "private", "commit", "record", "message"]
    rows = [
        [
            entry.time,
            format_score(entry.cv_score),
            _format_public_score(entry),
            format_score(entry.private_score),
            (entry.commit or "")[:COMMIT_LENGTH],
            f"output/{entry.record}",
            " ".join(entry.message.split()),
        ]
        for entry in entries
    ]
    return format_table([header, *rows])


def _format_public_score(entry: LedgerEntry) -> str:
    if entry.public_score is None:
        return STATUS_TEXTS.get(entry.status, entry.status)
    return format_score(entry.public_score)


def format_bundle(bundle: Bundle) -> str:
    """Return a summary of the bundle, and the commands that push it to Kaggle."""
    dataset_path = shlex.quote(str(bundle.dataset_directory))
    notebook_path = shlex.quote(str(bundle.notebook_directory))
    lines = [
        f"Wrote {bundle.directory}: the model of {bundle.run_name or 'the last run'}, your code, "
        f"a notebook and {bundle.wheel_count} wheels ({bundle.byte_count / 1e6:,.0f} MB)."
    ]
    if bundle.differing_row_count:
        lines.append(
            f"The refitted model differs from that run in {bundle.differing_row_count:,} test rows."
        )
    if bundle.owner is None:
        lines.append(
            "Your Kaggle username is unknown. Set KAGGLE_USERNAME and bundle again, or replace "
            "INSERT_USERNAME in dataset-metadata.json and kernel-metadata.json."
        )
    if bundle.slug is None:
        lines.append("`competition` is not set, so attach the competition's data on Kaggle.")
    return "\n".join(
        [
            *lines,
            "Push it, then submit the notebook's submission.csv from its page on Kaggle:",
            f"  kaggle datasets create -p {dataset_path}",
            f"  kaggle kernels push -p {notebook_path}",
            f"To replace an earlier dataset: kaggle datasets version -m update -p {dataset_path}",
        ]
    )
