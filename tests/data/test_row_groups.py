import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold
from support import make_competition

from foldstack.config import Settings
from foldstack.data.row_groups import build_row_groups
from foldstack.data.splits import create_splits


def make_rows(row_count, seed=0):
    values = np.random.default_rng(seed).normal(size=(row_count, 2))
    return pd.DataFrame(values, columns=["a", "b"])


def repeat_rows(frame, count=4):
    return frame.loc[frame.index.repeat(count)].reset_index(drop=True)


def build_cv_splits(train, test=None, extra=None, split_values=None, **values):
    """Return the `CVSplits`, and those of its splits that have validation rows."""
    settings = Settings(**values)
    if settings.split_by and split_values is None:
        split_values = pd.concat([train, extra], ignore_index=True)[settings.split_by]
    extra = None if extra is None else extra.reindex(columns=train.columns)
    test = train[:0] if test is None else test.reindex(columns=train.columns)
    row_groups = build_row_groups(settings, train, extra, test, split_values)
    y = (train["a"] > 0.5).to_numpy(int)
    cv_splits = create_splits(settings, y, row_groups, split_values)
    return cv_splits, cv_splits.splits[: cv_splits.refit_index]


def count_leaked_rows(train, splits):
    values = train["a"].to_numpy()
    return sum(
        np.isin(values[validation], values[training]).sum() for training, validation in splits
    )


@pytest.mark.parametrize("test", [make_rows(50, seed=1), None], ids=["new_rows", "no_test"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"split": "plain", "repeats": 2}, {"split": "holdout"}, {"shuffle": False}],
    ids=str,
)
def test_duplicates_stay_in_one_fold(settings, test):
    train = repeat_rows(make_rows(80)).assign(counter=np.arange(320.0))
    assert count_leaked_rows(train, build_cv_splits(train, test, **settings)[1]) == 0


def test_duplicates_in_different_groups_stay_in_one_fold():
    train = repeat_rows(make_rows(80), 2)
    groups = pd.Series(np.arange(160) // 3)
    settings = {"split": "group", "split_by": "g", "folds": 3}
    splits = build_cv_splits(train, make_rows(20, seed=1), split_values=groups, **settings)[1]
    assert count_leaked_rows(train, splits) == 0
    assert all(
        set(groups[training]).isdisjoint(groups[validation]) for training, validation in splits
    )


def test_grouped_duplicates_are_stratified_and_reported(caplog):
    caplog.set_level("INFO", "foldstack")
    train = repeat_rows(make_rows(80))
    splits = build_cv_splits(train, make_rows(50, seed=1), folds=4)[1]
    positive_counts = [(train["a"][validation] > 0.5).sum() for _, validation in splits]
    assert np.ptp(positive_counts) <= 4
    assert "240 of 320 train rows repeat" in caplog.text


@pytest.mark.parametrize(
    ("train", "test", "settings"),
    [
        (make_rows(300), make_rows(50, seed=1), {}),
        (make_rows(300).iloc[[0, *range(300)]], make_rows(50, seed=1), {}),
        (repeat_rows(make_rows(80)), make_rows(80), {}),
        (make_rows(900).round(), None, {}),
        (repeat_rows(make_rows(80)), make_rows(50, seed=1), {"group_duplicates": False}),
    ],
    ids=["distinct", "one_copy", "test_repeats_train", "coincidences", "disabled"],
)
def test_folds_match_stratified_kfold_without_biasing_duplicates(train, test, settings):
    splits = build_cv_splits(train, test, folds=4, **settings)[1]
    expected = StratifiedKFold(4, shuffle=True, random_state=0).split(train, train["a"] > 0.5)
    assert [list(split[1]) for split in splits] == [list(split[1]) for split in expected]


def test_group_duplicates_setting_overrides_the_test_rate():
    train = repeat_rows(make_rows(80))
    splits = build_cv_splits(train, make_rows(80), group_duplicates=True)[1]
    assert count_leaked_rows(train, splits) == 0


def test_duplicated_noise_scores_near_chance():
    distinct = make_rows(100).assign(y=np.random.default_rng(2).integers(2, size=100))
    train = repeat_rows(distinct).reset_index(names="id")
    test = make_rows(50, seed=1).assign(id=range(400, 450))
    assert make_competition(train, test, models=["extra_trees"]).train().cv_score < 0.7


@pytest.mark.parametrize("split", ["group", "holdout", "column", "time"])
def test_extra_rows_satisfy_the_split_constraints(split):
    train = make_rows(120).assign(g=np.arange(120) // 10 * 2)
    extra = make_rows(31, seed=1).assign(g=[*range(30), np.nan])
    values = np.r_[train["g"], extra["g"]]
    cv_splits, splits = build_cv_splits(train, extra=extra, split=split, split_by="g")
    extra_indices = np.arange(120, 151)
    for training, validation in splits[: cv_splits.fold_count]:
        if split == "time":
            is_expected = extra["g"] < values[validation].min()
        else:
            is_expected = ~extra["g"].isin(values[validation])
        assert training[training >= 120].tolist() == extra_indices[is_expected].tolist()
    if split != "column":
        for training, validation in splits:
            assert set(values[training]).isdisjoint(values[validation])
        assert cv_splits.groups[122] == cv_splits.groups[10]


@pytest.mark.parametrize("columns", [["a", "b"], ["a"]])
def test_extra_copies_of_validation_rows_are_excluded(columns):
    train = make_rows(100)
    extra = pd.concat([train[:40], make_rows(20, seed=1)])[columns]
    cv_splits, splits = build_cv_splits(train, make_rows(30, seed=2), extra)
    for training, validation in splits:
        expected = set(range(100, 160)) - set(100 + validation[validation < 40])
        assert set(training[training >= 100]) == expected
    assert cv_splits.groups[100:140].tolist() == cv_splits.groups[:40].tolist()


def test_extra_rows_that_match_by_chance_are_kept():
    train, test, extra = (make_rows(400, seed).round() for seed in range(3))
    splits = build_cv_splits(train, test, extra)[1]
    assert all((training >= 400).sum() == 400 for training, _ in splits)


@pytest.mark.parametrize("times", [np.arange(60), pd.date_range("2020-01-01", periods=60)])
def test_undated_rows_train_only_the_refit(times):
    train = make_rows(60).assign(g=pd.Series(times).shift())
    cv_splits, splits = build_cv_splits(train, split="time", split_by="g")
    assert all(0 not in np.concatenate(split) for split in splits)
    training, validation = cv_splits.splits[-1]
    assert (training.tolist(), validation.tolist()) == (list(range(60)), [])
