"""The `realmlp` model: RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024)."""

from __future__ import annotations

from operator import itemgetter
from typing import TYPE_CHECKING, Any

from foldstack.models.context import DatasetStatistics, Params
from foldstack.models.model import Model
from foldstack.models.neural.pytabkit import (
    ENCODINGS,
    PREDICTION_BATCH_SIZE,
    EpochSchedule,
    PytabkitEstimator,
    select_batch_size,
)

if TYPE_CHECKING:
    from optuna import Trial

# A GPU trains several members in the time of one, since its steps are bound by launch latency.
GPU_MEMBER_COUNT = 8
# From this row count, an ensemble of narrow networks beats one wide network of a similar cost.
LARGE_ROW_COUNT = 10_000
LARGE_TABLE_CPU_MEMBER_COUNT = 4
GPU_STEP_SECONDS = 0.015
CPU_STEP_SECONDS = 0.006
CPU_ROW_SECONDS = 6e-5


class RealMLPEstimator(PytabkitEstimator):
    """pytabkit's RealMLP, with its tuned defaults for every parameter that is not set."""

    class_prefix = "RealMLP_TD"

    def _get_fixed_params(self, row_count: int) -> Params:
        return {
            "hidden_sizes": "rectangular",
            "act": "mish",
            "use_ls": False,  # Label smoothing miscalibrates the probabilities.
            "batch_size": select_batch_size(row_count),
            "predict_batch_size": PREDICTION_BATCH_SIZE,
        }

    def _move_to_cpu(self, model: Any) -> None:
        model.to("cpu")


def _estimate_epoch_seconds(statistics: DatasetStatistics) -> float:
    step_count = statistics.row_count / select_batch_size(statistics.row_count) + 1
    if statistics.device == "cuda":
        return step_count * GPU_STEP_SECONDS
    width_factor = 1 + statistics.one_hot_width / 200
    return step_count * CPU_STEP_SECONDS + statistics.row_count * CPU_ROW_SECONDS * width_factor


def _get_epoch_range(row_count: int) -> tuple[int, int]:
    """A large table has more steps in each epoch, and overfits in fewer epochs."""
    max_epoch_count = min(int(4e4 / row_count**0.62) + 1, 256)
    return max_epoch_count // 3 + 1, max_epoch_count


SCHEDULE = EpochSchedule(_estimate_epoch_seconds, _get_epoch_range, budget_fraction=0.35)


def _select_member_count(statistics: DatasetStatistics) -> int:
    if statistics.device == "cuda":
        return GPU_MEMBER_COUNT
    return LARGE_TABLE_CPU_MEMBER_COUNT if statistics.row_count >= LARGE_ROW_COUNT else 1


def _get_untuned_params(statistics: DatasetStatistics) -> Params:
    params: Params = {
        "n_epochs": SCHEDULE.select_epoch_count(statistics),
        "n_ens": _select_member_count(statistics),
    }
    if statistics.row_count >= LARGE_ROW_COUNT:
        params |= {
            "lr_sched": "flat_anneal",  # The default has four cycles, too many for a few epochs.
            "sq_mom": 0.99,
            "act": "silu",
            "use_parametric_act": False,
            "max_one_hot_cat_size": 32,
        }
    return params


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    default = _get_untuned_params(statistics) | {
        "n_hidden_layers": 3,
        "hidden_width": 256,
        "lr": 0.05,
        "wd": 0.02,
        "p_drop": 0.1,
        "plr_sigma": 2.0,
        "embedding_size": 8,
    }
    encodings = ENCODINGS
    if statistics.row_count >= LARGE_ROW_COUNT:
        default |= {"lr": 0.1, "wd": 0.007, "p_drop": 0.05, "plr_sigma": 8.0}
        if statistics.device == "cpu":
            default["hidden_width"] = 128
            encodings = ENCODINGS[::-1]  # Engineered features triple the cost of an epoch.
    return [default | {"encoding": encoding} for encoding in encodings]


def _suggest_params(trial: Trial, statistics: DatasetStatistics) -> Params:
    return _get_untuned_params(statistics) | {
        "encoding": trial.suggest_categorical("encoding", ENCODINGS),
        "n_hidden_layers": trial.suggest_int("n_hidden_layers", 2, 4),
        "hidden_width": trial.suggest_int("hidden_width", 128, 384, step=128),
        "lr": trial.suggest_float("lr", 0.02, 0.3, log=True),
        "wd": trial.suggest_float("wd", 0.001, 0.05, log=True),
        "p_drop": trial.suggest_float("p_drop", 0, 0.5),
        "plr_sigma": trial.suggest_float("plr_sigma", 0.05, 20, log=True),
        "embedding_size": trial.suggest_int("embedding_size", 4, 16, step=4),
    }


REALMLP_MODEL = Model(
    "realmlp",
    RealMLPEstimator(),
    space=_suggest_params,
    encoding=itemgetter("encoding"),
    trials=2,
    initial_params=_get_initial_params,
    resources=SCHEDULE.build_resources(),
)
