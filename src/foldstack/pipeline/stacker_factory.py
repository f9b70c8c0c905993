"""Connect a session to the ensemble layer, which operates on NumPy arrays."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd

from foldstack.arrays import Array
from foldstack.ensemble.fitted_stack import FittedStack
from foldstack.ensemble.meta_learners import CustomMetaLearner
from foldstack.ensemble.stacking import Stacker
from foldstack.models.context import FitContext
from foldstack.models.fitting import fit_estimator
from foldstack.models.sklearn_adapter import UserEstimator
from foldstack.pipeline.session import Session
from foldstack.storage.aggregation import TrialPredictions


def create_stacker(
    session: Session,
    candidates: Sequence[TrialPredictions],
    experiment_names: Sequence[str],
    named_candidates: Mapping[str, int],
) -> Stacker:
    """Return a `Stacker` with the session's metric, meta-learner and post-processing."""
    dataset = session.dataset
    meta_learner = None
    if (model := session.meta_learner) is not None:
        estimator = UserEstimator(model.estimator, dict(model.params or {}))
        context = FitContext(dataset.target, session.settings.seed)
        meta_learner = CustomMetaLearner(
            model.name,
            partial(fit_estimator, estimator, context=context),
            model.space,
            model.trials,
            None if model.encoding is None else model.get_encoding({}),
        )
    return Stacker(
        session.scorer,
        session.splits,
        dataset.training_weight,
        session.settings.seed,
        [candidate.oof for candidate in candidates],
        experiment_names,
        meta_learner=meta_learner,
        postprocess=session.postprocess,
        named_candidates=named_candidates,
        train_frame=session.shared_frame.rows.iloc[: dataset.train_row_count],
        tune_threshold=not session.is_textbook,
    )


class StackPredictions(NamedTuple):
    """The predictions after each step of the second level.

    Attributes:
        combined: The output of the ensemble method.
        unprocessed: After the threshold or the class weights.
        final: After the user's post-processing.
    """

    combined: Array
    unprocessed: Array
    final: Array


def predict_test_rows(
    stack: FittedStack,
    candidates: Sequence[TrialPredictions],
    named_candidates: Mapping[str, int],
    test_frame: pd.DataFrame,
) -> StackPredictions:
    """Apply `stack` to the test predictions of `candidates`."""
    is_blend = stack.spec.method == "blend"
    members = [candidates[index] for index in stack.spec.members]
    member_predictions = [member.blend_test if is_blend else member.test for member in members]
    combined = stack.combine(member_predictions)
    unprocessed = stack.apply_decision(combined)
    named_predictions = {name: candidates[index].test for name, index in named_candidates.items()}
    final = stack.postprocess(unprocessed, named_predictions, test_frame)
    return StackPredictions(combined, unprocessed, final)
