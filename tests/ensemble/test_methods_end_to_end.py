"""Each ensemble method through the public interface."""

import numpy as np
import pytest
from scipy.special import logit
from support import (
    DEFAULT_METRICS,
    TEST_ROW_COUNT,
    make_competition,
    make_tables,
    read_stored_predictions,
)

from foldstack.ensemble.spec import METHODS

SCORE_RANGES = {"binary": (0.85, 1), "multiclass": (0, 0.9), "regression": (0, 1.5)}


@pytest.mark.parametrize("target_type", DEFAULT_METRICS)
def test_every_method_produces_a_valid_submission(target_type):
    competition = make_competition(
        *make_tables(target_type), metric=DEFAULT_METRICS[target_type], models=["linear", "knn"]
    )
    assert set(competition.train().record["methods"]) == set(METHODS)
    min_score, max_score = SCORE_RANGES[target_type]
    for method in METHODS:
        result = competition.stack(method=method)
        assert result.record["level2"]["method"] == method
        assert len(result.submission) == TEST_ROW_COUNT
        if method != "vote":
            assert min_score < result.cv_score < max_score


def test_mean_averages_all_fold_models_and_blend_uses_the_last():
    competition = make_competition(*make_tables())
    competition.train()
    _, test_predictions = read_stored_predictions("output", "linear")
    fold_predictions = test_predictions.pivot(index="row", columns="fold", values="p_1")
    mean = competition.stack(method="mean").submission["y"].astype(float)
    blend = competition.stack(method="blend").submission["y"].astype(float)
    np.testing.assert_allclose(mean, fold_predictions.mean(axis=1), atol=1e-6)
    assert np.corrcoef(logit(blend), logit(fold_predictions[2]))[0, 1] > 1 - 1e-6
