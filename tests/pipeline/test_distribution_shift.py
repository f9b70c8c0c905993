"""Column shifts and adversarial validation."""

import pytest
from support import make_tables

from foldstack.pipeline.distribution_shift import (
    build_pooled_sample,
    compute_column_shifts,
    run_adversarial_validation,
)


def make_sample(row_count=400, **test_columns):
    train = make_tables(row_count=row_count)[0].drop(columns="y")
    test = make_tables(row_count=row_count, seed=1)[0].drop(columns="y").assign(**test_columns)
    # Codes that are unique in both tables are not a shift.
    train["id"] = [f"code{2 * index}x" for index in range(row_count)]
    test["id"] = [f"code{2 * index + 1}x" for index in range(row_count)]
    return build_pooled_sample(train, test, {"id": "category"})


def test_column_shifts_list_only_the_shifted_columns():
    sample = make_sample(b=lambda test: test["b"] + 1, colour="red")
    assert compute_column_shifts(sample).shifted_names == ["colour", "b"]


def test_adversarial_auc_is_at_chance_without_a_shift():
    result = run_adversarial_validation(make_sample())
    assert result.auc == pytest.approx(0.5, abs=0.06)
    assert not result.is_significant


def test_adversarial_validation_detects_a_joint_shift_without_marginal_shifts():
    sample = make_sample(b=lambda test: test["a"])
    result = run_adversarial_validation(sample)
    assert compute_column_shifts(sample).shifted_names == []
    assert result.is_significant
    assert set(list(result.gain_fractions)[:2]) == {"a", "b"}


def test_adversarial_validation_is_skipped_below_minimum_row_count():
    assert run_adversarial_validation(make_sample(row_count=10)) is None
