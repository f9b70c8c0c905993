from dataclasses import replace

import pytest

from foldstack import DatasetStatistics
from foldstack.models.registry import BUILT_IN_MODELS
from foldstack.search.statistics import estimate_trial_seconds


@pytest.mark.parametrize(("name", "expected_ratio"), [("svm", 7), ("extra_trees", 7), ("mlp", 1)])
def test_trial_cost_includes_each_separately_fitted_target(name, expected_ratio):
    single_target = DatasetStatistics(10_000, 5000, 30, 0, 30, 1, 5, 600)
    seven_targets = replace(single_target, tree_count=7, target_count=7)
    model = BUILT_IN_MODELS[name]
    ratio = estimate_trial_seconds(model, seven_targets) / estimate_trial_seconds(
        model, single_target
    )
    assert ratio == pytest.approx(expected_ratio, rel=0.1)
