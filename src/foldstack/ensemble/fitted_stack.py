"""The fitted level 2: from the members' predictions to the final predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.arrays import Array
from foldstack.data.target import Target
from foldstack.ensemble.combiners import Combiner
from foldstack.ensemble.postprocessing import Postprocessor
from foldstack.ensemble.spec import EnsembleSpec
from foldstack.ensemble.thresholds import Decision, apply_decision

# Bounds the memory of the stacked member predictions.
BATCH_CELL_COUNT = 200_000


@dataclass(frozen=True)
class FittedStack:
    """A picklable combiner, decision and post-processor, to be applied in that order.

    All predictions have shape (row_count, output_count) and the target's original scale.
    """

    target: Target
    spec: EnsembleSpec
    combiner: Combiner
    decision: Decision
    postprocessor: Postprocessor | None = None

    @property
    def weights(self) -> Array | None:
        """The unnormalized weight of each of `spec.members`; None for a user's meta-learner."""
        return self.combiner.weights

    @property
    def required_members(self) -> list[int]:
        """The indices in `spec.members` of the members that `combine` reads. Never empty."""
        if self.weights is None:
            return list(range(len(self.spec.members)))
        # An intercept-only model still takes the row count from one member.
        return np.flatnonzero(self.weights).tolist() or [0]

    @property
    def has_postprocessor(self) -> bool:
        """Whether `postprocess` calls a user's `adjust` function."""
        return self.postprocessor is not None

    @property
    def accessed_names(self) -> set[str]:
        """The names of the models whose predictions `adjust` has read."""
        return set() if self.postprocessor is None else self.postprocessor.accessed_names

    def combine(self, member_predictions: Sequence[Array | None]) -> Array:
        """Apply the combiner.

        Args:
            member_predictions: One item for each of `spec.members`. Items at indices other than
                `required_members` are ignored and may be None.

        Raises:
            ValueError: The item count is wrong, or a required item is None.
        """
        member_count = len(self.spec.members)
        if len(member_predictions) != member_count:
            raise ValueError(
                f"member_predictions has {len(member_predictions)} items; expected {member_count}."
            )
        required_predictions = {}
        for member_index in self.required_members:
            predictions = member_predictions[member_index]
            if predictions is None:
                raise ValueError(f"member_predictions[{member_index}] is required, but is None.")
            required_predictions[member_index] = predictions
        # Any finite values can replace a member of weight 0.
        placeholder = next(iter(required_predictions.values()))
        members = [required_predictions.get(index, placeholder) for index in range(member_count)]
        return combine_rows(self.target, self.combiner, members, np.arange(len(placeholder)))

    def apply_decision(self, predictions: Array) -> Array:
        """Apply the tuned threshold, class weights or cut points, if `decision` has any."""
        return apply_decision(self.target, self.decision, predictions)

    def postprocess(
        self, predictions: Array, named_predictions: Mapping[str, Array], frame: pd.DataFrame
    ) -> Array:
        """Apply the user's `adjust` function, if there is one. See `Postprocessor.transform`."""
        if self.postprocessor is None:
            return predictions
        return self.postprocessor.transform(predictions, named_predictions, frame)


def combine_rows(
    target: Target, combiner: Combiner, member_predictions: Sequence[Array], row_indices: Array
) -> Array:
    """Apply `combiner` to `row_indices` of the original-scale `member_predictions`, in batches."""
    if len(row_indices) == 0:
        return np.empty((0, target.output_count))
    batch_count = len(row_indices) * target.output_count // BATCH_CELL_COUNT + 1
    batches = []
    for batch_indices in np.array_split(row_indices, batch_count):
        batch = np.array([member.take(batch_indices, axis=0) for member in member_predictions])
        batches.append(combiner.predict(target.transform(batch)))
    return target.inverse_transform(np.concatenate(batches))
