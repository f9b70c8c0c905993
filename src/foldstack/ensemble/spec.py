"""The description of an ensemble that a run record stores."""

from dataclasses import dataclass, field
from typing import Any

METHODS = ("stack", "blend", "greedy", "mean", "rank", "vote")

Params = dict[str, Any]


@dataclass(frozen=True)
class EnsembleSpec:
    """The result of ensemble selection. Fitting it again requires no search.

    Attributes:
        method: One of `METHODS`.
        members: Indices into the candidates.
        weights: One weight for each member. The linear meta-learner uses them as its prior.
        params: The meta-learner's hyperparameters.
    """

    method: str
    members: list[int]
    weights: list[float]
    params: Params = field(default_factory=dict)
