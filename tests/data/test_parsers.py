"""The notations of numbers, dates and categories."""

import logging

import numpy as np
import pandas as pd
import pytest

from foldstack.data.schema import Schema, parse_column
from foldstack.data.text import match_name
from foldstack.exceptions import FoldstackError


def parse_cells(*cells, decimal=None, day_first=None):
    return parse_column(pd.Series(cells, name="x"), decimal, day_first)


def parse_tables(train_row, test_row):
    tables = {"train": pd.DataFrame([train_row] * 20), "test": pd.DataFrame([test_row] * 20)}
    return Schema().fit_transform(tables, list(train_row))


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-2", ""],
        ["1234,5", "-2", "NA"],
        ["1,234.5", " -2 ", "?"],
        ["1.234,5", "-2", "n/a"],
        ["1\xa0234,5", "2-", ""],
        ["\uff11234.5", "\u22122", "#DIV/0!"],
        ["$1,234.50", "($2)", "-"],
    ],
)
def test_number_notations_parse_to_same_values(cells):
    np.testing.assert_array_equal(parse_cells(*cells), [1234.5, -2, np.nan])


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-03-25"],
        ["01/02/2024", "25/03/2024"],
        ["2/1/2024", "3/25/2024"],
        ["01.02.24", "25.03.24"],
        ["1 Feb 2024", "March 25, 2024"],
    ],
)
def test_date_notations_parse_to_same_values(cells):
    assert parse_cells(*cells).tolist() == [pd.Timestamp(2024, 2, 1), pd.Timestamp(2024, 3, 25)]


def test_ambiguous_notation_requires_setting():
    with pytest.raises(FoldstackError, match="day_first"):
        parse_cells("01/02/2024")
    with pytest.raises(FoldstackError, match="decimal"):
        parse_cells("1,234")
    assert parse_cells("01/02/2024", day_first=True)[0].month == 2
    assert parse_cells("1,234", decimal=",")[0] == 1.234


def test_letter_case_is_normalized_except_in_short_codes():
    expected = ["Red", "Red", "Red", "aa", "Aa"]
    assert parse_cells("Red", "Red", "RED.", "aa", "Aa").tolist() == expected


def test_rare_unparsed_token_keeps_column_type_and_is_logged(caplog):
    caplog.set_level(logging.INFO, "foldstack")
    dates = pd.date_range("2024-01-01", periods=40)
    assert parse_cells("soon", *dates.astype(str)).tolist() == [pd.NaT, *dates]
    assert "'soon'" in caplog.text
    np.testing.assert_array_equal(parse_cells("few", *map(str, range(40))), [np.nan, *range(40)])
    assert parse_cells("1", "2", "3+").tolist() == ["1", "2", "3+"]


def test_decimal_mark_is_detected_per_table():
    frames = parse_tables({"a": "0.5", "b": "1,234"}, {"a": "0,5", "b": "1.234"})
    assert pd.concat(frames).drop_duplicates().to_dict("records") == [{"a": 0.5, "b": 1234}]


@pytest.mark.parametrize(
    ("train_cell", "test_cell"),
    [("2024-02-01", "45323"), ("1", "yes"), ("25/01/2024", "01/25/2024")],
)
def test_inconsistent_notation_between_tables_is_rejected(train_cell, test_cell):
    with pytest.raises(FoldstackError, match=r"olumn 'a'.* Use one (date )?format"):
        parse_tables({"a": train_cell}, {"a": test_cell})


def test_match_name_requires_unique_match():
    assert match_name("sale price", ["id", "Sale_Price"]) == "Sale_Price"
    assert match_name("AB", ["ab", "Ab"]) is None
