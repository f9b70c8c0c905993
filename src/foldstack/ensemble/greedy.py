"""Greedy ensemble selection with replacement, also known as hill climbing."""

import numpy as np

from foldstack.arrays import Array
from foldstack.data.target import Target

ROUND_COUNT = 24
MAX_MEMBER_COUNT = 12


def compute_greedy_weights(
    target: Target, loss_inputs: Array, sample_weight: Array | None
) -> Array:
    """Repeatedly add the candidate that most reduces the loss of the selected candidates' mean.

    Args:
        target: Defines the loss.
        loss_inputs: The result of `target.compute_loss_inputs` for each candidate, stacked along
            the first axis. The second axis is the rows.
        sample_weight: Shape (row_count,), or None for equal weights.

    Returns:
        Weights of shape (candidate_count,) that sum to 1. At most `MAX_MEMBER_COUNT` are positive.
    """
    candidate_count, row_count = loss_inputs.shape[:2]
    if sample_weight is None:
        sample_weight = np.ones(row_count)
    sample_weight = sample_weight.astype(loss_inputs.dtype)

    selection_counts = np.zeros(candidate_count)
    selected_sum = np.zeros_like(loss_inputs[0])
    eligible_indices = np.arange(candidate_count)
    for selected_count in range(1, ROUND_COUNT + 1):
        mean_inputs = (loss_inputs[eligible_indices] + selected_sum) / selected_count
        losses = target.compute_sample_losses(mean_inputs) @ sample_weight
        best_index = eligible_indices[np.argmin(losses)]
        selection_counts[best_index] += 1
        selected_sum += loss_inputs[best_index]
        if np.count_nonzero(selection_counts) == MAX_MEMBER_COUNT:
            eligible_indices = np.flatnonzero(selection_counts)
    return selection_counts / ROUND_COUNT
