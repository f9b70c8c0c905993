"""Resolve a user's `Model`: set its defaults, and convert its estimator to an `Estimator`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from foldstack.exceptions import FoldstackError, build_unknown_name_error
from foldstack.features.preprocessors import PREPROCESSOR_NAMES
from foldstack.models.boosting.aliases import (
    CATEGORICAL_ALIASES,
    ROUND_ALIASES,
    get_library_name,
    merge_params,
)
from foldstack.models.boosting.schedule import REFIT_ROUND_FACTOR
from foldstack.models.boosting.user_boosters import USER_BOOSTERS
from foldstack.models.boosting.user_params import get_stopping_rounds, is_stopping_disabled
from foldstack.models.context import DatasetStatistics, Params
from foldstack.models.estimator import Estimator
from foldstack.models.model import EarlyStopping, ExtraUsage, Model
from foldstack.models.parameter_names import validate_parameter_names
from foldstack.models.registry import BUILT_IN_MODELS
from foldstack.models.sklearn_adapter import UserEstimator

DEFAULT_TRIAL_COUNT = 12
# A user's parameters are tuned already, so the tolerance is 0 and the learning rate is fixed.
USER_EARLY_STOPPING = EarlyStopping(tolerance=0, refit_round_factor=REFIT_ROUND_FACTOR)


@dataclass(frozen=True)
class _FixedParamsSpace:
    """The search space of a built-in model, in which a user fixed or tunes some parameters."""

    built_in_model: Model
    user_model: Model

    def __call__(self, trial: Any, statistics: DatasetStatistics) -> Params:
        defaults = self.built_in_model.get_initial_params(statistics)[0]
        fixed_params = dict(self.user_model.params or {})
        return defaults | fixed_params | self.user_model.sample_params(trial, statistics)


@dataclass(frozen=True)
class _FixedInitialParams:
    """The initial parameters of a built-in model, overridden by a user's."""

    built_in_model: Model
    params: Params

    def __call__(self, statistics: DatasetStatistics) -> list[Params]:
        return [self.built_in_model.get_initial_params(statistics)[0] | self.params]


def resolve_models(models: Sequence[Model]) -> dict[str, Model]:
    """Validate and complete the user's `MODELS`.

    Raises:
        FoldstackError: `models` is not a list of valid, uniquely named `Model` objects.
    """
    if not isinstance(models, Sequence) or not all(isinstance(model, Model) for model in models):
        raise FoldstackError('MODELS must be a list, such as [Model("name", estimator)].')
    resolved_models = {model.name: resolve_model(model) for model in models}
    if len(resolved_models) < len(models):
        raise FoldstackError("Two entries of MODELS have the same name.")
    return resolved_models


def resolve_model(model: Model) -> Model:
    """Return `model` with an `Estimator` that contains its `params`, and with its defaults set."""
    _validate_model(model)
    if isinstance(model.estimator, str):
        return _resolve_built_in_model(model)
    params = dict(model.params or {})
    model = replace(model, trials=model.trials or DEFAULT_TRIAL_COUNT)
    if isinstance(model.estimator, Estimator):
        return replace(model, estimator=copy.copy(model.estimator).set_params(**params))
    library = get_library_name(model.estimator)
    if library in USER_BOOSTERS:
        booster_params = merge_params(library, model.estimator.get_params(), params)
        has_early_stopping = bool(get_stopping_rounds(booster_params))
        if has_early_stopping or _needs_user_booster(library, booster_params):
            if not has_early_stopping:
                booster_params["early_stopping_rounds"] = 0
            if booster_params.get("objective") == "binary:logistic":
                del booster_params["objective"]  # XGBClassifier's default, also for many classes.
            return _resolve_user_booster(model, library, booster_params)
    return replace(model, estimator=UserEstimator(model.estimator, params))


def _needs_user_booster(library: str, params: Params) -> bool:
    """Return whether a booster object's `params` are invalid for a plain `UserEstimator`."""
    has_categories = any(params.get(alias) is not None for alias in CATEGORICAL_ALIASES)
    is_raw_score = params.get("objective") == "binary:logitraw"
    # Such a fit would bypass the GPU scheduling, or silently use the CPU.
    device = str(params.get("device") or params.get("task_type")).lower()
    requests_gpu = library != "lightgbm" and device.startswith(("cuda", "gpu"))
    return is_raw_score or requests_gpu or (library == "catboost" and has_categories)


def _resolve_built_in_model(model: Model) -> Model:
    if model.estimator not in BUILT_IN_MODELS:
        raise build_unknown_name_error("built-in model", model.estimator, BUILT_IN_MODELS)
    built_in_model = BUILT_IN_MODELS[model.estimator]
    is_customized = model.params is not None or model.space is not None
    params = dict(model.params or {})
    if is_customized and model.estimator == "engineered":
        model = replace(model, estimator="lightgbm", encoding=model.encoding or "engineered")
    if is_customized and model.estimator in USER_BOOSTERS:
        model = replace(model, trials=model.trials or DEFAULT_TRIAL_COUNT)
        return _resolve_user_booster(model, model.estimator, params)
    if params:
        validate_parameter_names(model)
    resolved_model = replace(
        model,
        estimator=built_in_model.estimator,
        space=built_in_model.space,
        encoding=model.encoding or built_in_model.encoding,
        trials=model.trials or built_in_model.trials,
        refit=model.refit or built_in_model.refit,
        initial_params=built_in_model.initial_params,
        early_stopping=built_in_model.early_stopping,
        resources=replace(built_in_model.resources, is_primary=True),
    )
    if not is_customized:
        return resolved_model
    return replace(
        resolved_model,
        space=None if model.space is None else _FixedParamsSpace(built_in_model, model),
        initial_params=_FixedInitialParams(built_in_model, params),
    )


def _resolve_user_booster(model: Model, library: str, params: Params) -> Model:
    # DART reweights earlier trees in each round, so a prefix of its curve is not a valid model.
    boosting_names = ("boosting_type", "boosting", "boost", "booster")
    is_dart = any(params.get(name) == "dart" for name in boosting_names)
    has_early_stopping = not (is_dart or is_stopping_disabled(params))
    booster_class = USER_BOOSTERS[library]
    if not has_early_stopping and all(params.get(alias) is None for alias in ROUND_ALIASES):
        params = params | {"n_estimators": booster_class.default_round_count}
    return replace(
        model,
        estimator=booster_class().set_params(**params),
        encoding=model.encoding or "frame",
        early_stopping=USER_EARLY_STOPPING if has_early_stopping else None,
        resources=replace(model.resources, uses_gpu=library != "lightgbm"),
    )


def _validate_model(model: Model) -> None:
    if isinstance(model.encoding, str) and model.encoding not in PREPROCESSOR_NAMES:
        raise build_unknown_name_error("encoding", model.encoding, PREPROCESSOR_NAMES)
    if model.extra not in get_args(ExtraUsage):
        raise build_unknown_name_error("`extra` value", str(model.extra), get_args(ExtraUsage))
    if not isinstance(model.seeds, int) or model.seeds < 1:
        raise FoldstackError(
            f"Model {model.name!r}: `seeds` must be a count of 1 or more, not {model.seeds!r}."
        )
    if isinstance(model.groups, str):
        raise FoldstackError(f"Model {model.name!r}: `groups` must be a list of group names.")
    is_estimator_object = hasattr(model.estimator, "fit") and not isinstance(model.estimator, type)
    if not (isinstance(model.estimator, str) or is_estimator_object):
        raise FoldstackError(f"Model {model.name!r} needs an estimator object, such as Ridge().")
