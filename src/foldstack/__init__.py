"""A tuned two-level stack for tabular competitions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foldstack.competition import Competition
    from foldstack.ensemble.postprocessing import Predictions
    from foldstack.estimator import FoldStackClassifier, FoldStackRegressor
    from foldstack.evaluation.metrics import Metric
    from foldstack.exceptions import FoldstackError
    from foldstack.models.context import DatasetStatistics, FitContext
    from foldstack.models.estimator import Estimator
    from foldstack.models.model import EarlyStopping, Model, Resources
    from foldstack.pipeline.fitted_ensemble import FittedEnsemble, load
    from foldstack.result import Result

__all__ = [
    "Competition",
    "DatasetStatistics",
    "EarlyStopping",
    "Estimator",
    "FitContext",
    "FittedEnsemble",
    "FoldStackClassifier",
    "FoldStackRegressor",
    "FoldstackError",
    "Metric",
    "Model",
    "Predictions",
    "Resources",
    "Result",
    "load",
]

_DEFINING_MODULES = {
    "Competition": "competition",
    "DatasetStatistics": "models.context",
    "EarlyStopping": "models.model",
    "Estimator": "models.estimator",
    "FitContext": "models.context",
    "FittedEnsemble": "pipeline.fitted_ensemble",
    "FoldStackClassifier": "estimator",
    "FoldStackRegressor": "estimator",
    "FoldstackError": "exceptions",
    "Metric": "evaluation.metrics",
    "Model": "models.model",
    "Predictions": "ensemble.postprocessing",
    "Resources": "models.model",
    "Result": "result",
    "load": "pipeline.fitted_ensemble",
}


def __getattr__(name: str) -> Any:
    # Public names are imported on first access, so `foldstack --help` does not import pandas.
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'foldstack' has no attribute {name!r}")
    return getattr(import_module(f"foldstack.{_DEFINING_MODULES[name]}"), name)
