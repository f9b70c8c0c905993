"""What `realmlp` and `tabm` share: pytabkit's interface, and an epoch count from the budget."""

import io
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.model import CostFunction, Resources
from foldstack.models.neural.base import TorchEstimator

ENCODINGS = ["engineered_embedding", "embedding"]
# The best epoch is selected on rows split off the training rows, never on the validation fold.
STOPPING_FRACTION = 0.1
MAX_STOPPING_ROWS = 10_000
PREDICTION_BATCH_SIZE = 4096
# Importing, encoding and predicting.
FIT_OVERHEAD_SECONDS = 2.0
# On a CPU, a fit takes about 30 times as long as one of `deep_mlp`, for a similar loss.
MAX_CPU_BUDGET_FRACTION = 0.1


class PytabkitEstimator(TorchEstimator):
    """A pytabkit model. Its `params` are those of the library's constructor."""

    required_packages = ("pytabkit", "torch")
    # The name of the library's classes, before "_Classifier" or "_Regressor".
    class_prefix: str

    @abstractmethod
    def _move_to_cpu(self, model: Any) -> None:
        """Make `model`, whose tensors are on the CPU, predict there."""

    @abstractmethod
    def _get_fixed_params(self, row_count: int) -> Params:
        """Return the constructor arguments that `params` may override."""

    def _fit_model(self, X: Array, y: Array, context: FitContext) -> Any:
        import pytabkit

        target = context.target
        suffix = "_Classifier" if target.is_classification else "_Regressor"
        options = {"val_fraction": min(STOPPING_FRACTION, MAX_STOPPING_ROWS / len(y))}
        if target.is_classification:  # The default, accuracy, is too coarse.
            metric_options = {"val_metric_name": "cross_entropy"}
        elif target.is_absolute:
            metric_options = {"val_metric_name": "mae", "train_metric_name": "mae"}
        else:
            metric_options = {}
        params = options | metric_options | self._get_fixed_params(len(y)) | self.params
        params.pop("encoding", None)
        params |= {
            "device": context.device,
            "random_state": context.seed,
            "n_threads": context.thread_count,
        }
        model = getattr(pytabkit, self.class_prefix + suffix)(**params)
        is_categorical = np.arange(X.shape[1]) < context.categorical_count
        return model.fit(self._prepare_input(X), y, cat_indicator=is_categorical)

    def _serialize_model(self) -> bytes:
        import torch

        buffer = io.BytesIO()
        torch.save(self.model_, buffer, pickle_module=cloudpickle)  # It may contain lambdas.
        return buffer.getvalue()

    def _deserialize_model(self, content: bytes) -> Any:
        import torch

        if self.device_ == "cuda":
            return torch.load(io.BytesIO(content), weights_only=False)
        model = torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)
        self._move_to_cpu(model)
        return model

    def _prepare_input(self, X: Array) -> pd.DataFrame:
        # pytabkit would read integer column names as positions.
        return pd.DataFrame(X).add_prefix("column_")


@dataclass(frozen=True)
class EpochSchedule:
    """Derives a network's epoch count and cost from the cost of one epoch.

    Attributes:
        estimate_epoch_seconds: Approximate seconds of one epoch on `statistics.device`.
        get_epoch_range: Maps a row count to the fewest and the most epochs that are worthwhile.
        budget_fraction: The fraction of the budget that one trial may take.
    """

    estimate_epoch_seconds: CostFunction
    get_epoch_range: Callable[[int], tuple[int, int]]
    budget_fraction: float

    def select_epoch_count(self, statistics: DatasetStatistics) -> int:
        """Return as many epochs as the budget allows."""
        fit_seconds = self.budget_fraction * statistics.budget_seconds / statistics.fit_count
        epoch_count = (fit_seconds - FIT_OVERHEAD_SECONDS) / self.estimate_epoch_seconds(statistics)
        return int(np.clip(epoch_count, *self.get_epoch_range(statistics.row_count)))

    def estimate_fit_seconds(self, statistics: DatasetStatistics) -> float:
        """Return the approximate seconds of one fit."""
        epoch_seconds = self.estimate_epoch_seconds(statistics)
        return FIT_OVERHEAD_SECONDS + self.select_epoch_count(statistics) * epoch_seconds

    def is_applicable(self, statistics: DatasetStatistics) -> bool:
        """Return whether the model is a default: on a CPU, only if its trial is negligible."""
        trial_seconds = self.estimate_fit_seconds(statistics) * statistics.fit_count
        is_negligible = trial_seconds <= MAX_CPU_BUDGET_FRACTION * statistics.budget_seconds
        return statistics.device == "cuda" or is_negligible

    def build_resources(self) -> Resources:
        """Return the `Resources` of a model with this schedule."""
        return Resources(
            self.estimate_fit_seconds,
            self.budget_fraction,
            is_primary=True,
            is_applicable=self.is_applicable,
            uses_gpu=True,
        )


def select_batch_size(row_count: int) -> int:
    """Return a power of 2 that grows with the square root of `row_count`, from 64 to 1,024."""
    return int(np.clip(2 ** np.round(np.log2(2 * row_count**0.5)), 64, 1024))
