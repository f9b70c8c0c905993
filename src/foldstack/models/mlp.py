"""The built-in perceptrons: `mlp` for noisy targets, and `deep_mlp` for low-noise targets."""

from __future__ import annotations

from dataclasses import replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foldstack.arrays import Array
from foldstack.models.context import DatasetStatistics, FitContext, Params
from foldstack.models.early_stopping import LossMonitor
from foldstack.models.estimator import Estimator
from foldstack.models.model import EarlyStopping, Model, Resources
from foldstack.models.perceptron import PerceptronTrainer, compute_scores

if TYPE_CHECKING:
    from optuna import Trial

MAX_EPOCHS = 100
# An epoch subsamples a large table, which bounds the interval between early-stopping checks.
MAX_ROWS_PER_EPOCH = 50_000
STOPPING_EPOCHS = 6
BATCHES_PER_EPOCH = 24
MIN_BATCH_SIZE = 32
MAX_BATCH_SIZE = 256
DISTINCT_SAMPLE_ROWS = 2000
# With more numeric columns, embeddings overfit and dominate the training time.
MAX_EMBEDDED_COLUMNS = 30
# Above this row count, the initial weight decay of `deep_mlp` is inversely proportional to it.
DECAY_ROW_COUNT = 10_000
MIN_DEEP_DECAY = 0.02
# Whitening takes cubic time in the input count.
MAX_WHITENED_INPUTS = 300
PREDICTION_BATCH_SIZE = 4096
# Squared errors of a standardized target are much smaller than a log loss.
REGRESSION_PENALTY_FACTOR = 0.1


