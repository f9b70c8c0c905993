"""Create a competition directory from local tables, from Kaggle or from the bundled Titanic."""

import logging
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import tomli_w

from foldstack.config import (
    SETTINGS_FILE_NAME,
    apply_overrides,
    find_base_directory,
    validate_settings,
)
from foldstack.data.discovery import find_tables
from foldstack.evaluation.metrics import METRICS, Metric, find_kaggle_metric, find_metric
from foldstack.exceptions import FoldstackError, format_values
from foldstack.kaggle.client import CompetitionDetails, KaggleClient
from foldstack.kaggle.credentials import has_credentials
from foldstack.kaggle.download import download_tables
from foldstack.pipeline.project import Project
from foldstack.scaffold.inspection import DataSummary, inspect_tables
from foldstack.scaffold.tables import copy_tables, find_unused_tables, get_relative_path
from foldstack.storage.files import write_atomic
from foldstack.storage.output import OutputDirectory

logger = logging.getLogger(__name__)

DEFAULT_BASE = "foldstack.titanic"
CODE_FILE_NAMES = ("features.py", "models.py")
REQUIRED_FILE_NAMES = (SETTINGS_FILE_NAME, "Makefile", *CODE_FILE_NAMES)
METRIC_REMEDY = f"Add --metric, with one of: {', '.join(METRICS)}, map@3."


@dataclass(frozen=True)
class NewCompetition:
    """A competition directory that was just created.

    Attributes:
        directory: Its path.
        base: The package that supplies the data and settings, if no data was named.
        data: The inferred table layout; None if there is a base.
        unused_tables: Other tables in the source, as paths relative to it.
        is_code_competition: Whether Kaggle accepts only notebooks for it.
    """

    directory: Path
    base: str | None = None
    data: DataSummary | None = None
    unused_tables: tuple[str, ...] = ()
    is_code_competition: bool = False


def create_competition(
    directory: Path, source_directory: Path | None, slug: str | None, settings: Mapping[str, Any]
) -> NewCompetition:
    """Write the settings, the Makefile, example code and the tables. No file is overwritten.

    Args:
        directory: The directory to create or populate.
        source_directory: Contains the tables. If None, they are downloaded.
        slug: The competition's name on Kaggle. With no source either, the data is the Titanic's.
        settings: Settings for competition.toml; those that are None are omitted.

    Raises:
        FoldstackError: `directory` already contains a competition, the metric is unknown, the
            tables are invalid or ambiguous, or a request to Kaggle failed.
    """
    if existing_names := [name for name in REQUIRED_FILE_NAMES if (directory / name).exists()]:
        listed_names = format_values(existing_names, len(existing_names))
        raise FoldstackError(f"{directory} already has {listed_names}. Nothing was changed.")
    values = apply_overrides({}, {"competition": slug, **settings})
    if source_directory or slug:
        return _create_from_tables(directory, source_directory, values)
    if values:
        raise FoldstackError("Specify the data with --from DIR or --competition SLUG.")
    _write_files(directory, {"base": DEFAULT_BASE})
    return NewCompetition(directory, base=DEFAULT_BASE)


def _create_from_tables(
    directory: Path, source_directory: Path | None, values: dict[str, Any]
) -> NewCompetition:
    settings = validate_settings(values)
    slug = settings.competition
    details = _fetch_details(slug, is_required=not settings.metric) if slug else None
    metric = _select_metric(settings.metric, slug, details)

    input_directory = directory / settings.input
    if source_directory is None:
        source_directory = input_directory
        project = Project(directory, OutputDirectory(directory / "output"), values)
        if slug and not project.has_tables():
            download_tables(slug, input_directory)
    table_paths = find_tables(source_directory, settings)
    values, summary = inspect_tables(table_paths, values, metric)

    sources_by_destination: dict[Path, Path] = {}
    for role, path in table_paths.items():
        relative_path = get_relative_path(path, source_directory)
        if sources_by_destination.setdefault(input_directory / relative_path, path) != path:
            raise FoldstackError(f"Two tables are named {relative_path}. Rename {path}.")
        if f"{role}_file" in values:
            values[f"{role}_file"] = relative_path.as_posix()
    copy_tables(sources_by_destination)
    _write_files(directory, values)
    return NewCompetition(
        directory,
        data=summary,
        unused_tables=tuple(find_unused_tables(source_directory, table_paths.values())),
        is_code_competition=details is not None and details.is_code_competition,
    )


def _fetch_details(slug: str, is_required: bool) -> CompetitionDetails | None:
    """Return Kaggle's record. Unless it `is_required`, a failed request is only logged."""
    try:
        return KaggleClient(slug).fetch_competition() if has_credentials() else None
    except FoldstackError as error:
        if is_required:
            raise
        logger.info("Kaggle's record of %s was not fetched. %s", slug, error)
        return None


def _select_metric(
    metric_name: str | None, slug: str | None, details: CompetitionDetails | None
) -> Metric:
    """Return the user's metric, or else Kaggle's. The tables alone never determine it."""
    kaggle_name = details.metric_name if details else ""
    mapped_name = find_kaggle_metric(kaggle_name) if kaggle_name else None
    if metric_name or mapped_name:
        metric = find_metric(metric_name or mapped_name)
        if mapped_name and mapped_name != metric.name:
            logger.info("Using %s, although Kaggle's metric is %s.", metric.name, mapped_name)
        return metric
    if kaggle_name:
        cause = f"Kaggle's metric {kaggle_name!r} is not built in."
    elif details:
        cause = f"Kaggle names no metric for {slug!r}."
    elif slug:
        cause = "There are no Kaggle credentials to look up the metric."
    else:
        cause = "The tables do not determine the metric."
    raise FoldstackError(f"{cause} {METRIC_REMEDY}")


def _write_files(directory: Path, values: Mapping[str, Any]) -> None:
    texts = {name: _read_template(name) for name in REQUIRED_FILE_NAMES}
    texts[SETTINGS_FILE_NAME] = tomli_w.dumps(values) + texts[SETTINGS_FILE_NAME]
    texts[".gitignore"] = _read_template("gitignore")
    texts["local.mk"] = _read_template("local.mk").replace("@PYTHON@", _quote_python_for_make())
    if "base" in values:
        base_directory = find_base_directory(values["base"])
        for name in CODE_FILE_NAMES:
            texts[name] = (base_directory / name).read_text(encoding="utf-8")
    for name, text in texts.items():
        if not (directory / name).exists():
            write_atomic(directory / name, text.encode())


def _read_template(name: str) -> str:
    path = resources.files("foldstack.scaffold") / "templates" / f"{name}.txt"
    return path.read_text(encoding="utf-8")


def _quote_python_for_make() -> str:
    return shlex.quote(sys.executable).replace("$", "$$").replace("#", r"\#")
