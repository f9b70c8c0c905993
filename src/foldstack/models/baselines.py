"""Two reference models that are trained only on request: `baseline` and `constant`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.models.boosting.lightgbm import LightGBMEstimator
from foldstack.models.context import FitContext
from foldstack.models.estimator import Estimator, subsample_rows
from foldstack.models.model import Model

# Training rows times columns times trees per round: this bounds the cost of one fit.
MAX_TRAINING_CELLS = 200_000
MIN_TRAINING_ROWS = 2_000
MAX_TRAINING_ROWS = 10_000
MIN_ROUND_COUNT = 10
MAX_ROUND_COUNT = 30
MAX_TREE_COUNT = 200


class BaselineEstimator(LightGBMEstimator):
    """A small fixed LightGBM on a subsample. A time budget fits it first."""

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        trees_per_round = context.target.score_count
        budget_row_count = MAX_TRAINING_CELLS / (X.shape[1] * trees_per_round)
        row_count = int(np.clip(budget_row_count, MIN_TRAINING_ROWS, MAX_TRAINING_ROWS))
        budget_round_count = MAX_TREE_COUNT // trees_per_round
        self.set_params(rounds=int(np.clip(budget_round_count, MIN_ROUND_COUNT, MAX_ROUND_COUNT)))
        X, y, sample_weight = subsample_rows(X, y, sample_weight, row_count, context)
        # The shared cache contains the binned matrix of all rows, not of this subsample.
        return super().fit(X, y, sample_weight, replace(context, cache={}))


class ConstantEstimator(Estimator):
    """Predicts the mean target."""

    supports_multi_target = True

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        encoded_y = context.target.encode_as_predictions(y)
        self.mean_ = np.average(encoded_y, axis=0, weights=sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        return np.tile(self.mean_, (X.shape[0], 1))


BASELINE_MODEL = Model(
    "baseline",
    BaselineEstimator(
        learning_rate=0.25,
        num_leaves=16,
        min_data_in_leaf=5,
        min_sum_hessian_in_leaf=0.1,
        feature_fraction=0.7,
        lambda_l2=5.0,
    ),
    encoding="native",
)
CONSTANT_MODEL = Model("constant", ConstantEstimator(), encoding="none")
REFERENCE_MODELS = {model.name: model for model in (BASELINE_MODEL, CONSTANT_MODEL)}
