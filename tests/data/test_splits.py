import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from support import make_competition, make_tables, read_stored_predictions

from foldstack import FoldstackError
from foldstack.config import Settings
from foldstack.data.row_groups import build_row_groups
from foldstack.data.splits import create_splits

deterministic_examples = settings(derandomize=True, max_examples=40, deadline=None, database=None)
LABEL_ARRAYS = st.lists(st.integers(0, 3), min_size=12, max_size=60).map(np.array)


def make_splits(y, split_values=None, test_values=None, extra_count=0, **values):
    train = pd.DataFrame(index=range(len(y)))
    extra = pd.DataFrame(index=range(extra_count)) if extra_count else None
    split_values = None if split_values is None else pd.Series(split_values)
    test_values = None if test_values is None else pd.Series(test_values)
    row_groups = build_row_groups(Settings(**values), train, extra, train[:0], split_values)
    return create_splits(Settings(**values), np.array(y), row_groups, split_values, test_values)


def test_unshuffled_folds_are_stratified():
    splits = make_splits([0, 0, 1, 1, 0, 0, 1, 1], folds=4, shuffle=False)
    assert [list(validation) for _, validation in splits.split()] == [
        [0, 2],
        [1, 3],
        [4, 6],
        [5, 7],
    ]


@deterministic_examples
@given(LABEL_ARRAYS, st.integers(2, 6), st.integers(1, 3), st.integers(0, 99), st.integers(0, 3))
def test_train_rows_are_validated_once_per_repeat(y, fold_count, repeats, seed, extra_count):
    splits = make_splits(y, extra_count=extra_count, folds=fold_count, repeats=repeats, seed=seed)
    validation_indices = np.concatenate([validation for _, validation in splits.split()])
    assert np.bincount(validation_indices).tolist() == [repeats] * len(y)
    all_indices = list(range(len(y) + extra_count))
    assert all(sorted(np.concatenate(split)) == all_indices for split in splits.split())
    assert [list(indices) for indices in splits.splits[splits.refit_index]] == [all_indices, []]


@deterministic_examples
@given(
    st.lists(st.integers(0, 30), min_size=20, max_size=80).filter(lambda ids: len(set(ids)) > 9),
    st.sampled_from(["group", "holdout", "time"]),
)
def test_groups_and_dates_are_disjoint_within_each_split(values, split):
    values = np.array(values)
    splits = make_splits(values % 2, values, split=split, split_by="g", folds=3)
    assert splits.requires_refit == (split != "group")
    for training, validation in splits.splits[: splits.refit_index]:
        assert set(values[training]).isdisjoint(values[validation])
        assert split != "time" or values[training].max() < values[validation].min()


def test_holdout_is_stratified_and_excluded_from_early_stopping():
    y = np.arange(100) < 20
    splits = make_splits(y.astype(int), split="holdout", holdout=0.25)
    validation = splits.splits[0].validation_indices
    assert (splits.fold_count, len(validation), y[validation].sum()) == (1, 25, 5)
    stopping_split = splits.splits[splits.stopping_indices[0]]
    assert set(np.concatenate(stopping_split)).isdisjoint(validation)


def test_fold_column_defines_the_folds():
    fold_labels = np.arange(40) % 5 - 1
    splits = make_splits(np.zeros(40, int), fold_labels, split="column", split_by="k")
    assert splits.fold_indices.tolist() == fold_labels.tolist()


@deterministic_examples
@given(LABEL_ARRAYS, st.integers(2, 3), st.integers(0, 99))
def test_stratified_folds_are_balanced_and_deterministic(y, fold_count, seed):
    fold_indices = make_splits(y, folds=fold_count, seed=seed).fold_indices
    counts = pd.crosstab(y, fold_indices)
    assert (counts.max(axis=1) - counts.min(axis=1) <= 1).all()
    assert list(fold_indices) == list(make_splits(y, folds=fold_count, seed=seed).fold_indices)


def test_unstratified_folds_ignore_the_labels():
    y = np.arange(40) % 2
    first, second = (make_splits(labels, split="plain") for labels in (y, np.sort(y)))
    assert list(first.fold_indices) == list(second.fold_indices)


def test_seeds_and_repeats_produce_different_folds():
    y = np.arange(40) % 2
    assert list(make_splits(y).fold_indices) != list(make_splits(y, seed=1).fold_indices)
    first, _, repeated, _ = make_splits(y, folds=2, repeats=2).split()
    assert set(first.validation_indices) != set(repeated.validation_indices)


@pytest.mark.parametrize(("row_count", "expected"), [(400, 8), (2000, 4), (4000, 3)])
def test_smaller_tables_use_more_stopping_folds(row_count, expected):
    assert len(make_splits(np.arange(row_count) % 2, folds=8).stopping_indices) == expected


def test_splits_are_a_scikit_learn_splitter():
    x = np.arange(30.0)[:, None]
    predictions = cross_val_predict(LinearRegression(), x, 2 * x, cv=make_splits([0] * 30))
    np.testing.assert_allclose(predictions, 2 * x, atol=1e-9)


