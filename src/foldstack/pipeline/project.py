"""The locations of a competition's settings, code, tables and output."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from foldstack.config import (
    Settings,
    apply_overrides,
    find_base_directory,
    read_settings_file,
    validate_settings,
)
from foldstack.data.dataset import Sources
from foldstack.data.discovery import find_tables
from foldstack.evaluation.metrics import Metric
from foldstack.exceptions import FoldstackError
from foldstack.models.model import Model
from foldstack.pipeline.user_code import UserCode, load_user_code
from foldstack.storage.files import write_atomic
from foldstack.storage.output import OutputDirectory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Project:
    """A competition's inputs, with its settings file read once. Create one for each command.

    Attributes:
        directory: The competition directory; None if there is none.
        output: Where results are written.
        setting_values: The values from competition.toml and from the Python constructor.
        code_overrides: Replace fields of the `UserCode` that the files define.
        frames: The tables by role, if they were given as DataFrames.
    """

    directory: Path | None
    output: OutputDirectory
    setting_values: Mapping[str, Any]
    code_overrides: Mapping[str, Any] = field(default_factory=dict)
    frames: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    @cached_property
    def settings(self) -> Settings:
        """The settings, without any command-line flags."""
        return validate_settings(self.setting_values)

    @property
    def input_directory(self) -> Path:
        """The directory that contains the tables."""
        return (self.directory or Path()) / self.settings.input

    @property
    def base_directory(self) -> Path | None:
        """The directory of the package that the `base` setting names."""
        return find_base_directory(self.settings.base) if self.settings.base else None

    @property
    def code_directories(self) -> list[Path]:
        """The directories that may contain user code, in order of precedence."""
        return [directory for directory in (self.directory, self.base_directory) if directory]

    @property
    def bundled_data_directory(self) -> Path | None:
        """The tables that the base package ships, if it ships any."""
        if self.base_directory is None or not (self.base_directory / "data").is_dir():
            return None
        return self.base_directory / "data"

    def override_settings(self, overrides: Mapping[str, Any]) -> Settings:
        """Return the settings with the `overrides` that are not None."""
        return validate_settings(apply_overrides(self.setting_values, overrides))

    def load_code(self) -> UserCode:
        """Execute features.py and models.py."""
        return replace(load_user_code(self.code_directories), **self.code_overrides)

    def find_sources(self) -> Sources:
        """Return each table's DataFrame or path, by role."""
        return self.frames or find_tables(self.input_directory, self.settings)

    def has_tables(self) -> bool:
        """Return whether `find_sources` succeeds."""
        try:
            return bool(self.find_sources())
        except FoldstackError:
            return False

    def copy_bundled_tables(self) -> None:
        """Copy the base package's tables, if it has any and the input directory lacks them."""
        source_directory = self.bundled_data_directory
        if source_directory is None or self.has_tables():
            return
        for path in source_directory.glob("*.csv"):
            if not (self.input_directory / path.name).exists():
                write_atomic(self.input_directory / path.name, path.read_bytes())
        credit = (source_directory / "CREDIT").read_text(encoding="utf-8").strip()
        logger.info(
            "Not downloaded from Kaggle: using the copy that ships with foldstack. %s", credit
        )


def open_project(
    directory: Path | None,
    output_root: Path | None = None,
    setting_overrides: Mapping[str, Any] | None = None,
    code_overrides: Mapping[str, Any] | None = None,
    frames: Mapping[str, pd.DataFrame] | None = None,
) -> Project:
    """Read and validate the settings. `output_root` defaults to `output` in `directory`.

    Raises:
        FoldstackError: The settings are missing or invalid.
    """
    file_values = {} if directory is None else read_settings_file(directory)
    setting_values = apply_overrides(file_values, setting_overrides or {})
    validate_settings(setting_values)
    output = OutputDirectory(output_root or (directory or Path()) / "output")
    return Project(directory, output, setting_values, code_overrides or {}, frames or {})


def separate_code_arguments(
    metric: str | Metric | None, models: Sequence[str | Model] | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split Python arguments that mix names and objects into setting and code overrides."""
    settings: dict[str, Any] = {}
    code: dict[str, Any] = {}
    if isinstance(metric, Metric):
        code["metric"] = metric
        settings["metric"] = metric.name
    elif metric is not None:
        settings["metric"] = metric
    if models is not None:
        settings["models"] = [model if isinstance(model, str) else model.name for model in models]
        if model_objects := [model for model in models if not isinstance(model, str)]:
            code["models"] = model_objects
    return settings, code
