"""Everything that differs between target types: transforms, losses and link functions.

Predictions have shape (row_count, output_count): one column per class, one column of numbers, or
one column per target. They are stored and scored on the original scale, and trained and combined
on the scale of `Target.transform`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from foldstack.arrays import Array

PredictionType = Literal["label", "probability", "number"]
TrainingLoss = Literal["squared", "absolute", "log", "log_absolute", "relative", "relative_squared"]
TargetKind = Literal["regression", "binary", "multiclass", "multilabel", "multioutput"]

PROBABILITY_EPSILON = 1e-6  # Added to a probability before its logarithm is taken.
MAX_LOGIT = 35
MAX_LOG_PREDICTION = 700  # exp overflows float64 slightly above this value.
MIN_RELATIVE_RESIDUAL = 0.05


@dataclass(frozen=True)
class MetricRequirements:
    """The properties of a metric that determine the target type and the submission format.

    Attributes:
        metric_name: The name used in error messages.
        needs: The type of prediction that the metric scores.
        train_on: The loss that regression models minimise.
        is_ordinal: Whether the score depends on the order of the classes.
        requires_binary: Whether the score is defined for one positive class of two.
        top_k: The number of ranked labels per submission row, or 0.
    """

    metric_name: str
    needs: PredictionType
    train_on: TrainingLoss = "squared"
    is_ordinal: bool = False
    requires_binary: bool = False
    top_k: int = 0


@dataclass(frozen=True)
class Target(ABC):
    """The type of a target, with its transform, loss and link function.

    Attributes:
        name: The column name.
        classes: The labels in code order; a binary target's positive class is last. Empty unless
            this is a single classification target.
        is_log: Whether models train on log(1 + y).
        is_absolute: Whether the regression loss is the absolute error.
    """

    name: str
    classes: tuple[str, ...] = ()
    is_log: bool = False
    is_absolute: bool = False

    @property
    @abstractmethod
    def kind(self) -> TargetKind:
        """The name of the target type."""

    @property
    def components(self) -> tuple[Target, ...]:
        """The single targets that this target consists of."""
        return (self,)

    @property
    def is_classification(self) -> bool:
        """Whether predictions are probabilities."""
        return bool(self.components[0].classes)

    @property
    def output_count(self) -> int:
        """The number of prediction columns."""
        return len(self.prediction_columns)

    @property
    def score_count(self) -> int:
        """The number of columns on the link scale."""
        return self.output_count

    @property
    def prediction_columns(self) -> list[str]:
        """The names of the prediction columns in stored and exported tables."""
        return [f"p_{label}" for label in self.classes] or ["prediction"]

    @property
    def dtype(self) -> type:
        """The dtype of stored predictions."""
        return np.float32 if self.is_classification else np.float64

    def transform(self, values: Array) -> Array:
        """Convert target values or predictions to the training scale."""
        return np.log1p(np.maximum(values, 0)) if self.is_log else values

    def inverse_transform(self, values: Array) -> Array:
        """Convert predictions from the training scale to the original scale."""
        return np.expm1(np.clip(values, 0, MAX_LOG_PREDICTION)) if self.is_log else values

    def compute_loss(self, y_pred: Array, y_true: Array, sample_weight: Array | None) -> float:
        """Return the mean loss that both levels are tuned on. Inputs are on the training scale."""
        sample_losses = self.compute_sample_losses(self.compute_loss_inputs(y_pred, y_true))
        return float(np.average(sample_losses, weights=sample_weight))

    def to_user_shape(self, predictions: Array) -> Array:
        """Return shape (row_count,) for binary and regression targets, else `predictions`."""
        return predictions

    def from_user_shape(self, values: Array) -> Array:
        """Invert `to_user_shape`."""
        return values[:, None] if values.ndim == 1 else values

    def drop_redundant_column(self, predictions: Array) -> Array:
        """Remove the negative class's column of a binary target."""
        return predictions

    def normalize(self, predictions: Array) -> Array:
        """Return valid probabilities, or the unchanged predictions of a regression target."""
        return predictions

    def split_predictions(self, predictions: Array) -> list[Array]:
        """Return one array per component, each of shape (row_count, its output_count)."""
        return [predictions]

    def join_predictions(self, component_predictions: Sequence[Array]) -> Array:
        """Invert `split_predictions`."""
        return component_predictions[0]

    def split_labels(self, y: Array) -> list[Array]:
        """Return one array of shape (row_count,) per component."""
        return [y]

    def decode_labels(self) -> Array:
        """Return `classes` as numbers if they are distinct numbers, and otherwise as strings."""
        numbers = pd.to_numeric(pd.Series(self.classes), errors="coerce")
        is_numeric = numbers.notna().all() and numbers.is_unique
        return numbers.to_numpy() if is_numeric else np.array(self.classes)

    @abstractmethod
    def encode_as_predictions(self, y: Array) -> Array:
        """Return the perfect predictions for `y`, of shape (row_count, output_count)."""

    @abstractmethod
    def compute_loss_inputs(self, y_pred: Array, y_true: Array) -> Array:
        """Return the residual, or the true class's probability, of each row.

        The result is affine in `y_pred`, so a blend's loss inputs are the blend of its members'.
        Its shape is (row_count,), or (row_count, target_count) for a `MultiTarget`.
        """

    @abstractmethod
    def compute_sample_losses(self, loss_inputs: Array) -> Array:
        """Return the loss of each row, of shape (..., row_count)."""

    @abstractmethod
    def apply_link(self, predictions: Array) -> Array:
        """Return scores of shape (..., row_count, score_count): logits for probabilities."""

    @abstractmethod
    def apply_inverse_link(self, scores: Array) -> Array:
        """Convert scores of shape (row_count, score_count) to predictions."""

    @abstractmethod
    def compute_gradient_and_hessian(
        self, inputs: Array, y_pred: Array, y_true: Array, sample_weight: Array
    ) -> tuple[Array, Array]:
        """Differentiate the summed loss with respect to a linear meta-learner's coefficients.

        Args:
            inputs: Link-scale inputs, of shape (input_count, row_count, score_count).
            y_pred: The meta-learner's current predictions.
            y_true: Class codes, or values on the training scale.
            sample_weight: Shape (row_count,).

        Returns:
            The gradient and the Hessian, up to a common constant factor.
        """

    @abstractmethod
    def combine_votes(self, member_predictions: Array) -> Array:
        """Reduce shape (member_count, row_count, output_count) by majority vote or median."""


