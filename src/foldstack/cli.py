"""The command line. Each command imports its modules lazily, so `--help` has low latency."""

from __future__ import annotations

import atexit
import errno
import gc
import json
import os
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option
from typer.core import TyperCommand

from foldstack.console.progress import print_note, show_notes, show_progress
from foldstack.exceptions import FoldstackError, describe_exception, format_count

if TYPE_CHECKING:
    from foldstack.pipeline.project import Project
    from foldstack.storage.output import OutputDirectory

INTERPRETER_STARTUP_SECONDS = 0.1
START_TIME = time.monotonic() - INTERPRETER_STARTUP_SECONDS
INTERRUPTED_EXIT_CODE = 130
GC_THRESHOLD = 100_000
# These commands examine or train on a table. The others would only repeat their notes about it.
DATA_NOTE_COMMANDS = frozenset({"new", "columns", "train", "predict"})

JobCount = Annotated[
    int | None, Option("--jobs", min=1, help="Workers; by default, one for each core.")
]
RunName = Annotated[str | None, Option(help="A name for this run.")]
# Paths are resolved while parsing, before the change into the competition directory.
PredictionFile = Annotated[
    Path, Option(exists=True, dir_okay=False, resolve_path=True, help="CSV, Parquet or .npy.")
]
NameArgument = Annotated[str, Argument(metavar="NAME")]
DirectoryArgument = Annotated[Path, Argument(metavar="DIR", resolve_path=True)]


class _PlainUsageCommand(TyperCommand):
    """Omits Typer's braces around required arguments, which resemble format placeholders."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [
            piece.replace("{", "").replace("}", "") for piece in super().collect_usage_pieces(ctx)
        ]


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_register_command = partial(app.command, cls=_PlainUsageCommand)


@app.callback()
def select_directory(
    context: Context,
    directory: Annotated[
        Path, Option("-C", metavar="DIR", help="The competition directory.")
    ] = Path(),
) -> None:
    """A tuned two-level stack for tabular competitions."""
    context.obj = directory.resolve()
    include_data_notes = context.invoked_subcommand in DATA_NOTE_COMMANDS
    context.with_resource(show_notes(include_data_notes=include_data_notes))


def _open_output(context: Context) -> OutputDirectory:
    """Return the output directory without importing pandas, for commands that read no table."""
    from foldstack.config import read_settings_file
    from foldstack.storage.output import OutputDirectory

    read_settings_file(context.obj)
    return OutputDirectory(context.obj / "output")


def _open_project(context: Context) -> Project:
    from foldstack.pipeline.project import open_project

    project = open_project(context.obj)
    os.chdir(context.obj)  # User code may name files relative to the competition directory.
    return project


def _split_names(values: list[str] | None) -> list[str] | None:
    """Split the comma-separated values of a repeatable option."""
    return [name.strip() for name in ",".join(values).split(",")] if values else None


def _parse_column_names(text: str | None) -> str | list[str] | None:
    return _split_names([text]) if text and "," in text else text


@_register_command("new")
def create_competition(
    context: Context,
    directory: Annotated[Path, Argument(metavar="DIR")],
    source: Annotated[Path | None, Option("--from", help="A directory with the tables.")] = None,
    competition: Annotated[str | None, Option(help="Its name in Kaggle's URL.")] = None,
    metric: Annotated[str | None, Option(help="Such as accuracy, roc_auc or rmse.")] = None,
    target: Annotated[str | None, Option(help="The target column, or several: A,B.")] = None,
    id_column: Annotated[str | None, Option("--id", help="The id column, or several: A,B.")] = None,
    positive: Annotated[str | None, Option(help="The label of the positive class.")] = None,
    label_order: Annotated[str | None, Option(help="Ordered labels: LOW,MID,HIGH.")] = None,
    train_file: Annotated[str | None, Option(help="The train table, within the data.")] = None,
    test_file: Annotated[str | None, Option(help="The test table, within the data.")] = None,
    sample_file: Annotated[str | None, Option(help="The sample submission.")] = None,
    extra_file: Annotated[str | None, Option(help="Additional labelled rows.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, if it is ambiguous.")] = None,
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="For ambiguous dates.")
    ] = None,
) -> None:
    """Create a competition directory. The default data is the Titanic dataset."""
    from foldstack.console.kaggle import format_new_competition
    from foldstack.scaffold import create

    settings = {
        "metric": metric,
        "target": _parse_column_names(target),
        "id": _parse_column_names(id_column),
        "positive": positive,
        "label_order": _split_names([label_order]) if label_order else None,
        "train_file": train_file,
        "test_file": test_file,
        "sample_file": sample_file,
        "extra_file": extra_file,
        "decimal": decimal,
        "day_first": day_first,
    }
    created = create.create_competition(context.obj / directory, source, competition, settings)
    print(format_new_competition(created))


@_register_command("download")
def download_tables(context: Context) -> None:
    """Fetch the data into input/, never overwriting a file."""
    from foldstack.kaggle.download import download_competition

    download_competition(_open_project(context))


@_register_command("columns")
def show_columns(context: Context) -> None:
    """Show each column's type, missing fraction, distinct count and train-to-test shift."""
    from foldstack.console.columns import format_column_profiles
    from foldstack.pipeline.profile import profile_columns

    print(format_column_profiles(profile_columns(_open_project(context))))


