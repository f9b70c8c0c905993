"""Experiments: a model's best trials, an import, or a run's final predictions, under a name."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from foldstack.exceptions import FoldstackError, build_unknown_name_error
from foldstack.storage.files import is_foreign_json, read_json, write_json

NAME_PATTERN = r"\w[\w.-]{0,79}"
DEFAULT_RUN_NAME = "run"
IMPORT_FILE_NAME = "experiment.json"


class ArtifactReference(BaseModel):
    """Where one trial's predictions are stored, and the parameters that produced them.

    Fields that format 1 lacks have defaults that describe what format 1 stored.

    Attributes:
        file: The artifact key.
        splits: The fold count.
        params: The trial's parameters.
        model: The name of the model; empty for an import or a run.
        split_indices: The stored splits; None for all the folds and no refit.
        is_partial: Whether a time budget ended before every fold had finished.
        fallback: Supplies the OOF rows of a partial trial's unfinished folds.
    """

    file: str
    splits: int
    params: dict[str, Any] = {}
    model: str = ""
    split_indices: list[int] | None = None
    is_partial: bool = False
    fallback: ArtifactReference | None = None

    def get_split_indices(self) -> list[int]:
        """Return the indices of the stored splits."""
        return self.split_indices or list(range(self.splits))

    def get_keys(self) -> set[str]:
        """Return every artifact key that loading these predictions reads."""
        return {self.file} if self.fallback is None else {self.file, self.fallback.file}


class Experiment(BaseModel):
    """The contents of `experiments/NAME.json`, or of `imports/NAME/experiment.json`.

    Attributes:
        name: Unique within the output directory, ignoring case.
        kind: "model", "import" or "run".
        model: The model's name; for a run, the ensemble method.
        origin: A later result with the same origin and data key replaces this experiment.
        rows: The key of the ids, labels and folds.
        data: The key of all the training data; for an import, equal to `rows`.
        entries: The trials, lowest loss first.
        model_key: The key of the model's code and features, which determines whether it is current.
        label: The value of `train --name`, if one was given.
        columns: The feature columns that it was trained on.
        metric: The name of the metric that `score` and its standard `error` refer to.
        greater_is_better: The direction of that metric; None in files that predate this field.
        seconds: The fit time, summed over `trials`, of which `pruned` were pruned.
        updated: The Unix time at which it was last produced.
    """

    name: str
    kind: Literal["model", "import", "run"]
    model: str
    origin: str
    rows: str
    data: str
    entries: list[ArtifactReference]
    model_key: str | None = None
    label: str | None = None
    columns: list[str] | None = None
    metric: str = ""
    greater_is_better: bool | None = None
    score: float | None = None
    error: float | None = None
    seconds: float = 0.0
    trials: int = 1
    pruned: int = 0
    updated: float = 0.0

    def set_score(
        self, metric_name: str, greater_is_better: bool, score: float, standard_error: float
    ) -> None:
        """Record the CV score."""
        self.metric = metric_name
        self.greater_is_better = greater_is_better
        self.score = score
        self.error = standard_error

    def get_keys(self) -> set[str]:
        """Return the artifact keys of all its trials."""
        return {key for reference in self.entries for key in reference.get_keys()}


def validate_name(name: str) -> None:
    """Raise `FoldstackError` unless `name` can name a model or an experiment."""
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
        raise FoldstackError(
            f"The name {name!r} is invalid. Use up to 80 letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit."
        )


def load_experiments(directory: Path) -> list[Experiment]:
    """Return every experiment in `directory` and every import beside it, oldest first."""
    paths = [(path.stem, path) for path in directory.glob("*.json")]
    import_paths = directory.parent.glob(f"imports/*/{IMPORT_FILE_NAME}")
    paths += [(path.parent.name, path) for path in import_paths]
    experiments = {}
    for name, path in paths:
        if is_foreign_json(path):
            continue
        try:
            experiments[name] = Experiment.model_validate(read_json(path) | {"name": name})
        except ValidationError:
            raise FoldstackError(f"{path} is corrupt. Delete it and train again.") from None
    return sorted(experiments.values(), key=lambda stored: (stored.updated, stored.name))


def find_experiment(experiments: Sequence[Experiment], name: str) -> Experiment:
    """Return the experiment named `name`, or raise `FoldstackError`."""
    for experiment in experiments:
        if experiment.name == name:
            return experiment
    raise build_unknown_name_error("experiment", name, [other.name for other in experiments])


def assign_name(
    experiment: Experiment, stored_experiments: Sequence[Experiment], directory: Path
) -> None:
    """Set `experiment.name` to that of the experiment it replaces, or else to an unused name.

    An unused name is `experiment.name`, with the suffix -2, -3 and so on if an experiment,
    another JSON file in `directory` or an archived run record has that name. A git clone contains
    run records without their experiments.
    """
    for stored in reversed(stored_experiments):
        is_same_result = (stored.origin, stored.data) == (experiment.origin, experiment.data)
        if is_same_result and experiment.label in (None, stored.label):
            experiment.name = stored.name
            experiment.label = stored.label
            return
    used_names = {stored.name.casefold() for stored in stored_experiments}
    used_names |= {path.stem.casefold() for path in directory.glob("*.json")}
    used_names |= {path.stem.casefold() for path in directory.parent.glob("runs/*.json")}
    stem = experiment.name
    for number in count(1):
        has_suffix = number > 1 or stem == DEFAULT_RUN_NAME
        experiment.name = f"{stem}-{number}" if has_suffix else stem
        if experiment.name.casefold() not in used_names:
            return


def create_timestamp(stored_experiments: Iterable[Experiment]) -> float:
    """Return a time later than that of every stored experiment, even if the clock was reset."""
    return max([time.time(), *(experiment.updated + 1e-3 for experiment in stored_experiments)])


def save_experiment(directory: Path, experiment: Experiment) -> None:
    """Write `experiment` to `directory`; an import, beside its predictions, where git tracks it."""
    path, *legacy_paths = _get_experiment_paths(directory, experiment)
    write_json(path, experiment.model_dump())
    for legacy_path in legacy_paths:
        legacy_path.unlink()


def delete_experiment(directory: Path, experiment: Experiment) -> None:
    """Delete the file of `experiment`, but not its artifacts."""
    for path in _get_experiment_paths(directory, experiment):
        path.unlink(missing_ok=True)


def _get_experiment_paths(directory: Path, experiment: Experiment) -> list[Path]:
    """Return the path of `experiment`, then that of an import's format 1 file if it exists."""
    path = directory / f"{experiment.name}.json"
    if experiment.kind != "import":
        return [path]
    import_path = directory.parent / "imports" / experiment.name / IMPORT_FILE_NAME
    is_legacy = (
        path.is_file() and not is_foreign_json(path) and read_json(path).get("kind") == "import"
    )
    return [import_path, path] if is_legacy else [import_path]
