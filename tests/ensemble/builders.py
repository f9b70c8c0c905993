"""Builders of level-2 inputs from synthetic labels and predictions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from foldstack.config import validate_settings
from foldstack.data.dataset import load_dataset
from foldstack.data.splits import CVSplits, build_splits
from foldstack.ensemble.stacking import Stacker
from foldstack.evaluation.metrics import find_metric
from foldstack.evaluation.scorer import Scorer


@dataclass
class StackingCase:
    scorer: Scorer
    splits: CVSplits
    frame: pd.DataFrame

    def expand_predictions(self, candidates):
        """Convert each candidate from the user's shape to the stored shape and dtype."""
        target = self.scorer.target
        return [target.from_user_shape(values).astype(target.dtype) for values in candidates]

    def make_stacker(self, candidates, **options):
        experiment_names = [f"model_{index}" for index in range(len(candidates))]
        predictions = self.expand_predictions(candidates)
        options = {"train_frame": self.frame, **options}
        return Stacker(self.scorer, self.splits, None, 0, predictions, experiment_names, **options)


def make_case(y, metric_name, **setting_values):
    """Return a case without a test table. A two-dimensional `y` has a column per target."""
    labels = pd.DataFrame(y).add_prefix("y")
    target_names = list(labels) if y.ndim == 2 else "y0"
    values = {"metric": metric_name, "target": target_names, **setting_values}
    settings = validate_settings(values)
    metric = find_metric(metric_name, None)
    train = labels.assign(day=np.arange(len(y)) / 2)
    dataset = load_dataset({"train": train}, settings, metric.requirements)
    splits = build_splits(settings, dataset, dataset.train, dataset.test)
    return StackingCase(
        Scorer(metric, dataset.target, dataset.y, None, splits), splits, dataset.train
    )


def make_binary_labels(shape, seed=100):
    return np.random.default_rng(seed).integers(0, 2, shape)


def make_probabilities(y, candidate_count, seed=0):
    """Return informative positive-class probabilities of shape (candidate_count, *y.shape)."""
    noise = np.random.default_rng(seed).normal(size=(candidate_count, *y.shape))
    return expit(y - 0.5 + noise)


def predict_final(stack, oof_predictions):
    members = [oof_predictions[index] for index in stack.spec.members]
    return stack.apply_decision(stack.combine(members))