@_register_command("train")
def run_training(
    context: Context,
    seconds: Annotated[
        float | None, Option("--time", help="The command's time budget, in seconds.")
    ] = None,
    trials: Annotated[int | None, Option(help="Trials for each model.")] = None,
    seed: Annotated[int | None, Option(help="Changes the folds and the models.")] = None,
    models: Annotated[list[str] | None, Option(help="Train only these: NAME,NAME.")] = None,
    name: RunName = None,
    job_count: JobCount = None,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address.")] = None,
    if_stale: Annotated[
        bool, Option("--if-stale", help="Train only if the last run is missing or stale.")
    ] = False,
) -> None:
    """Train both levels; write output/submission.csv and output/run.json."""
    from foldstack.console.runs import format_run
    from foldstack.pipeline.training import TrainOptions, train_models
    from foldstack.pipeline.verification import find_current_run

    project = _open_project(context)
    if if_stale and (record := find_current_run(project)) is not None:
        print(f"{record.name or 'The last run'} is current, so nothing was trained.")
        return
    overrides = {"time": seconds, "trials": trials, "seed": seed, "models": _split_names(models)}
    try:
        with show_progress() as on_progress:
            options = TrainOptions(
                overrides,
                name,
                job_count,
                scheduler,
                start_time=START_TIME,
                on_progress=on_progress,
            )
            result = train_models(project, options)
    except KeyboardInterrupt:
        print_note(
            "Interrupted; finished fits are kept. Run the same command to resume, "
            "or `foldstack stack` to use the finished trials."
        )
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
    print(format_run(result))


@_register_command("stack")
def stack_predictions(
    context: Context,
    method: Annotated[str | None, Option(help="stack, blend, greedy, mean, rank or vote.")] = None,
    models: Annotated[list[str] | None, Option(help="Only these experiments: NAME,NAME.")] = None,
    name: RunName = None,
) -> None:
    """Rebuild the ensemble from the stored predictions."""
    from foldstack.console.runs import format_run
    from foldstack.pipeline.ensembling import fit_ensemble

    print(format_run(fit_ensemble(_open_project(context), method, _split_names(models), name)))


@_register_command("submit")
def submit_file(
    context: Context,
    message: Annotated[str | None, Option("--message", "-m", help="Shown on Kaggle.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the file; send nothing.")] = False,
    again: Annotated[
        bool, Option("--again", help="Upload a file that was uploaded before.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Upload although test and OOF predictions differ widely.")
    ] = False,
) -> None:
    """Validate the submission, upload it and wait for its score."""
    from foldstack.console.kaggle import format_submit_result
    from foldstack.kaggle.submit import submit_run

    result = submit_run(
        _open_project(context), message, dry_run=dry_run, allow_duplicate=again, force=force
    )
    print(format_submit_result(result))


@_register_command("ledger")
def show_ledger(context: Context) -> None:
    """List the uploads with their scores, fetching those still pending."""
    from foldstack.console.kaggle import format_ledger
    from foldstack.kaggle.submit import refresh_ledger

    print(format_ledger(refresh_ledger(_open_output(context))))


@_register_command("reproduce")
def reproduce_record(
    context: Context,
    record: Annotated[
        str | None, Argument(metavar="RUN", help="A run's name, or a record's path.")
    ] = None,
    job_count: JobCount = None,
) -> None:
    """Rebuild a recorded submission: RUN, or else solution.json, or else the last run."""
    from foldstack.console.runs import format_reproduction
    from foldstack.pipeline.reproduce import parse_record_argument, reproduce_run

    source = parse_record_argument(record)  # Before the change into the competition directory.
    reproduction = reproduce_run(_open_project(context), source, job_count)
    print(format_reproduction(reproduction))
    raise typer.Exit(0 if reproduction.is_successful else 1)


@_register_command("restore")
def restore_submission(context: Context, run: Annotated[str, Argument(metavar="RUN")]) -> None:
    """Make an earlier run the submission."""
    from foldstack.console.runs import format_restored_run
    from foldstack.pipeline.verification import restore_run

    print(format_restored_run(restore_run(_open_project(context), run)))


