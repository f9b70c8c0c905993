"""Each prediction is written with its row's id, and leaked columns are not features."""

import itertools

import numpy as np
import pandas as pd
import pytest
from support import make_competition, make_tables, write_competition

from foldstack import Competition, FoldstackError


def make_grid_tables(shop_count=3, aisle_count=4):
    """Return train rows, and test rows with their targets, where y = 100 * shop + 10 * aisle."""
    weeks = pd.date_range("2021-01-01", periods=8, freq="7D").strftime("%Y-%m-%d")
    rows = itertools.product(weeks, range(1, shop_count + 1), range(1, aisle_count + 1))
    frame = pd.DataFrame(rows, columns=["week", "shop", "aisle"])[["shop", "aisle", "week"]]
    frame["y"] = 100 * frame["shop"] + 10 * frame["aisle"]
    is_test = frame["week"] >= weeks[6]
    return frame[~is_test], frame[is_test].reset_index(drop=True)


def make_shuffled_sample(test, id_pattern):
    """Return a sample in another row order, whose `y` contains the true targets."""
    ids = [id_pattern.format(**row) for row in test.to_dict("records")]
    return pd.DataFrame({"Id": ids, "y": test["y"]}).sample(frac=1, random_state=0)


def predict_sample(train, test, sample, **settings):
    competition = make_competition(
        train, test.drop(columns="y"), sample.assign(y=0), metric="rmse", **settings
    )
    return competition.train().submission


def assert_matches_targets(submission, sample):
    id_columns = sample.columns.drop("y")
    assert list(submission) == list(sample)
    assert submission[id_columns].values.tolist() == sample[id_columns].astype(str).values.tolist()
    np.testing.assert_allclose(submission["y"].astype(float), sample["y"], atol=4)


@pytest.mark.parametrize(
    "id_pattern", ["{shop}_{aisle}_{week}", "{week}|{aisle}x{shop}", "S{shop:03}-A{aisle}-{week}"]
)
def test_joined_sample_ids_are_matched_to_test_columns(id_pattern):
    train, test = make_grid_tables()
    sample = make_shuffled_sample(test, id_pattern)
    assert_matches_targets(predict_sample(train, test, sample), sample)


def test_interchangeable_key_columns_require_the_id_setting():
    train, test = make_grid_tables(aisle_count=3)
    sample = make_shuffled_sample(test, "{aisle}_{shop}_{week}")
    with pytest.raises(FoldstackError, match=r"pair the rows differently. Set `id`"):
        predict_sample(train, test, sample)
    submission = predict_sample(train, test, sample, id=["aisle", "shop", "week"])
    assert_matches_targets(submission, sample)


@pytest.mark.parametrize("id_setting", [None, "shop,aisle,week"])
def test_several_id_columns_are_copied_and_remain_features(id_setting):
    train, test = make_grid_tables()
    sample = test.sample(frac=1, random_state=0)
    assert_matches_targets(predict_sample(train, test, sample, id=id_setting), sample)


def test_prefixed_sample_ids_are_matched_to_any_test_column():
    train, test = make_grid_tables()
    test["row"] = np.arange(len(test))[::-1]
    sample = make_shuffled_sample(test, "test_{row}")
    assert_matches_targets(predict_sample(train, test, sample), sample)


def test_positional_pairing_requires_row_numbers_or_the_id_setting():
    train, test = make_grid_tables()
    sample = pd.DataFrame({"Id": np.arange(len(test)) + 1, "y": test["y"]})
    assert_matches_targets(predict_sample(train, test, sample), sample)
    sample["Id"] = sample["Id"].to_numpy()[::-1]
    with pytest.raises(FoldstackError, match=r"not row numbers.*Set `id`"):
        predict_sample(train, test, sample)
    assert_matches_targets(predict_sample(train, test, sample, id=[]), sample)


def test_unnamed_test_column_determines_the_row_order(tmp_path):
    train, test = make_grid_tables()
    sample = pd.DataFrame({"Id": test.index, "y": test["y"]})
    write_competition(tmp_path, "regression", (train, test, sample.assign(y=0)), models=["linear"])
    test.drop(columns="y").sample(frac=1, random_state=0).to_csv(tmp_path / "input/test.csv")
    assert_matches_targets(Competition(tmp_path).train().submission, sample)


@pytest.mark.parametrize("missing_value", [np.nan, "", "NA", "?"])
def test_column_that_is_empty_in_test_is_not_a_feature(missing_value):
    train, test, sample = make_tables()
    expected = make_competition(train, test, sample, output="baseline").train()
    leaked_tables = train.assign(leak=train["y"]), test.assign(leak=missing_value), sample
    result = make_competition(*leaked_tables, output="leaked").train()
    assert (result.csv, result.cv_score) == (expected.csv, expected.cv_score)


@pytest.mark.parametrize(("placeholder", "header"), [("", "Probability"), (0, "y")])
def test_target_is_inferred_when_test_has_a_placeholder_for_it(placeholder, header):
    train, test, sample = make_tables()
    sample = sample.rename(columns={"y": header})
    expected = make_competition(train, test, sample, output="baseline").train()
    result = make_competition(train, test.assign(y=placeholder), sample, output="other").train()
    assert result.csv == expected.csv
