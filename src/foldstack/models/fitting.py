"""Fit any `Estimator` on any target: absent classes, target scale, several targets and seeds."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import MultiTarget, create_classification_target
from foldstack.models.baselines import ConstantEstimator
from foldstack.models.context import FitContext, Params
from foldstack.models.early_stopping import stack_curves
from foldstack.models.estimator import Estimator, Predictor, select_weights

SEED_MODULUS = 2**31


@dataclass(frozen=True)
class ClassSubsetPredictor:
    """Assigns probability 0 to the classes that `predictor` was not trained on."""

    predictor: Predictor
    class_codes: Array
    class_count: int

    def predict(self, X: Any) -> Array:
        """See `Predictor.predict`."""
        return self.predictor.predict(X) @ np.eye(self.class_count)[self.class_codes]


@dataclass(frozen=True)
class RescaledPredictor:
    """Maps the predictions for a standardized target back to its scale."""

    predictor: Predictor
    mean: Array
    scale: Array

    def predict(self, X: Any) -> Array:
        """See `Predictor.predict`."""
        return self.predictor.predict(X).astype(float) * self.scale + self.mean


@dataclass(frozen=True)
class MultiTargetPredictor:
    """Joins the predictions of one predictor for each target."""

    predictors: Sequence[Predictor]
    target: MultiTarget

    def predict(self, X: Any) -> Array:
        """See `Predictor.predict`."""
        predictions = [predictor.predict(X) for predictor in self.predictors]
        return self.target.join_predictions(predictions)


@dataclass(frozen=True)
class AveragePredictor:
    """Averages the predictions of several seeds."""

    predictors: Sequence[Predictor]

    def predict(self, X: Any) -> Array:
        """See `Predictor.predict`."""
        return np.mean([predictor.predict(X) for predictor in self.predictors], axis=0)


def fit_estimator(
    estimator: Estimator,
    params: Params,
    X: Any,
    y: Array,
    sample_weight: Array | None,
    context: FitContext,
    seed_count: int = 1,
) -> Predictor:
    """Fit copies of `estimator` with `params`, and return their mean over `seed_count` seeds."""
    predictors: list[Predictor] = []
    for seed_index in range(seed_count):
        seed = (context.seed + seed_index) % SEED_MODULUS
        seed_context = replace(context, seed=seed, seed_index=seed_index)
        fits = [
            _fit_target(estimator, target_params, X, target_y, sample_weight, target_context)
            for target_params, target_y, target_context in _split_targets(
                estimator, params, y, seed_context
            )
        ]
        if len(fits) > 1:
            assert isinstance(context.target, MultiTarget)
            predictors.append(MultiTargetPredictor(fits, context.target))
        else:
            predictors.append(fits[0])
    return predictors[0] if seed_count == 1 else AveragePredictor(predictors)


def compute_loss_curves(
    estimator: Estimator,
    params: Params,
    X: Any,
    y: Array,
    sample_weight: Array | None,
    context: FitContext,
) -> tuple[Array, float | None, bool]:
    """Fit with early stopping on `context.monitor`.

    Returns:
        The losses, of shape (round_count, fit_count) with one fit for each separately fitted
        target; the monotonic time at which the first round ended, if one did; and whether the
        timeout truncated a curve.
    """
    monitors = []
    for target_params, target_y, target_context in _split_targets(estimator, params, y, context):
        _fit_target(estimator, target_params, X, target_y, sample_weight, target_context)
        assert target_context.monitor is not None
        monitors.append(target_context.monitor)
    curves = [np.array(monitor.losses or [0.0]) for monitor in monitors]
    is_truncated = any(monitor.is_truncated for monitor in monitors)
    return stack_curves(curves).T, monitors[0].start_time, is_truncated


def _split_targets(
    estimator: Estimator, params: Params, y: Array, context: FitContext
) -> list[tuple[Params, Array, FitContext]]:
    """Return the parameters, targets and context of each separate fit."""
    components = context.target.components
    if len(components) == 1 or estimator.supports_multi_target:
        return [(params, y, context)]
    fits = []
    for index, component in enumerate(components):
        monitor = context.monitor
        if monitor is not None:
            timeout = None if monitor.timeout is None else monitor.timeout / len(components)
            monitor = replace(monitor, y=monitor.y[:, index], timeout=timeout, losses=[])
        cache = context.cache.setdefault(("target", index), {})
        target_context = replace(context, target=component, monitor=monitor, cache=cache)
        target_params = params
        if isinstance(params.get("rounds"), list):
            target_params = params | {"rounds": params["rounds"][index]}
        fits.append((target_params, np.ascontiguousarray(y[:, index]), target_context))
    return fits


def _fit_target(
    estimator: Estimator,
    params: Params,
    X: Any,
    y: Array,
    sample_weight: Array | None,
    context: FitContext,
) -> Predictor:
    if (y == y[0]).all():
        return ConstantEstimator().fit(X, y, sample_weight, context)
    estimator = copy.copy(estimator).set_params(**params)
    if context.target.classes:
        return _fit_present_classes(estimator, X, y, sample_weight, context)
    if context.target.is_classification or not estimator.standardizes_target:
        return estimator.fit(X, y, sample_weight, context)
    # Boosters store targets as float32 and have absolute thresholds on the split gain.
    mean = y.mean(axis=0)
    scale = np.where(y.std(axis=0) > 0, y.std(axis=0), 1.0)
    if context.monitor is not None:
        context.monitor.y = (context.monitor.y - mean) / scale
    estimator.fit(X, (y - mean) / scale, sample_weight, context)
    return RescaledPredictor(estimator, mean, scale)


def _fit_present_classes(
    estimator: Estimator, X: Any, y: Array, sample_weight: Array | None, context: FitContext
) -> Predictor:
    """Fit on the classes that have enough rows, renumbered from 0 as most libraries require."""
    classes = context.target.classes
    class_counts = np.bincount(y, minlength=len(classes))
    class_codes = np.flatnonzero(class_counts >= estimator.min_class_rows)
    if len(class_codes) == len(classes):
        return estimator.fit(X, y, sample_weight, context)
    monitor = context.monitor
    if monitor is not None:
        selected = _select_classes(class_codes, monitor.X, monitor.y, monitor.sample_weight)
        monitor.X, monitor.y, monitor.sample_weight = selected
    if len(class_codes) < 2 or (monitor is not None and len(monitor.y) == 0):
        return ConstantEstimator().fit(X, y, sample_weight, context)
    present_classes = tuple(classes[code] for code in class_codes)
    subset_target = create_classification_target(context.target.name, present_classes)
    X, y, sample_weight = _select_classes(class_codes, X, y, sample_weight)
    estimator.fit(X, y, sample_weight, replace(context, target=subset_target))
    return ClassSubsetPredictor(estimator, class_codes, len(classes))


def _select_classes(
    class_codes: Array, X: Any, y: Array, sample_weight: Array | None
) -> tuple[Any, Array, Array | None]:
    is_selected = np.isin(y, class_codes)
    renumbered_y = np.searchsorted(class_codes, y[is_selected])
    return X[is_selected], renumbered_y, select_weights(sample_weight, is_selected)