@_register_command("save")
def save_model(
    context: Context,
    path: Annotated[Path, Argument(metavar="PATH", resolve_path=True)],
    job_count: JobCount = None,
) -> None:
    """Fit the last run's ensemble and write it to PATH."""
    from foldstack.console.runs import format_saved_model
    from foldstack.pipeline.saving import save_ensemble

    print(format_saved_model(save_ensemble(_open_project(context), path, job_count)))


@_register_command("predict")
def predict_file(
    file: Annotated[Path, Argument(metavar="FILE", resolve_path=True)],
    model: Annotated[Path, Option(resolve_path=True, help="A file that `save` wrote.")],
    output: Annotated[Path, Option("--output", "-o", resolve_path=True, help="The CSV to write.")],
) -> None:
    """Predict the rows of FILE with a saved model, in the submission's format."""
    from foldstack.pipeline.prediction import predict_rows

    row_count = predict_rows(file, model, output)
    print(f"Wrote {format_count(row_count, 'row')} to {output}.")


@_register_command("bundle")
def bundle_notebook(context: Context, directory: DirectoryArgument) -> None:
    """Write an offline Kaggle notebook with the last run's model."""
    from foldstack.console.kaggle import format_bundle
    from foldstack.kaggle.bundle import create_bundle

    print(format_bundle(create_bundle(_open_project(context), directory)))


@_register_command("scores")
def show_scores(
    context: Context,
    as_json: Annotated[bool, Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """List every experiment with its CV score, fit time, weight and column changes."""
    from foldstack.console.experiments import format_scores
    from foldstack.pipeline.listing import list_experiments

    summaries = list_experiments(_open_output(context))
    if as_json:
        print(json.dumps([asdict(summary) for summary in summaries], indent=1))
    else:
        print(format_scores(summaries))


@_register_command("compare")
def show_comparison(
    context: Context,
    first: Annotated[str, Argument(metavar="FIRST")],
    second: Annotated[str, Argument(metavar="SECOND")],
) -> None:
    """Test whether the CV scores of two experiments differ significantly."""
    from foldstack.console.experiments import format_comparison
    from foldstack.pipeline.comparison import compare_experiments

    print(format_comparison(compare_experiments(_open_project(context), first, second)))


@_register_command("ablate")
def ablate_features(
    context: Context,
    model: Annotated[
        str | None, Option(help="A model to use instead of the fixed LightGBM.")
    ] = None,
    job_count: JobCount = None,
) -> None:
    """Measure the paired gain of each feature group."""
    from foldstack.console.ablation import format_ablation
    from foldstack.pipeline.ablation import ablate_groups

    print(format_ablation(ablate_groups(_open_project(context), job_count, model)))


@_register_command("params")
def show_parameters(context: Context, name: NameArgument) -> None:
    """Print an experiment's best parameters as a Model, ready to paste."""
    from foldstack.console.experiments import format_best_parameters
    from foldstack.pipeline.parameters import find_best_parameters

    print(format_best_parameters(find_best_parameters(_open_project(context), name)))


@_register_command("delete")
def remove_experiments(
    context: Context, names: Annotated[list[str], Argument(metavar="NAME")]
) -> None:
    """Delete experiments."""
    from foldstack.console.experiments import format_deletion
    from foldstack.pipeline.deletion import delete_experiments

    delete_experiments(_open_output(context), names)
    print(format_deletion(names))


@_register_command("export")
def export_tables(context: Context, directory: DirectoryArgument) -> None:
    """Write the folds and every experiment's predictions as CSV or Parquet files."""
    from foldstack.console.exchange import format_export_result
    from foldstack.pipeline.exchange import export_predictions

    print(format_export_result(export_predictions(_open_project(context), directory)))


@_register_command("import")
def import_tables(
    context: Context, name: NameArgument, oof: PredictionFile, test: PredictionFile
) -> None:
    """Import external OOF and test predictions."""
    from foldstack.console.exchange import format_import_result
    from foldstack.pipeline.exchange import import_predictions

    print(format_import_result(import_predictions(_open_project(context), name, oof, test)))


@_register_command("report")
def create_report(context: Context) -> None:
    """Write output/report.html."""
    from foldstack.report.page import write_report

    print(f"Wrote {write_report(_open_project(context))}.")


@_register_command("clean")
def clean_directory(context: Context) -> None:
    """Remove trained experiments; keep input/, the ledger and imports."""
    from foldstack.pipeline.deletion import clean_output

    output = _open_output(context)
    clean_output(output)
    print(f"Cleaned {output.root}. The ledger, its artifacts and imported predictions were kept.")


def main() -> None:
    """Run the command line, and convert an expected exception to a message and exit status 1."""
    # Garbage collection during library imports and at exit would take about 0.5 s.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        app(prog_name="foldstack")
    except FoldstackError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        is_disk_full = error.errno == errno.ENOSPC
        remedy = " Free disk space and run the command again." if is_disk_full else ""
        sys.exit(f"Error: {describe_exception(error)}.{remedy}")