class MLPEstimator(Estimator):
    """A multi-layer perceptron with a learned gate on each input.

    scikit-learn's perceptron has neither dropout nor gates, and overfits within a few epochs.
    """

    supports_multi_target = True
    batches_per_epoch = BATCHES_PER_EPOCH
    max_batch_size = MAX_BATCH_SIZE
    stopping_epochs = STOPPING_EPOCHS
    whitens_gradients = False

    def fit(self, X: Any, y: Array, sample_weight: Array | None, context: FitContext) -> Self:
        """See `Estimator.fit`."""
        self.target_ = target = context.target
        row_count = len(y)
        generator = np.random.default_rng(context.seed)
        outputs = target.encode_as_predictions(y).astype(np.float32)
        trainer = self._build_trainer(X, outputs, generator)
        self.parameters_ = trainer.averaged_parameters

        min_batch_size = min(MIN_BATCH_SIZE, row_count)
        batch_size = int(
            np.clip(row_count // self.batches_per_epoch, min_batch_size, self.max_batch_size)
        )
        epoch_size = min(row_count, MAX_ROWS_PER_EPOCH) // batch_size * batch_size
        weight = np.ones(row_count) if sample_weight is None else sample_weight
        gradient_weight = (weight / weight.mean() / batch_size).astype(np.float32)[:, None]
        monitor = context.monitor
        for _ in range(self.params.get("rounds", MAX_EPOCHS)):
            batches = generator.permutation(row_count)[:epoch_size].reshape(-1, batch_size)
            for batch_indices in batches:
                predictions = target.apply_inverse_link(trainer.forward(X[batch_indices]))
                errors = target.drop_redundant_column(predictions - outputs[batch_indices])
                if target.is_absolute:
                    errors = np.sign(errors)
                trainer.backward(errors * gradient_weight[batch_indices])
                trainer.update_parameters()
            if monitor and monitor.should_stop(self._compute_loss(monitor), self.stopping_epochs):
                break
        return self

    def predict(self, X: Any) -> Array:
        """See `Estimator.predict`."""
        batch_scores = [
            compute_scores(self.parameters_, X[start : start + PREDICTION_BATCH_SIZE])
            for start in range(0, len(X), PREDICTION_BATCH_SIZE)
        ]
        return self.target_.apply_inverse_link(np.concatenate(batch_scores))

    def _compute_loss(self, monitor: LossMonitor) -> float:
        predictions = self.predict(monitor.X)
        return self.target_.compute_loss(predictions, monitor.y, monitor.sample_weight)

    def _build_trainer(
        self, X: Array, outputs: Array, generator: np.random.Generator
    ) -> PerceptronTrainer:
        params = self.params
        input_count = X.shape[1]
        frequency_scale = params.get("frequency_scale", 0)
        output_bias = self.target_.apply_link(outputs.mean(axis=0, keepdims=True))[0]
        penalty_factor = 1 if self.target_.is_classification else REGRESSION_PENALTY_FACTOR
        return PerceptronTrainer(
            layer_sizes=[input_count, *[params["units"]] * params["layers"], len(output_bias)],
            output_bias=output_bias,
            learning_rate=params["learning_rate"],
            dropout=params["dropout"],
            weight_decay=params["decay"],
            gate_l1_penalty=params["sparsity"] / len(outputs) * penalty_factor,
            generator=generator,
            embedded_indices=_select_embedded_columns(X) if frequency_scale else np.arange(0),
            frequency_scale=frequency_scale,
            whitens_gradients=self.whitens_gradients and input_count <= MAX_WHITENED_INPUTS,
        )


class DeepMLPEstimator(MLPEstimator):
    """A perceptron that converges in fewer, larger batches, through whitened gradients."""

    batches_per_epoch = 8
    max_batch_size = 512
    stopping_epochs = 10
    whitens_gradients = True


def _select_embedded_columns(X: Array) -> Array:
    """Return the indices of the columns with three or more values, unless they are too many."""
    sorted_sample = np.sort(X[:: len(X) // DISTINCT_SAMPLE_ROWS + 1], axis=0)
    distinct_counts = np.count_nonzero(np.diff(sorted_sample, axis=0), axis=0) + 1
    indices = np.flatnonzero(distinct_counts > 2)
    return indices if len(indices) <= MAX_EMBEDDED_COLUMNS else indices[:0]


def _estimate_fit_seconds(statistics: DatasetStatistics) -> float:
    expected_epochs = 35 * (statistics.row_count / 1000) ** -0.2
    width = statistics.one_hot_width + statistics.tree_count + 100
    return expected_epochs * (1e-3 + statistics.row_count * width * 1e-8)


def _get_initial_params(statistics: DatasetStatistics) -> list[Params]:
    default = {
        "encoding": "smooth",
        "units": 64,
        "layers": 2,
        "learning_rate": 0.007,
        "dropout": 0.1,
        "decay": 0.1,
        "sparsity": 4.0,
    }
    return [default, default | {"encoding": "splines"}]


def _suggest_params(trial: Trial) -> Params:
    return {
        "encoding": trial.suggest_categorical("encoding", ["smooth", "splines"]),
        "units": trial.suggest_int("units", 32, 192, log=True),
        "layers": trial.suggest_int("layers", 1, 3),
        "learning_rate": trial.suggest_float("learning_rate", 0.002, 0.02, log=True),
        "dropout": trial.suggest_float("dropout", 0, 0.4),
        "decay": trial.suggest_float("decay", 0.01, 1, log=True),
        "sparsity": trial.suggest_float("sparsity", 0.1, 20, log=True),
    }


def _get_deep_initial_params(statistics: DatasetStatistics) -> list[Params]:
    default = {
        "units": 64,
        "layers": 3,
        "learning_rate": 0.01,
        "dropout": 0.0,
        "decay": max(0.2 * min(DECAY_ROW_COUNT / statistics.row_count, 1), MIN_DEEP_DECAY),
        "sparsity": 4.0,
        "frequency_scale": 3.0,
    }
    return [default, default | {"units": 96, "layers": 2, "frequency_scale": 1.0}]


def _suggest_deep_params(trial: Trial) -> Params:
    return {
        "units": trial.suggest_int("units", 48, 128, log=True),
        "layers": trial.suggest_int("layers", 2, 4),
        "learning_rate": trial.suggest_float("learning_rate", 0.004, 0.02, log=True),
        "dropout": trial.suggest_categorical("dropout", [0.0, 0.05]),
        "decay": trial.suggest_float("decay", MIN_DEEP_DECAY, 1, log=True),
        "sparsity": trial.suggest_float("sparsity", 0.5, 20, log=True),
        "frequency_scale": trial.suggest_float("frequency_scale", 0.5, 10, log=True),
    }


MLP_MODEL = Model(
    "mlp",
    MLPEstimator(),
    space=_suggest_params,
    encoding=itemgetter("encoding"),
    trials=12,
    initial_params=_get_initial_params,
    early_stopping=EarlyStopping(),
    resources=Resources(_estimate_fit_seconds, budget_fraction=0.15, is_primary=True),
)
DEEP_MLP_MODEL = replace(
    MLP_MODEL,
    name="deep_mlp",
    estimator=DeepMLPEstimator(),
    space=_suggest_deep_params,
    encoding="smooth",
    initial_params=_get_deep_initial_params,
    resources=Resources(_estimate_fit_seconds, budget_fraction=0.2, is_primary=True),
)
