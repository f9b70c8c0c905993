"""The `tabm` model: TabM (Gorishniy, Kotelnikov and Babenko, 2025)."""

from __future__ import annotations

from operator import itemgetter
from typing import TYPE_CHECKING, Any

import pandas as pd

from foldstack.arrays import Array
from foldstack.features.table import MAX_ONE_HOT_LEVELS
from foldstack.models.context import DatasetStatistics, Params
from foldstack.models.model import Model
from foldstack.models.neural.pytabkit import (
    ENCODINGS,
    EpochSchedule,
    PytabkitEstimator,
    select_batch_size,
)

if TYPE_CHECKING:
    from optuna import Trial

MEMBER_COUNTS = {"cpu": 8, "cuda": 32}
GPU_STEP_SECONDS = 0.008
CPU_STEP_SECONDS = 0.004
CPU_ROW_SECONDS = 3e-4


class TabMEstimator(PytabkitEstimator):
    """pytabkit's TabM: an ensemble of perceptrons that share most of their weights."""

    class_prefix = "TabM_D"

    def _get_fixed_params(self, row_count: int) -> Params:
        return {
            "arch_type": "tabm-mini",
            "num_emb_type": "pwl",
            "batch_size": select_batch_size(row_count),
            "patience": max(_get_epoch_range(row_count)[1] // 8, 2),
        }

    def _move_to_cpu(self, model: Any) -> None:
        import torch

        # pytabkit does not implement `to` for TabM.
        for interface in model.alg_interface_.sub_split_interfaces:
            interface.device_ = torch.device("cpu")

    def _prepare_input(self, X: Array) -> pd.DataFrame:
        """TabM one-hot encodes categories, so the less frequent levels share one code."""
        X = X.copy()
        codes = X[:, : self.categorical_count_]
        codes.clip(max=MAX_ONE_HOT_LEVELS, out=codes)
        return super()._prepare_input(X)


def _estimate_epoch_seconds(statistics: DatasetStatistics) -> float:
    step_count = statistics.row_count / select_batch_size(statistics.row_count) + 1
    if statistics.device == "cuda":
        return step_count * GPU_STEP_SECONDS
    width_factor = 1 + statistics.one_hot_width / 100
    return step_count * CPU_STEP_SECONDS + statistics.row_count * CPU_ROW_SECONDS * width_factor


def _get_epoch_range(row_count: int) -> tuple[int, int]:
    max_epoch_count = min(int(1e4 / row_count**0.5) + 1, 128)
    return max_epoch_count // 4 + 1, max_epoch_count


SCHEDULE = EpochSchedule(_estimate_epoch_seconds, _get_epoch_range, budget_fraction=0.25)


def _get_budget_params(statistics: DatasetStatistics) -> Params:
    return {
        "n_epochs": SCHEDULE.select_epoch_count(statistics),
        "tabm_k": MEMBER_COUNTS[statistics.device],
    }


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    default = _get_budget_params(statistics) | {
        "n_blocks": 3,
        "d_block": 256,
        "lr": 0.002,
        "weight_decay": 0.01,
        "dropout": 0.1,
        "d_embedding": 8,
        "num_emb_n_bins": 48,
    }
    return [default | {"encoding": encoding} for encoding in reversed(ENCODINGS)]


def _suggest_params(trial: Trial, statistics: DatasetStatistics) -> Params:
    return _get_budget_params(statistics) | {
        "encoding": trial.suggest_categorical("encoding", ENCODINGS),
        "n_blocks": trial.suggest_int("n_blocks", 2, 4),
        "d_block": trial.suggest_int("d_block", 128, 512, step=128),
        "lr": trial.suggest_float("lr", 0.0005, 0.005, log=True),
        "weight_decay": trial.suggest_float("weight_decay", 0.0001, 0.1, log=True),
        "dropout": trial.suggest_float("dropout", 0, 0.4),
        "d_embedding": trial.suggest_int("d_embedding", 8, 24, step=4),
        "num_emb_n_bins": trial.suggest_int("num_emb_n_bins", 8, 128, log=True),
    }


TABM_MODEL = Model(
    "tabm",
    TabMEstimator(),
    space=_suggest_params,
    encoding=itemgetter("encoding"),
    trials=2,
    initial_params=_get_initial_params,
    resources=SCHEDULE.build_resources(),
)
