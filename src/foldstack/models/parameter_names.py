"""The parameter names that each built-in model accepts."""

import importlib
import inspect

from foldstack.exceptions import MAX_LISTED_OPTIONS, FoldstackError, format_values
from foldstack.models.context import DatasetStatistics
from foldstack.models.model import Model
from foldstack.models.neural.base import TorchEstimator
from foldstack.models.registry import BUILT_IN_MODELS

# The names of a model's initial parameters are equal for any table. On a GPU they are a subset.
EXAMPLE_STATISTICS = DatasetStatistics(1000, 1000, 10, 0, 10, 1, 5, 60.0, device="cuda")
# These models pass their parameters to a scikit-learn class: its module and name prefix, and the
# parameters that the model sets itself.
SKLEARN_CLASSES = {
    "random_forest": ("ensemble", "RandomForest", ()),
    "extra_trees": ("ensemble", "ExtraTrees", ()),
    "knn": ("neighbors", "KNeighbors", ("algorithm",)),
    "svm": ("svm", "SV", ()),
    "gradient_boosting": (
        "ensemble",
        "HistGradientBoosting",
        ("loss", "max_iter", "random_state", "early_stopping", "n_iter_no_change"),
    ),
}


def get_tuned_names(built_in_name: str) -> set[str]:
    """Return the names of the parameters that every trial of a built-in model has."""
    return set(BUILT_IN_MODELS[built_in_name].get_initial_params(EXAMPLE_STATISTICS)[0])


def validate_parameter_names(model: Model) -> None:
    """Raise `FoldstackError` if the built-in model `model.estimator` lacks one of its `params`."""
    names = set(model.params or {})
    valid_names = get_tuned_names(model.estimator)
    if not names <= valid_names and model.estimator in SKLEARN_CLASSES:
        valid_names |= _find_sklearn_names(model.estimator)
    estimator = BUILT_IN_MODELS[model.estimator].estimator
    if isinstance(estimator, TorchEstimator):
        return  # The library's constructor names an unknown parameter; importing it here is slow.
    if unknown_names := sorted(names - valid_names):
        raise FoldstackError(
            f"Model {model.name!r}: {model.estimator!r} has no parameter "
            f"{format_values(unknown_names)}. "
            f"Choose from {format_values(sorted(valid_names), MAX_LISTED_OPTIONS)}."
        )


def _find_sklearn_names(built_in_name: str) -> set[str]:
    module_name, prefix, reserved_names = SKLEARN_CLASSES[built_in_name]
    module = importlib.import_module(f"sklearn.{module_name}")
    suffixes = ("C", "R") if module_name == "svm" else ("Classifier", "Regressor")
    signatures = (inspect.signature(getattr(module, prefix + suffix)) for suffix in suffixes)
    return {name for signature in signatures for name in signature.parameters} - {*reserved_names}
