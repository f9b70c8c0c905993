"""The dataset statistics and the per-fit context that are passed to a model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foldstack.config import Device
from foldstack.data.target import Target
from foldstack.models.early_stopping import LossMonitor

Params = dict[str, Any]


@dataclass(frozen=True)
class DatasetStatistics:
    """The properties of a dataset that a model's defaults may depend on.

    Attributes:
        row_count: Training rows of one fold.
        prediction_row_count: Validation and test rows that one fold predicts.
        column_count: Feature columns, before one-hot encoding.
        categorical_count: The number of categorical feature columns.
        one_hot_width: Feature columns, after one-hot encoding.
        tree_count: Trees in one boosting round: one for each target, or for each of three or
            more classes.
        fit_count: Fits in one trial.
        budget_seconds: Core-seconds for the whole search, or task-seconds on a GPU.
        has_text: Whether a column contains free text.
        is_forecast: Whether the target is numeric, the splits are time-ordered and a column
            contains dates.
        target_count: The number of target columns.
        device: The device that the model trains on.
    """

    row_count: int
    prediction_row_count: int
    column_count: int
    categorical_count: int
    one_hot_width: int
    tree_count: int
    fit_count: int
    budget_seconds: float
    has_text: bool = False
    is_forecast: bool = False
    target_count: int = 1
    device: Device = "cpu"


@dataclass(frozen=True)
class FitContext:
    """The inputs of one fit, other than the training data.

    Attributes:
        target: The target type, which determines the shape of the predictions.
        seed: The random seed of this fit.
        seed_index: The zero-based index of this fit among the model's `seeds`.
        categorical_count: The number of leading columns that contain category codes.
        thread_count: The number of threads that the fit may use.
        device: "cuda" if the fit has a GPU, which is then the only visible one.
        gpu_memory_fraction: The fraction of that GPU's memory that the fit may reserve.
        weights_directory: Contains pretrained weights; None to download them.
        monitor: Set when the fit must find its round count by early stopping.
        cache: Shared by the trials that train on the same matrix and target.
    """

    target: Target
    seed: int
    seed_index: int = 0
    categorical_count: int = 0
    thread_count: int = 1
    device: Device = "cpu"
    gpu_memory_fraction: float = 1.0
    weights_directory: Path | None = None
    monitor: LossMonitor | None = None
    cache: dict[Any, Any] = field(default_factory=dict)
