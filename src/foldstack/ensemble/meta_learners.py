"""The built-in and the user's meta-learner, with a common interface."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import Target
from foldstack.ensemble.linear import LinearMetaLearner
from foldstack.ensemble.spec import EnsembleSpec, Params
from foldstack.exceptions import FoldstackError, build_unknown_name_error, wrap_user_errors

if TYPE_CHECKING:
    from optuna import Trial

ENCODINGS = ("logits", "raw")
DEFAULT_TRIAL_COUNT = 8
DEFAULT_STRENGTH = 300.0
# The prior is selected on the rows that tune its strength, so a wider range would overfit.
MIN_STRENGTH = 30
MAX_STRENGTH = 600


@dataclass(frozen=True)
class CustomMetaLearner:
    """The user's `LEVEL2` model.

    Attributes:
        name: Shown in error messages.
        fit_estimator: Called as `fit_estimator(params, X, y, sample_weight)`. Returns a picklable
            object whose `predict(X)` has shape (row_count, output_count).
        space: Returns the parameters for an Optuna trial; None disables tuning.
        trial_count: None selects `DEFAULT_TRIAL_COUNT`.
        encoding: How probabilities appear in `X`: "logits" (also for None) or "raw".

    Raises:
        FoldstackError: `encoding` is unknown.
    """

    name: str
    fit_estimator: Callable[[Params, Array, Array, Array | None], Any]
    space: Callable[[Trial], Params] | None = None
    trial_count: int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.encoding is not None and self.encoding not in ENCODINGS:
            raise build_unknown_name_error("level-2 encoding", self.encoding, ENCODINGS)


@dataclass(frozen=True)
class LinearCombiner:
    """One fitted `LinearMetaLearner` for each component of `target`."""

    target: Target
    learners: list[LinearMetaLearner]

    @property
    def weights(self) -> Array:
        """Each member's weight, averaged over the targets."""
        return np.mean([learner.weights for learner in self.learners], axis=0)

    def predict(self, member_predictions: Array) -> Array:
        return self.predict_encoded(self.target.apply_link(member_predictions))

    def predict_encoded(self, scores: Array) -> Array:
        """Predict from the result of `encode_predictions`."""
        if len(self.learners) == 1:
            return self.learners[0].predict(scores)
        component_predictions = [
            learner.predict(scores[..., [index]]) for index, learner in enumerate(self.learners)
        ]
        return self.target.join_predictions(component_predictions)


@dataclass(frozen=True)
class CustomCombiner:
    """A fitted `CustomMetaLearner`."""

    target: Target
    name: str
    encoding: str | None
    estimator: Any
    weights: None = None

    def predict(self, member_predictions: Array) -> Array:
        scores = encode_predictions(self.target, member_predictions, self.encoding)
        return self.predict_encoded(scores)

    def predict_encoded(self, scores: Array) -> Array:
        """Predict from the result of `encode_predictions`.

        Raises:
            FoldstackError: The estimator raised an exception or predicted a non-finite value.
        """
        with wrap_user_errors(f"The level-2 model {self.name}"):
            predictions = self.estimator.predict(np.hstack(list(scores)))
        if not np.isfinite(predictions).all():
            raise FoldstackError(f"The level-2 model {self.name} predicted NaN or infinity.")
        return predictions


def encode_predictions(target: Target, member_predictions: Array, encoding: str | None) -> Array:
    """Return the meta-learner's inputs, of shape (member_count, row_count, score_count)."""
    if encoding == "raw":
        return target.drop_redundant_column(member_predictions)
    return target.apply_link(member_predictions)


def suggest_params(custom_learner: CustomMetaLearner | None, trial: Trial) -> Params:
    """Sample the hyperparameters of `custom_learner`, or of the built-in learner if it is None."""
    if custom_learner is None:
        return {"strength": trial.suggest_float("strength", MIN_STRENGTH, MAX_STRENGTH, log=True)}
    if custom_learner.space is None:
        return {}
    with wrap_user_errors("The search space of level 2"):
        return custom_learner.space(trial) or {}


def fit_meta_learner(
    target: Target,
    custom_learner: CustomMetaLearner | None,
    spec: EnsembleSpec,
    scores: Array,
    y: Array,
    sample_weight: Array | None,
) -> LinearCombiner | CustomCombiner:
    """Fit `custom_learner`, or the built-in meta-learner if it is None.

    Args:
        target: The dataset's target.
        custom_learner: The user's meta-learner.
        spec: Supplies the hyperparameters and the prior weights.
        scores: The result of `encode_predictions`.
        y: Class codes or transformed numbers, with a column per target if there are several.
        sample_weight: Shape (row_count,), or None.

    Raises:
        FoldstackError: The user's estimator raised an exception.
    """
    if custom_learner is not None:
        features = np.hstack(list(scores))
        with wrap_user_errors(f"The level-2 model {custom_learner.name}"):
            estimator = custom_learner.fit_estimator(spec.params, features, y, sample_weight)
        return CustomCombiner(target, custom_learner.name, custom_learner.encoding, estimator)

    prior_weights = np.array(spec.weights)
    strength = spec.params.get("strength", DEFAULT_STRENGTH)
    learners = [
        LinearMetaLearner(component, prior_weights, strength) for component in target.components
    ]
    if len(learners) == 1:
        learners[0].fit(scores, y, sample_weight)
    else:
        for index, learner in enumerate(learners):
            learner.fit(scores[..., [index]], y[:, index], sample_weight)
    return LinearCombiner(target, learners)
