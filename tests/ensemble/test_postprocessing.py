"""The user's `adjust` function in nested CV and in a fitted stack."""

import pickle

import numpy as np
import pytest
from ensemble.builders import make_binary_labels, make_case, make_probabilities

from foldstack import FoldstackError
from foldstack.ensemble.spec import EnsembleSpec

MEAN_SPEC = EnsembleSpec("mean", [0], [1.0])
Y = make_binary_labels(60)
CANDIDATES = make_probabilities(Y, 2)


def fit_stack(postprocess):
    case = make_case(Y, "log_loss", folds=3)
    names = {"first": 0, "second": 1}
    stacker = case.make_stacker(CANDIDATES, postprocess=postprocess, named_candidates=names)
    return case, stacker.fit(MEAN_SPEC, {})


def predict_known_mean(known, new):
    mean = known.models["second"].mean() * known.y.mean()
    known.y[:] = 0
    return np.full_like(new.final, mean)


def test_known_rows_exclude_the_predicted_rows():
    row_sets = []

    def record_rows(known, new):
        row_sets.append((set(known.rows["day"]), set(new.rows["day"])))
        return 1 - new.final

    stacker = make_case(Y, "log_loss", folds=3).make_stacker(CANDIDATES, postprocess=record_rows)
    evaluation = stacker.evaluate("mean")
    stacker.fit(evaluation.spec, {})
    assert all(known_rows.isdisjoint(new_rows) for known_rows, new_rows in row_sets)
    assert evaluation.postprocessed_row_count == len(Y)
    scores = evaluation.stage_scores
    assert scores["post-processing"].score > scores["meta-learner"].score


def test_accessed_names_are_complete_without_test_rows():
    _, stack = fit_stack(predict_known_mean)
    assert stack.accessed_names == {"second"}


def test_restored_stack_keeps_the_known_predictions_unmodified():
    case, stack = fit_stack(predict_known_mean)
    restored = pickle.loads(pickle.dumps(stack))
    expected = CANDIDATES[1].mean() * Y.mean()
    for _ in range(2):
        result = restored.postprocess(np.array([[0.5, 0.5]]), {}, case.frame[:1])
        np.testing.assert_allclose(result, [[1 - expected, expected]], rtol=1e-6)


@pytest.mark.parametrize(
    ("postprocess", "message"),
    [
        (lambda _, new: new.final[1:], "in the shape of `new.final`"),
        (lambda _, new: new.final * np.nan, "finite numbers"),
        (lambda _, new: new.final + 1, "probabilities, from 0 to 1"),
        (lambda _, new: new.models["absent"], "`adjust` failed.*KeyError"),
    ],
)
def test_invalid_results_are_rejected(postprocess, message):
    with pytest.raises(FoldstackError, match=message):
        fit_stack(postprocess)
