"""The woman-child-group rule, and the post-processing that lets the stack override it.

Both follow Chris Deotte's public Kaggle notebooks.
"""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from foldstack import Model, Predictions

# The stack overrides the group rule only at or beyond these survival probabilities. They are the
# notebook's constants: 891 rows are too few to select them by cross-validation.
SURVIVAL_THRESHOLD = 0.90
DEATH_THRESHOLD = 0.08
MIN_CONFIDENCE = 0.55
MAX_CONFIDENCE = 0.95
THIRD_CLASS = 3


class GroupRule:
    """Predicts survival from sex, title and the outcomes in the passenger's group.

    Men die. A woman survives unless all of her group died. A boy dies unless all of his survived.
    """

    def fit(self, frame: pd.DataFrame, y: NDArray[Any]) -> Self:
        """Estimate the fixed rule's accuracy, so that the meta-learner can weight it."""
        accuracy = np.mean(self.predict(frame) == y)
        self.confidence_ = np.clip(accuracy, MIN_CONFIDENCE, MAX_CONFIDENCE)
        return self

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        """Return whether each passenger survives, with shape (row_count,)."""
        # A group with no labelled member gets the majority outcome of its passenger class.
        is_unlabelled_group = (frame["in_group"] == 1) & (frame["group_known"] == 0)
        majority_outcome = (frame["Pclass"] < THIRD_CLASS).astype(float)
        survival_rate = frame["group_survival"].mask(is_unlabelled_group, majority_outcome)
        is_surviving_woman = (frame["woman"] == 1) & (survival_rate > 0)
        is_surviving_boy = (frame["boy"] == 1) & (survival_rate == 1)
        return (is_surviving_woman | is_surviving_boy).to_numpy()

    def predict_proba(self, frame: pd.DataFrame) -> NDArray[Any]:
        """Return the probabilities of death and survival, with shape (row_count, 2)."""
        probabilities = np.where(self.predict(frame), self.confidence_, 1 - self.confidence_)
        return np.column_stack([1 - probabilities, probabilities])


MODELS = [Model("group_rule", GroupRule(), encoding="frame")]


def adjust(oof: Predictions, new: Predictions) -> NDArray[Any]:
    """Return the group rule's prediction for `new`, except where the stack is confident."""
    if "group_rule" not in new.models:
        return new.final
    is_confident = (new.final >= SURVIVAL_THRESHOLD) | (new.final <= DEATH_THRESHOLD)
    return np.where(is_confident, new.final, new.models["group_rule"])
