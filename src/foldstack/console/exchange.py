"""The text of `export` and `import`."""

from foldstack.evaluation.formatting import format_score
from foldstack.exceptions import format_count
from foldstack.pipeline.exchange import ExportResult, ImportResult

UNCHECKED_FOLDS_WARNING = (
    "There is no fold column, so the folds could not be checked. "
    "Predictions made on other folds can bias the ensemble's CV score optimistically."
)


def format_export_result(result: ExportResult) -> str:
    """Return the confirmation of `export`."""
    experiment_count = format_count(len(result.experiment_names), "experiment")
    return f"Wrote the folds and {experiment_count} to {result.directory}."


def format_import_result(result: ImportResult) -> str:
    """Return the confirmation of `import`, with a warning if the folds are unchecked."""
    summary = (
        f"Imported {result.name}: {result.metric_name} {format_score(result.score)}. "
        "`foldstack stack` will use it."
    )
    return summary if result.are_folds_checked else f"{summary}\n{UNCHECKED_FOLDS_WARNING}"
