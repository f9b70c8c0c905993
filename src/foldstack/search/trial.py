"""The state of one trial."""

from dataclasses import dataclass, field
from typing import Literal

import optuna

from foldstack.models.context import Params
from foldstack.storage.aggregation import TrialPredictions
from foldstack.storage.experiments import ArtifactReference

TrialStatus = Literal["running", "complete", "pruned", "failed"]


@dataclass
class Trial:
    """One set of parameters, from sampling to its predictions.

    Attributes:
        number: Its index in the search.
        params: Its parameters. Early stopping adds `rounds`.
        optuna_trial: The trial in the sampler's in-memory study.
        key: Identifies it in the stored study.
        status: Whether it is running, complete, pruned or failed.
        budget_seconds: The core-seconds that a time budget allows it.
        remaining_seconds: The core-seconds that its unfinished fits are expected to take.
        seconds: The core-seconds of its finished fits.
        screening_loss: The loss on the first few folds, on which it may be pruned.
        loss: The OOF loss.
        error: The message of its failure.
        is_timed_out: Whether it failed by a timeout.
        is_screened: Whether its early-stopping fits have finished.
        is_truncated: Whether a time budget truncated its early stopping, or pruned it.
        artifact_keys: The keys that it has used so far.
        reference: Where its predictions are stored.
        predictions: In memory while the trial is among its model's best.
    """

    number: int
    params: Params
    optuna_trial: optuna.Trial
    key: str
    status: TrialStatus = "running"
    budget_seconds: float | None = None
    remaining_seconds: float = 0.0
    seconds: float = 0.0
    screening_loss: float | None = None
    loss: float | None = None
    error: str = ""
    is_timed_out: bool = False
    is_screened: bool = False
    is_truncated: bool = False
    artifact_keys: list[str] = field(default_factory=list)
    reference: ArtifactReference | None = None
    predictions: TrialPredictions | None = None