class RegressionTarget(Target):
    """A numeric target."""

    @property
    def kind(self) -> TargetKind:
        return "regression"

    def to_user_shape(self, predictions: Array) -> Array:
        return predictions[:, -1]

    def encode_as_predictions(self, y: Array) -> Array:
        return y[:, None]

    def compute_loss_inputs(self, y_pred: Array, y_true: Array) -> Array:
        return y_pred[:, 0] - y_true

    def compute_sample_losses(self, loss_inputs: Array) -> Array:
        return np.abs(loss_inputs) if self.is_absolute else np.square(loss_inputs)

    def apply_link(self, predictions: Array) -> Array:
        return predictions

    def apply_inverse_link(self, scores: Array) -> Array:
        return scores

    def compute_gradient_and_hessian(
        self, inputs: Array, y_pred: Array, y_true: Array, sample_weight: Array
    ) -> tuple[Array, Array]:
        residuals = self.compute_loss_inputs(y_pred, y_true)
        design = inputs[..., 0]
        if self.is_absolute:  # Iteratively reweighted least squares.
            min_residual = MIN_RELATIVE_RESIDUAL * np.abs(residuals).mean() + 1e-300
            sample_weight = sample_weight / np.maximum(np.abs(residuals), min_residual)
        return design @ (sample_weight * residuals), (design * sample_weight) @ design.T

    def combine_votes(self, member_predictions: Array) -> Array:
        return np.median(member_predictions, axis=0)


class MulticlassTarget(Target):
    """A target with one label per row."""

    @property
    def kind(self) -> TargetKind:
        return "multiclass"

    def normalize(self, predictions: Array) -> Array:
        return predictions / predictions.sum(axis=1, keepdims=True)

    def encode_as_predictions(self, y: Array) -> Array:
        return np.eye(self.output_count, dtype=np.float32)[y]

    def compute_loss_inputs(self, y_pred: Array, y_true: Array) -> Array:
        return y_pred[np.arange(len(y_true)), y_true]

    def compute_sample_losses(self, loss_inputs: Array) -> Array:
        return -np.log(loss_inputs + PROBABILITY_EPSILON)

    def apply_link(self, predictions: Array) -> Array:
        log_probabilities = np.log(predictions + PROBABILITY_EPSILON)
        return log_probabilities - log_probabilities.mean(axis=-1, keepdims=True)

    def apply_inverse_link(self, scores: Array) -> Array:
        return self.normalize(np.exp(scores - scores.max(axis=1, keepdims=True)))

    def compute_gradient_and_hessian(
        self, inputs: Array, y_pred: Array, y_true: Array, sample_weight: Array
    ) -> tuple[Array, Array]:
        expected_inputs = np.einsum("mrk,rk->mr", inputs, y_pred)
        true_class_inputs = inputs[:, np.arange(len(y_true)), y_true]
        gradient = (expected_inputs - true_class_inputs) @ sample_weight
        scaled_inputs = (inputs * np.sqrt(y_pred * sample_weight[:, None])).reshape(len(inputs), -1)
        second_moment = scaled_inputs @ scaled_inputs.T
        return gradient, second_moment - (expected_inputs * sample_weight) @ expected_inputs.T

    def combine_votes(self, member_predictions: Array) -> Array:
        votes = sum(
            self.encode_as_predictions(predictions.argmax(axis=1))
            for predictions in member_predictions
        )
        # The mean counts as half a vote, which breaks ties and keeps every probability positive.
        return (votes + member_predictions.mean(axis=0) / 2) / (len(member_predictions) + 0.5)


