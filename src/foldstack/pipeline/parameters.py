"""Export an experiment's best parameters in the form that `Model(params=...)` accepts."""

import copy
import math
from dataclasses import dataclass

from foldstack.exceptions import FoldstackError
from foldstack.models.boosting.aliases import ROUND_ALIASES
from foldstack.models.boosting.user_boosters import USER_BOOSTERS, UserBooster
from foldstack.models.context import Params
from foldstack.models.model import Model
from foldstack.models.parameter_names import get_tuned_names
from foldstack.models.registry import BUILT_IN_MODELS
from foldstack.models.resolution import resolve_model
from foldstack.pipeline.project import Project
from foldstack.pipeline.session import open_trained_session
from foldstack.storage.experiments import Experiment, find_experiment, load_experiments

BOOSTER_NAMES = {*USER_BOOSTERS, "engineered"}
MODEL_OPTION_NAMES = ("seeds", "refit", "groups", "extra")


@dataclass(frozen=True)
class BestParameters:
    """The arguments of a `Model` that repeats an experiment's best trial.

    Attributes:
        experiment_name: The experiment.
        estimator: The name of a built-in model, or the user's estimator object.
        params: The value of `params`.
        options: The other keyword arguments that differ from their defaults.
    """

    experiment_name: str
    estimator: object
    params: Params
    options: Params


@dataclass(frozen=True)
class _SourceName:
    """Prints as an unquoted name."""

    name: str

    def __repr__(self) -> str:
        return self.name


def find_best_parameters(project: Project, name: str) -> BestParameters:
    """Return the parameters of the best trial of the experiment called `name`.

    Raises:
        FoldstackError: The experiment is unknown, is not a model, or is not the current code's.
    """
    experiment = find_experiment(load_experiments(project.output.experiments_directory), name)
    if experiment.kind != "model":
        raise FoldstackError(f"{name!r} has kind {experiment.kind!r}, so it has no parameters.")
    model = _find_model(project, experiment)
    resolved_model = resolve_model(model)
    estimator = copy.copy(resolved_model.estimator).set_params(**experiment.entries[0].params)
    params = {key: value for key, value in estimator.export_params().items() if _is_set(value)}
    default_model = Model(name, None)
    options = {
        option: getattr(model, option)
        for option in MODEL_OPTION_NAMES
        if getattr(model, option) != getattr(default_model, option)
    }
    if model.features is not None:
        options["features"] = _SourceName(getattr(model.features, "__name__", repr(model.features)))
    estimator_argument = model.estimator
    if isinstance(estimator, UserBooster) and not isinstance(estimator_argument, str):
        estimator_argument = estimator.library
    is_booster = isinstance(estimator_argument, str) and estimator_argument in BOOSTER_NAMES
    rounds = params.pop("rounds") if resolved_model.early_stopping and "rounds" in params else None
    if is_booster and rounds is not None:
        params = {key: value for key, value in params.items() if key not in ROUND_ALIASES}
        params["n_estimators"] = max(rounds) if isinstance(rounds, list) else rounds
    if model.encoding is not None or resolved_model.encoding in ("dense", "codes"):
        options["encoding"] = resolved_model.encoding
    return BestParameters(name, estimator_argument, params, options)


def _find_model(project: Project, experiment: Experiment) -> Model:
    """Return the model that produced `experiment`, or raise `FoldstackError`."""
    model_name = experiment.model
    user_models = {model.name: model for model in project.load_code().models}
    if model_name in user_models:
        if not _is_current(project, experiment):
            raise FoldstackError(
                f"{experiment.name!r} was trained with other code, data or settings, and stores "
                f"only its tuned parameters. Restore that version of the model {model_name!r}, or "
                "train again and name the new experiment."
            )
        return user_models[model_name]
    # A built-in model stores all of its parameters, unlike a user's model that had its name.
    stored_names = experiment.entries[0].params.keys()
    if model_name in BUILT_IN_MODELS and get_tuned_names(model_name) <= stored_names:
        return Model(model_name, model_name)
    raise FoldstackError(f"The model {model_name!r} of {experiment.name!r} is no longer in MODELS.")


def _is_current(project: Project, experiment: Experiment) -> bool:
    catalog = open_trained_session(project).catalog
    if experiment.model not in catalog:
        return False
    if catalog.get_model_key(experiment.model) == experiment.model_key:
        return True
    if not catalog.get_model(experiment.model).resources.uses_gpu:
        return False
    # `train --device` changes the model key, but not the parameters.
    other_device = "cpu" if project.settings.device == "cuda" else "cuda"
    catalog = open_trained_session(project, {"device": other_device}).catalog
    return catalog.get_model_key(experiment.model) == experiment.model_key


def _is_set(value: object) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))
