"""The settings in competition.toml. docs/settings.md describes each one."""

import tomllib
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from foldstack.exceptions import FoldstackError, build_unknown_name_error

SETTINGS_FILE_NAME = "competition.toml"
BUDGET_SETTINGS = frozenset({"trials", "time"})
TEXTBOOK_FOLD_COUNT = 5
SEED_LIMIT = 2**30

ColumnType = Literal["number", "category", "text", "date"]
SplitType = Literal["stratified", "plain", "group", "time", "holdout", "column"]
Device = Literal["cpu", "cuda"]
EnsembleMethod = Literal["auto", "stack", "blend", "greedy", "mean", "rank", "vote"]


class Settings(BaseModel):
    """Validated, immutable settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    base: str | None = None
    competition: str | None = Field(default=None, pattern=r"^[\w-]+$")
    metric: str | None = None
    target: str | list[str] | None = None
    id: str | list[str] | None = None
    positive: str | None = None
    label_order: list[str] | None = None

    input: str = "input"
    train_file: str | None = None
    test_file: str | None = None
    sample_file: str | None = None
    extra_file: str | None = None
    weight: str | None = None
    drop: list[str] = []
    train_only: list[str] | None = None
    column_types: dict[str, ColumnType] = {}
    exclude_rows: str | list[str | int] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None

    split: SplitType = "stratified"
    split_by: str | None = None
    folds: int | None = Field(default=None, ge=2, le=100)
    repeats: int = Field(default=1, ge=1, le=20)
    shuffle: bool = True
    group_duplicates: bool | None = None
    mirror_horizon: bool = True
    holdout: float = Field(default=0.2, gt=0, lt=1)
    seed: int = Field(default=0, ge=0, lt=SEED_LIMIT)

    recipe: Literal["tuned", "textbook"] = "tuned"
    models: list[str] | None = Field(default=None, min_length=1)
    trials: int | None = Field(default=None, ge=1)
    time: float | None = Field(default=None, gt=0)
    device: Device = "cpu"
    gpu_jobs: int = Field(default=2, ge=1, le=16)
    weights_directory: str | None = None
    method: EnsembleMethod = "auto"
    postprocess: bool = True
    leave_out: list[str] = []
    pin: list[str] = []
    store_gb: float = Field(default=2, gt=0)

    @property
    def active_gpu_jobs(self) -> int:
        """`gpu_jobs`, or 0 if the device is the CPU."""
        return self.gpu_jobs if self.device == "cuda" else 0

    @field_validator("positive", mode="before")
    @classmethod
    def _convert_label_to_text(cls, label: object) -> str | None:
        return None if label is None else str(label)


def validate_settings(values: Mapping[str, Any]) -> Settings:
    """Build `Settings` from `values`.

    Raises:
        FoldstackError: A name is unknown, a value is invalid, or both budgets are set.
    """
    for name in values.keys() - Settings.model_fields.keys():
        raise build_unknown_name_error("setting", name, Settings.model_fields)
    if values.get("trials") and values.get("time"):
        raise FoldstackError("Set either `trials` or `time`, not both.")
    if values.get("recipe") == "textbook":
        is_repeated = values.get("repeats", 1) != 1
        values = {"folds": TEXTBOOK_FOLD_COUNT, "shuffle": is_repeated, **values}
    try:
        return Settings(**values)
    except ValidationError as error:
        detail = error.errors()[0]
        raise FoldstackError(
            f"The setting `{detail['loc'][0]}` cannot be {detail['input']!r}. {detail['msg']}."
        ) from None


def apply_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the `overrides` that are not None into `values`. Either budget replaces the other."""
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if BUDGET_SETTINGS & overrides.keys():
        values = {name: value for name, value in values.items() if name not in BUDGET_SETTINGS}
    return {**values, **overrides}


def read_settings_file(directory: Path) -> dict[str, Any]:
    """Return the values in the competition.toml of `directory`, merged over those of its base.

    Raises:
        FoldstackError: The file is missing or is not valid TOML.
    """
    path = directory / SETTINGS_FILE_NAME
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise FoldstackError(
            f"There is no {SETTINGS_FILE_NAME} in {directory}. Create one with `foldstack new`, "
            "or specify the competition directory with `-C`."
        ) from None
    except ValueError as error:
        raise FoldstackError(f"{path} is not valid TOML: {error}") from None
    if "base" not in values:
        return values
    return apply_overrides(read_settings_file(find_base_directory(values["base"])), values)


def find_base_directory(package_name: str) -> Path:
    """Return the directory of the installed package that the `base` setting names."""
    try:
        spec = find_spec(package_name)
    except (ImportError, AttributeError):
        spec = None
    if spec is None or spec.origin is None:
        raise FoldstackError(f"The setting `base` names {package_name!r}, which is not installed.")
    return Path(spec.origin).parent