class BinaryTarget(MulticlassTarget):
    """A target with two classes. The link scale has one column, the positive class's logit."""

    @property
    def kind(self) -> TargetKind:
        return "binary"

    @property
    def score_count(self) -> int:
        return 1

    def to_user_shape(self, predictions: Array) -> Array:
        return predictions[:, 1]

    def from_user_shape(self, values: Array) -> Array:
        values = super().from_user_shape(values)
        return values if values.shape[1] > 1 else np.hstack([1 - values, values])

    def drop_redundant_column(self, predictions: Array) -> Array:
        return predictions[..., 1:]

    def apply_link(self, predictions: Array) -> Array:
        smoothed = predictions + PROBABILITY_EPSILON
        return np.log(smoothed[..., 1:] / smoothed[..., :1])

    def apply_inverse_link(self, scores: Array) -> Array:
        return self.from_user_shape(1 / (1 + np.exp(-np.clip(scores, -MAX_LOGIT, MAX_LOGIT))))

    def compute_gradient_and_hessian(
        self, inputs: Array, y_pred: Array, y_true: Array, sample_weight: Array
    ) -> tuple[Array, Array]:
        probabilities = y_pred[:, 1]
        design = inputs[..., 0]
        gradient = design @ (sample_weight * (probabilities - y_true))
        curvature = sample_weight * probabilities * (1 - probabilities)
        return gradient, (design * curvature) @ design.T


@dataclass(frozen=True)
class MultiTarget(Target):
    """Several binary targets or several regression targets. The loss is the mean over targets.

    `y` has shape (row_count, target_count). Predictions have one column per target, which contains
    the positive class's probability or the number. Build one with `create_multi_target`.
    """

    targets: tuple[Target, ...] = ()

    @property
    def kind(self) -> TargetKind:
        return "multilabel" if self.is_classification else "multioutput"

    @property
    def components(self) -> tuple[Target, ...]:
        return self.targets

    @property
    def prediction_columns(self) -> list[str]:
        prefix = "p_" if self.is_classification else "prediction_"
        return [prefix + target.name for target in self.targets]

    def normalize(self, predictions: Array) -> Array:
        return np.clip(predictions, 0, 1) if self.is_classification else predictions

    def split_predictions(self, predictions: Array) -> list[Array]:
        return [
            target.from_user_shape(predictions[:, index])
            for index, target in enumerate(self.targets)
        ]

    def join_predictions(self, component_predictions: Sequence[Array]) -> Array:
        return np.column_stack([predictions[:, -1] for predictions in component_predictions])

    def split_labels(self, y: Array) -> list[Array]:
        return list(y.T)

    def encode_as_predictions(self, y: Array) -> Array:
        return y.astype(self.dtype)

    def compute_loss_inputs(self, y_pred: Array, y_true: Array) -> Array:
        return np.where(y_true, y_pred, 1 - y_pred) if self.is_classification else y_pred - y_true

    def compute_sample_losses(self, loss_inputs: Array) -> Array:
        # All components have the same elementwise loss.
        return self.targets[0].compute_sample_losses(loss_inputs).mean(axis=-1)

    def apply_link(self, predictions: Array) -> Array:
        if not self.is_classification:
            return predictions
        class_probabilities = np.stack([1 - predictions, predictions], axis=-1)
        return self.targets[0].apply_link(class_probabilities)[..., 0]

    def apply_inverse_link(self, scores: Array) -> Array:
        return self.join_predictions(
            [
                target.apply_inverse_link(scores[:, [index]])
                for index, target in enumerate(self.targets)
            ]
        )

    def compute_gradient_and_hessian(
        self, inputs: Array, y_pred: Array, y_true: Array, sample_weight: Array
    ) -> tuple[Array, Array]:
        component_predictions = self.split_predictions(y_pred)
        derivatives = [
            target.compute_gradient_and_hessian(
                inputs[..., [index]], component_predictions[index], y_true[:, index], sample_weight
            )
            for index, target in enumerate(self.targets)
        ]
        gradients, hessians = zip(*derivatives, strict=True)
        return np.mean(gradients, axis=0), np.mean(hessians, axis=0)

    def combine_votes(self, member_predictions: Array) -> Array:
        predictions_by_member = map(self.split_predictions, member_predictions)
        predictions_by_target = zip(*predictions_by_member, strict=True)
        return self.join_predictions(
            [
                target.combine_votes(np.stack(predictions))
                for target, predictions in zip(self.targets, predictions_by_target, strict=True)
            ]
        )


def create_classification_target(name: str, classes: Sequence[str]) -> Target:
    """Return a `BinaryTarget` for two `classes`, and otherwise a `MulticlassTarget`."""
    target_type = BinaryTarget if len(classes) == 2 else MulticlassTarget
    return target_type(name, tuple(classes))


def create_multi_target(targets: Sequence[Target]) -> MultiTarget:
    """Combine binary targets, or regression targets that have the same transform and loss."""
    return MultiTarget(
        name=", ".join(target.name for target in targets),
        is_log=targets[0].is_log,
        is_absolute=targets[0].is_absolute,
        targets=tuple(targets),
    )


def rank_classes(probabilities: Array, top_k: int) -> Array:
    """Return the codes of each row's `top_k` most probable classes, in descending order."""
    return np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
