"""A cache key changes with everything that a prediction depends on, and with nothing else."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import make_competition, make_tables

from foldstack.storage.hashing import get_library_versions
from foldstack.storage.keys import compute_trial_key

ROW_COUNT = 40
DETERMINISTIC_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=40)
SCALARS = (
    st.none() | st.booleans() | st.integers(-2, 2) | st.floats(0, 2) | st.text("01,", max_size=2)
)
PARAMS = st.dictionaries(st.text("ab", max_size=2), SCALARS | st.lists(SCALARS, max_size=2))


def compute_stored_key(train, test, sample, **options):
    """Train one trial in an empty output directory, and return the key of its predictions."""
    with tempfile.TemporaryDirectory() as output_directory:
        options = {"output": Path(output_directory), "method": "mean"} | options
        (member,) = make_competition(train, test, sample, **options).train().record["members"]
    return member["file"]


@pytest.fixture
def tables():
    return make_tables(row_count=ROW_COUNT)


@DETERMINISTIC_SETTINGS
@given(st.lists(PARAMS, min_size=2, max_size=8))
def test_trial_keys_are_equal_only_for_equal_params_in_any_order(params_list):
    texts = [repr(sorted(params.items())) for params in params_list]
    keys = [compute_trial_key("linear", "fit", params) for params in params_list]
    assert len(set(texts)) == len(set(keys)) == len(set(zip(texts, keys, strict=True)))
    reversed_list = [dict(reversed(params.items())) for params in params_list]
    assert keys == [compute_trial_key("linear", "fit", params) for params in reversed_list]


@pytest.mark.parametrize(
    ("role", "row_index", "column"),
    [
        ("train", 0, "a"),
        ("train", 39, "b"),
        ("train", 17, "y"),
        ("test", 0, "b"),
        ("test", 29, "a"),
    ],
)
def test_changed_cell_changes_key(tables, role, row_index, column):
    train, test, sample = tables
    original_key = compute_stored_key(train, test, sample)
    if column == "y":
        train.loc[row_index, "y"] ^= 1
    else:
        {"train": train, "test": test}[role].loc[row_index, column] += 0.001
    assert compute_stored_key(train, test, sample) != original_key


def test_splits_seed_weights_features_and_versions_change_key(tables, monkeypatch):
    train, test, sample = tables
    option_sets = [
        {},
        {"seed": 1},
        {"folds": 4},
        {"repeats": 2},
        {"shuffle": False},
        {"drop": ["a"]},
        {"features": lambda rows: rows.assign(a=-rows["a"])},
        {"extra": make_tables(row_count=20, seed=1)[0]},
    ]
    keys = [compute_stored_key(train, test, sample, **options) for options in option_sets]
    for seed in range(2):
        weighted = train.assign(w=np.random.default_rng(seed).uniform(1, 2, ROW_COUNT))
        keys.append(compute_stored_key(weighted, test, sample, weight="w"))
    monkeypatch.setitem(get_library_versions(), "scikit-learn", "0.1")
    keys.append(compute_stored_key(train, test, sample))
    assert len(set(keys)) == len(keys)


def test_irrelevant_settings_do_not_change_key(tables):
    train, test, sample = tables
    options = {"method": "rank", "competition": "other", "store_gb": 1}
    key = compute_stored_key(train, test, sample[::-1], features=lambda rows: rows, **options)
    assert key == compute_stored_key(train, test, sample)
