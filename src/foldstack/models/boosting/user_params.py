"""Interpret the booster parameters that a user pasted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.models.boosting.aliases import (
    CATEGORICAL_ALIASES,
    OBJECTIVE_ALIASES,
    ROUND_ALIASES,
    SEED_ALIASES,
    STOPPING_ALIASES,
    canonicalize_params,
)
from foldstack.models.context import FitContext, Params
from foldstack.models.early_stopping import MAX_ROUNDS

# Hardware, logging and class-count parameters, which foldstack sets.
IGNORED_PARAMS = frozenset(
    {"n_jobs", "nthread", "nthreads", "num_thread", "num_threads", "thread_count"}
    | {"device", "device_type", "devices", "task_type", "predictor", "gpu_id", "gpu_use_dp"}
    | {"gpu_device_id", "gpu_platform_id", "gpu_ram_part", "gpu_cat_features_storage"}
    | {"pinned_memory_size", "data_partition", "num_gpu", "n_gpus"}
    | {"callbacks", "num_class", "num_classes", "classes_count"}
    | {"verbose", "verbosity", "verbose_eval", "silent", "logging_level", "metric_period"}
    | {"use_best_model", "od_type", "od_pval", "train_dir", "allow_writing_files"}
    | {"custom_metric", "custom_loss"}
)
DEFAULT_STOPPING_ROUNDS = 100


@dataclass(frozen=True)
class BoosterParams:
    """A user's parameters, with those that foldstack interprets extracted from `options`."""

    options: Params
    round_count: int
    stopping_rounds: int
    is_stopping_disabled: bool
    seed: int
    objective: Any
    categorical_columns: Any


def normalize_params(params: Params) -> Params:
    """Drop the unset and ignored `params`, and convert an early-stopping callback to parameters."""
    options = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in params.items()
        if value is not None and name not in IGNORED_PARAMS
    }
    if options.get("tree_method") == "gpu_hist":
        del options["tree_method"]
    for callback in params.get("callbacks") or ():
        # These are the attribute names of XGBoost's callback and of LightGBM's.
        stopping_rounds = getattr(callback, "rounds", getattr(callback, "stopping_rounds", None))
        if stopping_rounds is None:
            continue
        if options.keys().isdisjoint(STOPPING_ALIASES):
            options["early_stopping_rounds"] = stopping_rounds
        if getattr(callback, "maximize", None) is not None:
            options["maximize"] = callback.maximize
        metrics, metric_name = options.get("eval_metric"), getattr(callback, "metric_name", None)
        if isinstance(metrics, list | tuple) and metric_name in metrics:
            options["eval_metric"] = metric_name
    return options


def get_stopping_rounds(params: Params) -> Any:
    """Return the early-stopping rounds in `params` or in their callbacks; None if unset."""
    return _pop_alias(normalize_params(params), STOPPING_ALIASES)


def is_stopping_disabled(params: Params) -> bool:
    """Return whether `params` set the early-stopping rounds to 0 or less."""
    stopping_rounds = get_stopping_rounds(params)
    return stopping_rounds is not None and stopping_rounds <= 0


def parse_booster_params(library: str, params: Params, context: FitContext) -> BoosterParams:
    """Separate the round count, seed, objective and categorical columns from the other `params`."""
    # The libraries reject 30.0 for an integer parameter, but accept 30 for a real one.
    options = {
        name: int(value) if _is_integral_float(value) and name != "missing" else value
        for name, value in normalize_params(params).items()
    }
    max_rounds = round(_pop_alias(options, ROUND_ALIASES) or 0)
    round_count = options.pop("rounds", max_rounds or MAX_ROUNDS)
    if context.monitor is not None:
        context.monitor.max_rounds = round_count
    seed = _pop_alias(options, SEED_ALIASES)
    stopping_rounds = _pop_alias(options, STOPPING_ALIASES)
    if stopping_rounds is None or stopping_rounds is True or stopping_rounds <= 0:
        stopping_rounds = DEFAULT_STOPPING_ROUNDS
    return BoosterParams(
        round_count=min(round_count, max_rounds or round_count),
        stopping_rounds=stopping_rounds,
        is_stopping_disabled=is_stopping_disabled(params),
        seed=seed + context.seed_index if isinstance(seed, int) else context.seed,
        objective=_pop_alias(options, OBJECTIVE_ALIASES),
        categorical_columns=_pop_alias(options, CATEGORICAL_ALIASES),
        options=canonicalize_params(library, options),
    )


def _is_integral_float(value: object) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < 2**31


def _pop_alias(options: Params, aliases: tuple[str, ...]) -> Any:
    values = [options.pop(alias) for alias in aliases if alias in options]
    return values[-1] if values else None
