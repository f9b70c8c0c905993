"""The Python API for the commands."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

import pandas as pd

from foldstack.console import experiments as experiment_text
from foldstack.console import runs as run_text
from foldstack.console.progress import show_notes, show_progress
from foldstack.evaluation.metrics import Metric
from foldstack.models.model import Model
from foldstack.pipeline.comparison import compare_experiments
from foldstack.pipeline.deletion import delete_experiments
from foldstack.pipeline.ensembling import fit_ensemble
from foldstack.pipeline.listing import list_experiments
from foldstack.pipeline.parameters import find_best_parameters
from foldstack.pipeline.project import Project, open_project, separate_code_arguments
from foldstack.pipeline.reproduce import parse_record_argument, reproduce_run
from foldstack.pipeline.saving import save_ensemble
from foldstack.pipeline.training import TrainOptions, train_models
from foldstack.pipeline.verification import restore_run
from foldstack.result import Result

PathLike = str | os.PathLike[str]


class Competition:
    """A competition in a directory, in an input directory, or in DataFrames.

    Each method has the name of a command. Invalid input raises `FoldstackError`.

    Args:
        folder: A directory with a competition.toml. The other arguments override its contents.
        output: Where results are written; by default, `output` in `folder` or in the working
            directory.
        input: A directory that contains the tables.
        train: The train table, instead of a file. It requires `test`.
        test: The test table.
        sample: The sample submission; optional.
        extra: Additional labelled rows; optional.
        metric: A metric's name, or a `Metric`.
        features: As in features.py.
        fold_features: As `FOLD_FEATURES` in features.py.
        feature_groups: As `FEATURE_GROUPS` in features.py.
        models: The only models to train: built-in names and `Model` objects.
        level2: As `LEVEL2` in models.py.
        adjust: As in models.py.
        **settings: Any other setting.

    Raises:
        TypeError: A table is not a DataFrame, or only one of `train` and `test` is given.
    """

    def __init__(
        self,
        folder: PathLike | None = None,
        *,
        output: PathLike | None = None,
        input: PathLike | None = None,
        train: pd.DataFrame | None = None,
        test: pd.DataFrame | None = None,
        sample: pd.DataFrame | None = None,
        extra: pd.DataFrame | None = None,
        metric: str | Metric | None = None,
        features: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
        fold_features: Any = None,
        feature_groups: Mapping[str, Any] | None = None,
        models: Sequence[str | Model] | None = None,
        level2: Model | None = None,
        adjust: Callable[..., Any] | None = None,
        **settings: Any,
    ):
        self._frames = _drop_none_values(train=train, test=test, sample=sample, extra=extra)
        if self._frames and not {"train", "test"} <= self._frames.keys():
            raise TypeError("Pass both `train` and `test`, or neither.")
        if not all(isinstance(frame, pd.DataFrame) for frame in self._frames.values()):
            raise TypeError("Each table must be a DataFrame. For files, use `input=DIRECTORY`.")
        named_settings, code_objects = separate_code_arguments(metric, models)
        input_directory = None if input is None else str(Path(input).resolve())
        self._settings = settings | named_settings | _drop_none_values(input=input_directory)
        self._code = code_objects | _drop_none_values(
            features=features,
            fold_features=fold_features,
            feature_groups=feature_groups,
            level2=level2,
            adjust=adjust,
        )
        self._directory = None if folder is None else Path(folder).resolve()
        self._output_root = Path(output or (self._directory or Path()) / "output").resolve()
        self._open_project()  # Invalid settings fail here, not in the first command.

    def download(self) -> None:
        """Fetch the tables from Kaggle, never overwriting a file."""
        from foldstack.kaggle.download import download_competition

        with self._enter_project() as project:
            download_competition(project)

    def columns(self) -> pd.DataFrame:
        """Return each column's type, missing fraction, distinct count and train-to-test shift."""
        from foldstack.pipeline.profile import profile_columns

        with self._enter_project(include_data_notes=True) as project:
            return pd.DataFrame([asdict(profile) for profile in profile_columns(project)])

    def train(
        self,
        *,
        time: float | None = None,
        trials: int | None = None,
        seed: int | None = None,
        models: Sequence[str] | None = None,
        name: str | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
    ) -> Result:
        """Train both levels, and write the submission.

        Args:
            time: The time budget of the call, in seconds.
            trials: Trials for each model, instead of `time`.
            seed: Changes the folds and the models.
            models: The names of the only models to train.
            name: Names the run, and prefixes the names of its experiments.
            jobs: The maximum worker count; by default, one for each core.
            scheduler: The address of a Dask scheduler.
        """
        start_time = monotonic()
        overrides = {"time": time, "trials": trials, "seed": seed, "models": models}
        with (
            self._enter_project(include_data_notes=True) as project,
            show_progress() as on_progress,
        ):
            options = TrainOptions(
                overrides, name, jobs, scheduler, start_time=start_time, on_progress=on_progress
            )
            return Result(train_models(project, options))

    def stack(
        self,
        method: str | None = None,
        *,
        models: Sequence[str] | None = None,
        name: str | None = None,
    ) -> Result:
        """Rebuild the ensemble from stored predictions, of the experiments `models` if given."""
        with self._enter_project() as project:
            return Result(fit_ensemble(project, method, models, name))

    def submit(
        self,
        message: str | None = None,
        *,
        dry_run: bool = False,
        again: bool = False,
        force: bool = False,
    ) -> str:
        """Validate and upload the submission, and return the text that the command prints.

        Args:
            message: Shown on Kaggle.
            dry_run: Whether to only validate the file.
            again: Whether to upload a file that was uploaded before.
            force: Whether to upload although the test and OOF predictions differ widely.
        """
        from foldstack.console.kaggle import format_submit_result
        from foldstack.kaggle.submit import submit_run

        with self._enter_project() as project:
            result = submit_run(
                project, message, dry_run=dry_run, allow_duplicate=again, force=force
            )
        return format_submit_result(result)

    def reproduce(self, record: PathLike | None = None) -> bool:
        """Rebuild a recorded submission, print the result, and return whether it is identical.

        A run that trained on a GPU needs only to be within a tolerance.

        Args:
            record: A run's name or a record's path; by default, solution.json or else the last run.
        """
        source = parse_record_argument(record)
        with self._enter_project() as project:
            reproduction = reproduce_run(project, source)
        print(run_text.format_reproduction(reproduction))
        return reproduction.is_successful

    def restore(self, run: str) -> str:
        """Make the run called `run` the submission, and return the confirmation."""
        with self._enter_project() as project:
            return run_text.format_restored_run(restore_run(project, run))

    def save(self, path: PathLike) -> Path:
        """Fit the last run's ensemble, write it for `foldstack.load`, and return its path."""
        model_path = Path(path).resolve()
        with self._enter_project() as project:
            return save_ensemble(project, model_path).path

    def bundle(self, directory: PathLike) -> str:
        """Write an offline Kaggle notebook to `directory`, and return the push commands."""
        from foldstack.console.kaggle import format_bundle
        from foldstack.kaggle.bundle import create_bundle

        bundle_directory = Path(directory).resolve()
        with self._enter_project() as project:
            return format_bundle(create_bundle(project, bundle_directory))

    def scores(self) -> pd.DataFrame:
        """Return one row for each experiment, with the fields of `scores --json`."""
        summaries = list_experiments(self._open_project().output)
        return pd.DataFrame([asdict(summary) for summary in summaries])

    def compare(self, first: str, second: str) -> str:
        """Return the paired comparison of two experiments, as the command prints it."""
        with self._enter_project() as project:
            return experiment_text.format_comparison(compare_experiments(project, first, second))

    def ablate(self, *, model: str | None = None) -> str:
        """Return the paired gain of each feature group, as the command prints it.

        Args:
            model: The name of a model to use instead of the fixed LightGBM.
        """
        from foldstack.console.ablation import format_ablation
        from foldstack.pipeline.ablation import ablate_groups

        with self._enter_project() as project:
            return format_ablation(ablate_groups(project, model_name=model))

    def params(self, name: str) -> dict[str, Any]:
        """Return the best parameters of the experiment `name`, for `Model(params=...)`."""
        with self._enter_project() as project:
            return find_best_parameters(project, name).params

    def delete(self, *names: str) -> str:
        """Delete experiments, and return the confirmation."""
        delete_experiments(self._open_project().output, names)
        return experiment_text.format_deletion(names)

    def export(self, folder: PathLike) -> str:
        """Write the folds and the experiments' predictions to `folder`; return the confirmation."""
        from foldstack.console.exchange import format_export_result
        from foldstack.pipeline.exchange import export_predictions

        directory = Path(folder).resolve()
        with self._enter_project() as project:
            return format_export_result(export_predictions(project, directory))

    def import_predictions(self, name: str, oof: PathLike, test: PathLike) -> str:
        """Add OOF and test predictions from two files, and return the confirmation."""
        from foldstack.console.exchange import format_import_result
        from foldstack.pipeline.exchange import import_predictions

        oof_path, test_path = Path(oof).resolve(), Path(test).resolve()
        with self._enter_project() as project:
            return format_import_result(import_predictions(project, name, oof_path, test_path))

    def report(self) -> Path:
        """Write the HTML report, and return its path."""
        from foldstack.report.page import write_report

        with self._enter_project() as project:
            return write_report(project)

    def _open_project(self) -> Project:
        return open_project(
            self._directory, self._output_root, self._settings, self._code, self._frames
        )

    @contextmanager
    def _enter_project(self, *, include_data_notes: bool = False) -> Iterator[Project]:
        """Run user code in the competition directory, as the command line does."""
        project = self._open_project()
        with (
            show_notes(include_data_notes=include_data_notes),
            chdir(self._directory) if self._directory else nullcontext(),
        ):
            yield project


def _drop_none_values(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
