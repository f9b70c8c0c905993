"""Type inference, lossless parsing, and parsing of new rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

from foldstack.data.schema import Schema, find_orphan_indicators, parse_column
from foldstack.exceptions import FoldstackError

NUMBERS = [str(number) for number in range(30, 70)]
DATES = pd.date_range("2024-01-01", periods=40)


def parse_cells(cells, **options):
    tables = {"train": pd.DataFrame({"x": cells})}
    return Schema(**options).fit_transform(tables, ["x"])["train"]


def fit_mixed_schema():
    frame = pd.DataFrame(
        {
            "id": [f"{index:03}" for index in range(40)],
            "amount": [*NUMBERS[:-2], "unlimited", "1,234.5"],
            "count": ["1,000", *NUMBERS[1:]],
            "day": DATES.strftime("%d/%m/%y"),
            "color": ["Red", "Red", "RED", "NA"] * 10,
            "code": [str(2**62 + index % 3) for index in range(40)],
            "flag": ["True", "False"] * 20,
        }
    )
    schema = Schema(id_column="id")
    return schema, frame, schema.fit_transform({"train": frame}, list(frame))["train"]


def test_censored_values_keep_their_bound_and_differ_from_missing():
    frame = parse_cells(["<20", "80+", "unknown", "", *map(str, range(400))])
    np.testing.assert_array_equal(frame["x"][:5], [20, 80, np.nan, np.nan, 0])
    indicators = frame[["x (text: <20)", "x (text: 80+)", "x (text: unknown)"]]
    np.testing.assert_array_equal(indicators[:5], np.eye(5, 3))


def test_unparsed_tokens_among_dates_differ_from_missing():
    frame = parse_cells(["never", "2024-02-30", "", *DATES.astype(str)])
    assert frame["x"].tolist() == [pd.NaT] * 3 + list(DATES)
    assert not frame[:3].duplicated().any()


@pytest.mark.parametrize(
    "cells",
    [
        NUMBERS + ["unlimited"] * 500 + ["<1"] * 460,
        ["007", "07", "7", "12"],
        [str(10**30), str(10**30 + 1)],
        ["51,000 mi.", "8 mi."],
    ],
)
def test_column_stays_text_if_numbers_would_lose_values(cells):
    assert parse_cells(cells)["x"].tolist() == cells


@pytest.mark.parametrize("convert", [str, int])
def test_large_integers_stay_exact(convert):
    codes = [9_100_000_000_000_000_001, 9_100_000_000_000_000_002]
    assert parse_cells(list(map(convert, codes)))["x"].tolist() == codes


@pytest.mark.parametrize("date_format", ["%m/%d/%y", "%d-%b-%y", "%d.%m.%y 00:00"])
@pytest.mark.parametrize(
    "years", [range(1930, 2017), range(1915, 2005), range(2020, 2041), [1970, 2024]]
)
def test_two_digit_years_stay_in_order(years, date_format):
    dates = pd.DatetimeIndex([f"{year}-03-25" for year in years])
    assert parse_cells(dates.strftime(date_format))["x"].tolist() == list(dates)


def test_parse_column_returns_nan_for_censored_value():
    assert np.isnan(parse_column(pd.Series(["<20", *NUMBERS]), None, None)[0])


def test_indicators_of_absent_or_hidden_columns_are_orphans():
    names = ["a", "a (text: x)", "b (text: x)", "c", "c (text: x)"]
    assert find_orphan_indicators(names, {"c"}) == {"b (text: x)", "c (text: x)"}


def test_transform_of_single_rows_matches_fit_transform():
    schema, frame, expected = fit_mixed_schema()
    schema = pickle.loads(pickle.dumps(schema))
    frame = frame.iloc[:, ::-1].rename(columns=str.upper).assign(unused="x")
    for index in (0, 2, 3, 38, 39):
        actual = schema.transform(frame.iloc[[index]])
        pd.testing.assert_frame_equal(actual, expected.iloc[[index]].reset_index(drop=True))


def test_transform_accepts_typed_values_without_id():
    schema, _, expected = fit_mixed_schema()
    typed = expected[list(schema.column_types_)].drop(columns="id")
    pd.testing.assert_frame_equal(schema.transform(typed)[list(typed)], typed)


def test_transform_rejects_absent_and_retyped_columns():
    schema, frame, _ = fit_mixed_schema()
    with pytest.raises(FoldstackError, match="lacks the column 'count', 'day'"):
        schema.transform(frame.drop(columns=["count", "day"]))
    with pytest.raises(
        FoldstackError, match="'count' contained numbers in training, but has 'many'"
    ):
        schema.transform(frame.assign(count="many"))


@pytest.mark.parametrize(
    ("column_type", "cells", "expected"),
    [
        ("category", ["1", "1.0", "02"], ["1", "1", "02"]),
        ("category", [1.0, 2.0], ["1", "2"]),
        ("text", ["Red", "RED", "1"], ["Red", "RED", "1"]),
        ("number", ["51,000 mi.", "3"], [51000, 3]),
        ("date", ["20240101", "20240102"], list(DATES[:2])),
        ("date", [1704067200, 1704153600], list(DATES[:2])),
        ("date", ["2024-01-01", "never"], [DATES[0], pd.NaT]),
    ],
)
def test_column_types_override_inference(column_type, cells, expected):
    assert parse_cells(cells, column_types={"X": column_type})["x"].tolist() == expected


@pytest.mark.parametrize(
    ("column_types", "message"),
    [
        ({"x": "number"}, "sets 'x' to 'number', but that column contains 'red'"),
        ({"x": "date"}, "sets 'x' to 'date'"),
        ({"xx": "text"}, "Did you mean 'x'"),
    ],
)
def test_column_types_reject_invalid_entries(column_types, message):
    with pytest.raises(FoldstackError, match=message):
        parse_cells(["red"], column_types=column_types)
