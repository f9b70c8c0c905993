"""The columns that `ColumnExpander` derives, and their precision in float32."""

import pickle

import numpy as np
import pandas as pd
import pytest

from foldstack.features.expansion import ColumnExpander

INDICES = np.arange(200)
TAGS = np.array(["action", "crime", "drama", "family", "music", "sci fi", "war", "western"])
HAS_TAG = (INDICES[:, None] + 1) >> np.arange(len(TAGS)) & 1 == 1
DATES = pd.date_range("2024-01-01", periods=len(INDICES), freq="7h")
EXAMPLES = {
    "number": INDICES / 7,
    "infinite": np.where(INDICES == 0, np.inf, INDICES),
    "code": pd.array([None, *(2**62 + INDICES[1:] % 5)], "Int64"),
    "unix_time": 1_700_000_000 + INDICES**2,
    "date": pd.Series(DATES).mask(INDICES == 0),
    "category": [None, *TAGS[INDICES[1:] % len(TAGS)]],
    "unit": [None, *(f"{index},000 mi." for index in INDICES[1:])],
    "tags": ["|".join(TAGS[row]) for row in HAS_TAG],
    "free_text": [f"the {TAGS[index % 8]} film was w{index} today" for index in INDICES],
    "dates_and_text": [f"word {index}" if index % 2 else str(DATES[index]) for index in INDICES],
}


def expand_values(values, column_type=None):
    columns = ColumnExpander(column_type).fit_transform(pd.Series(values, name="x"))
    return {column.name: column for column in columns}


@pytest.mark.parametrize(
    "values",
    [
        1_700_000_000 + np.arange(100_001),
        np.r_[0, 2**24 + INDICES, 2**40 + INDICES],
        -(2**30) + INDICES * 3,
        9_100_000_000_000_000_000 + INDICES,
        1e9 + INDICES / 1000,
        1e300 * (1 + INDICES / 1e9),
        np.array([-np.inf, 1e20, np.inf]),
    ],
)
def test_distinct_numbers_stay_ordered_in_float32(values):
    encoded = expand_values(values)["x"].values.astype(np.float32)
    assert np.isfinite(encoded).all()
    assert (np.diff(encoded) > 0).all()


def test_float32_distinct_numbers_are_unchanged():
    values = [0.1 + 0.2, 0.3, np.nan, -5e6]
    np.testing.assert_array_equal(expand_values(values)["x"].values, values)


def test_recurring_large_integers_are_also_categories():
    assert len(expand_values(EXAMPLES["code"])["x (code)"].levels) == 5


@pytest.mark.parametrize(
    "values", [DATES.as_unit("s").asi8, DATES.as_unit("ns").asi8, DATES.strftime("%Y%m%d").map(int)]
)
def test_numeric_dates_expand_to_calendar_fields(values):
    np.testing.assert_array_equal(expand_values(values)["x (weekday)"].values, DATES.day_of_week)


def test_text_expands_to_embedded_numbers_and_their_pattern():
    cells = [f"{index},000 {'km' if index % 2 else 'mi.'}" for index in INDICES[1:]]
    columns = expand_values([*cells, "unlimited"])
    np.testing.assert_array_equal(columns["x (number 1)"].values, [*INDICES[1:] * 1000, np.nan])
    assert columns["x (pattern)"].levels.tolist() == ["# km", "# mi.", "unlimited"]


def test_numeric_lists_expand_to_one_column_per_position():
    columns = expand_values([f"[{index / 4}, {-index}]" for index in INDICES])
    np.testing.assert_array_equal(columns["x (number 1)"].values, INDICES / 4)
    np.testing.assert_array_equal(columns["x (number 2)"].values, -INDICES)


@pytest.mark.parametrize("join_tags", ["|".join, "; ".join, str])
def test_tag_lists_expand_to_one_indicator_per_tag(join_tags):
    columns = expand_values([join_tags(TAGS[row].tolist()) for row in HAS_TAG])
    indicators = [columns[f"x (has {tag})"].values for tag in TAGS]
    np.testing.assert_array_equal(np.transpose(indicators), HAS_TAG)


def test_free_text_with_numbers_expands_to_topics():
    assert "x (topic 1)" in expand_values(EXAMPLES["free_text"])


def test_dates_among_many_non_date_strings_expand_to_calendar_fields():
    weekdays = expand_values(EXAMPLES["dates_and_text"])["x (weekday)"].values
    np.testing.assert_array_equal(weekdays, np.where(INDICES % 2, np.nan, DATES.day_of_week))


@pytest.mark.parametrize("name", EXAMPLES)
def test_transform_of_single_rows_matches_fit_transform(name):
    values = pd.Series(EXAMPLES[name], name=name)
    expander = ColumnExpander()
    expected = expander.fit_transform(values)
    expander = pickle.loads(pickle.dumps(expander))
    for index in (0, 1, 150):
        actual = expander.transform(values.iloc[[index]])
        assert [column.name for column in actual] == [column.name for column in expected]
        np.testing.assert_array_equal(
            [column.values[0] for column in actual], [column.values[index] for column in expected]
        )


def test_unseen_text_has_no_code_but_keeps_its_number():
    expander = ColumnExpander()
    expander.fit_transform(pd.Series(EXAMPLES["unit"], name="x"))
    columns = {column.name: column.values for column in expander.transform(pd.Series(["5 mi."]))}
    assert np.isnan(columns["x"]).all()
    assert columns["x (number 1)"].tolist() == [5]


def test_column_type_overrides_inference():
    assert expand_values([1.0, 2.0, np.nan], "category")["x"].levels.tolist() == ["1", "2"]
    assert list(expand_values(EXAMPLES["unit"], "category")) == ["x", "x (count)"]
    assert list(expand_values(EXAMPLES["unix_time"], "number")) == ["x"]
    assert "x (length)" in expand_values(["a good film", "a bad book"], "text")


def test_free_text_column_retains_raw_strings():
    expander = ColumnExpander()
    fitted_column = expander.fit_transform(pd.Series(EXAMPLES["free_text"], name="x"))[0]
    new_column = expander.transform(pd.Series(["an unseen film", None]))[0]
    assert fitted_column.texts.tolist() == EXAMPLES["free_text"]
    assert new_column.texts.tolist() == ["an unseen film", ""]
    assert expand_values(EXAMPLES["unit"])["x"].texts is None


@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
def test_day_count_has_wall_clock_origin(time_zone):
    dates = pd.DatetimeIndex(["1970-01-11", "1970-01-13"], tz=time_zone)
    column = expand_values(dates)["x (days)"]
    assert (column.values + column.origin).tolist() == [10, 12]