@pytest.mark.parametrize(
    ("split_values", "values", "message"),
    [
        (None, {"split": "group"}, "needs `split_by`"),
        (range(12), {"split_by": "g"}, "With `split_by`"),
        (list("abcdefghijkl"), {"split": "time", "split_by": "g"}, "dates or numbers"),
        ([1, 2] * 6, {"split": "time", "split_by": "g"}, "too few for 2 folds"),
        ([0] * 12, {"split": "column", "split_by": "g"}, "has 1 values"),
        (None, {"shuffle": False, "repeats": 2}, "`repeats` must be 1"),
        (None, {"split": "holdout", "holdout": 0.05}, "Too few rows"),
    ],
)
def test_invalid_split_settings_are_rejected(split_values, values, message):
    with pytest.raises(FoldstackError, match=message):
        make_splits([0] * 12, split_values, **values)


def list_windows(times, test_period_count, rows_per_period=30, **values):
    """Return the first and last time of each validation window."""
    train_times = pd.Series(times[:-test_period_count]).repeat(rows_per_period)
    strata = np.zeros(len(train_times), int)
    test_times = times[-test_period_count:]
    splits = make_splits(strata, train_times, test_times, split="time", split_by="t", **values)
    windows = [train_times.iloc[validation] for _, validation in splits.split()]
    return [(window.min(), window.max()) for window in windows]


@pytest.mark.parametrize(
    ("values", "test_period_count", "expected_starts"),
    [
        ({}, 20, [20, 40, 60, 80]),
        ({"folds": 2}, 20, [60, 80]),
        ({}, 5, [60, 65, 70, 75, 80, 85, 90, 95]),
        ({}, 45, [25, 50, 75]),
        ({"folds": 9}, 20, [10, 20, 30, 40, 50, 60, 70, 80, 90]),
        ({"folds": 3, "mirror_horizon": False}, 5, [25, 50, 75]),
        ({"folds": 2, "rows_per_period": 2}, 1, [80, 90]),
    ],
)
def test_time_windows_match_the_test_horizon(values, test_period_count, expected_starts):
    windows = list_windows(np.arange(100 + test_period_count), test_period_count, **values)
    expected_ends = [start - 1 for start in (*expected_starts[1:], 100)]
    assert windows == list(zip(expected_starts, expected_ends, strict=True))


@pytest.mark.parametrize("as_integers", [False, True])
def test_monthly_windows_span_the_test_months(as_integers):
    months = pd.date_range("2019-01-01", "2022-03-01", freq="MS")
    times = months.year * 100 + months.month if as_integers else months
    assert list_windows(times, 3, folds=2) == [(times[30], times[32]), (times[33], times[35])]


def test_first_time_window_is_not_scored():
    splits = make_splits([0] * 100, range(100), range(100, 120), split="time", split_by="t")
    assert splits.scored_indices.tolist() == list(range(40, 100))


def test_unvalidated_rows_are_excluded_from_the_meta_learner():
    train, test, sample = make_tables("regression")
    train = train.assign(t=train.index)
    competition = make_competition(train, test, sample, metric="rmse", split="time", split_by="t")
    # Zeros as the predictions of the first rows would yield an RMSE near 10.
    assert competition.train().cv_score < 1.2
    assert read_stored_predictions("output", "linear")[0]["row"].min() == 30


def test_rare_class_is_predicted_once_per_repeat():
    train, test, _ = make_tables("multiclass", row_count=59)
    train.loc[0, "y"] = "rare"
    make_competition(train, test, metric="log_loss", folds=5, repeats=2).train()
    counts = read_stored_predictions("output", "linear")[0]["id"].value_counts()
    assert counts.to_dict() == dict.fromkeys(train["id"], 2)


def test_extra_rows_are_trained_on_and_never_predicted():
    train, test, sample = make_tables(row_count=15)
    extra = make_tables(row_count=300, seed=1)[0].drop(columns="id")
    make_competition(train, test, sample, extra=extra.assign(y=1 - extra.y)).train()
    oof_predictions = read_stored_predictions("output", "linear")[0]
    assert oof_predictions["id"].tolist() == train["id"].tolist()
    # `p_1` correlates negatively with `train.y`, because the labels of `extra` are inverted.
    assert np.corrcoef(oof_predictions["p_1"], train.y)[0, 1] < -0.5


@pytest.mark.parametrize(
    "values",
    [
        {"split": "plain"},
        {"split": "holdout"},
        {"split": "holdout", "repeats": 2},
        {"split": "group", "split_by": "g"},
        {"split": "time", "split_by": "g"},
        {"split": "column", "split_by": "k"},
    ],
    ids=str,
)
def test_every_split_type_trains_a_booster(values):
    train, test, sample = make_tables(row_count=200)
    train = train.assign(g=train.index // 5, k=train.index % 3 - 1)
    result = make_competition(train, test, sample, models=["lightgbm"], **values).train()
    assert result.cv_score > 0.75
    assert "failed" not in result.summary
