"""The public specification of a model. Built-in models are instances of it too."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from foldstack.config import Device
from foldstack.models.context import DatasetStatistics, Params
from foldstack.models.early_stopping import DEFAULT_TOLERANCE

ExtraUsage = Literal["rows", "statistics", "ignore"]
CostFunction = Callable[[DatasetStatistics], float]

# The time limit of one trial grows with the square root of the budget times the row count.
TRIAL_SECONDS_FACTOR = 1.3
TRIAL_SECONDS_ROWS = 10_000


@dataclass(frozen=True)
class Resources:
    """How much of the training budget a model may use.

    Attributes:
        estimate_fit_seconds: Approximate core-seconds of one fit with the initial parameters.
        budget_fraction: The fraction of the budget that one trial may take.
        max_timed_trials: The most trials under a time budget, for a small search space.
        is_primary: Under a time budget, its first trial precedes any model's second trial.
        is_applicable: Whether it is trained by default on a dataset. `models` overrides this.
        uses_gpu: Whether it trains on a GPU when the `device` setting is "cuda".
        describe_exceeded_limit: Returns the size limit that a dataset exceeds, or None. Such a
            model is trained only if it is named, and the summary reports the limit.
    """

    estimate_fit_seconds: CostFunction | None = None
    budget_fraction: float = 0.5
    max_timed_trials: int = sys.maxsize
    is_primary: bool = False
    is_applicable: Callable[[DatasetStatistics], bool] | None = None
    uses_gpu: bool = False
    describe_exceeded_limit: Callable[[DatasetStatistics], str | None] | None = None

    def select_device(self, device_setting: Device) -> Device:
        """Return the device that the model trains on under the `device` setting."""
        return device_setting if self.uses_gpu else "cpu"

    def estimate_trial_seconds(self, statistics: DatasetStatistics) -> float:
        """Return the approximate core-seconds of one trial; 0 if there is no estimate."""
        if self.estimate_fit_seconds is None:
            return 0.0
        return self.estimate_fit_seconds(statistics) * statistics.fit_count

    def compute_trial_budget(self, statistics: DatasetStatistics) -> float:
        """Return core-seconds for one trial. Trial duration and count grow with the budget."""
        budget_seconds = statistics.budget_seconds
        scale = (budget_seconds * statistics.row_count / TRIAL_SECONDS_ROWS) ** 0.5
        return min(self.budget_fraction * budget_seconds, TRIAL_SECONDS_FACTOR * scale)


@dataclass(frozen=True)
class EarlyStopping:
    """Declares that a model's round count is found on a few splits and shared by all folds.

    Attributes:
        max_round_factor: The folds may train this many times the rounds found, at a
            proportionally lower `learning_rate`, if the budget allows it.
        estimate_round_seconds: Approximate core-seconds of one round. With it, the budget also
            limits the rounds of the early-stopping fit.
        tolerance: The relative improvement in loss that justifies more rounds.
        refit_round_factor: Multiplies the round count of a fit on all rows.
    """

    max_round_factor: int = 1
    estimate_round_seconds: CostFunction | None = None
    tolerance: float = DEFAULT_TOLERANCE
    refit_round_factor: float = 1.0


@dataclass(frozen=True)
class Model:
    """A model to list in `MODELS`, or to set as `LEVEL2`.

    Attributes:
        name: Its name in `scores` and `--models`. A built-in name replaces that model.
        estimator: A scikit-learn estimator, an `Estimator`, or the name of a built-in model.
        space: A function from an Optuna trial to parameters. If it has a second required
            argument, that receives the `DatasetStatistics`.
        features: A feature function or a fold transformer for this model alone.
        encoding: The name of its preprocessor, or a function from its parameters to that name.
        trials: The number of trials, unless `--trials` or `--time` is given.
        params: Fixed parameters. For "lightgbm", "xgboost" and "catboost" these are the
            library's own, under any of their aliases. Without `space` there is one trial.
        seeds: The number of seeds to average on each fold.
        refit: Whether a fit on all rows predicts the test rows, instead of the fold models.
        groups: The names of the `FEATURE_GROUPS` that it uses; None for all of them.
        extra: How it uses the extra table: as "rows", as target "statistics", or "ignore".
        initial_params: A function from `DatasetStatistics` to the parameters of the first
            trials. By default, the first trial is the estimator as given.
        early_stopping: Set if the estimator reports its loss to `FitContext.monitor`.
        resources: Its cost estimate and budget limits.
    """

    name: str
    estimator: Any
    space: Callable[..., Params] | None = None
    features: Any = None
    encoding: str | Callable[[Params], str] | None = None
    trials: int | None = None
    _: KW_ONLY
    params: Mapping[str, Any] | None = None
    seeds: int = 1
    refit: bool = False
    groups: Sequence[str] | None = None
    extra: ExtraUsage = "rows"
    initial_params: Callable[[DatasetStatistics], list[Params]] | None = None
    early_stopping: EarlyStopping | None = None
    resources: Resources = field(default=Resources(is_primary=True))

    def get_encoding(self, params: Params) -> str:
        """Return the name of the preprocessor for a trial with `params`."""
        if callable(self.encoding):
            return self.encoding(params)
        return self.encoding or "scaled"

    def get_initial_params(self, statistics: DatasetStatistics) -> list[Params]:
        """Return the parameters of the first trials. An empty dict is the estimator as given."""
        return self.initial_params(statistics) if self.initial_params else [{}]

    def sample_params(self, trial: Any, statistics: DatasetStatistics) -> Params:
        """Return the parameters that `space` draws for the Optuna `trial`."""
        if self.space is None:
            return {}
        required_count = sum(
            parameter.default is parameter.empty
            and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
            for parameter in inspect.signature(self.space).parameters.values()
        )
        return self.space(trial, statistics) if required_count > 1 else self.space(trial)
