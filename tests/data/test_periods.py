import numpy as np
import pandas as pd
import pytest

from foldstack.data.periods import find_time_column

TRAIN_ROW_COUNT = 40
DATES = pd.date_range("2021-01-01", periods=50)
COUNTER = np.arange(50.0)


def find_column(**columns):
    frame = pd.DataFrame(columns)
    return find_time_column(frame[:TRAIN_ROW_COUNT], frame[TRAIN_ROW_COUNT:])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", DATES),
        ("sold", DATES.where(COUNTER != 3)),
        ("sold", DATES[np.arange(50) // 7]),
        ("Jahr", 2010 + COUNTER // 10),
        ("code", 202001 + COUNTER // 5),
        ("WeekNumber", COUNTER // 5),
        ("year", (1950 + np.arange(50)).astype(str)),
    ],
)
def test_time_column_is_found_when_test_follows_train(name, values):
    assert find_column(row=COUNTER, **{name: values}) == name


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("row", COUNTER),
        ("serial", 1950 + COUNTER),
        ("customer", COUNTER // 5),
        ("date", DATES[np.arange(50) * 7 % 50]),
        ("date", DATES[::-1]),
        ("year", 2020 + COUNTER // 20),
        ("year", np.full(50, np.nan)),
        ("weekday", ["Monday"] * 50),
    ],
)
def test_time_column_is_not_found_in_counters_or_overlapping_periods(name, values):
    assert find_column(**{name: values}) is None


def test_time_column_prefers_dates_to_years():
    assert find_column(year=2010 + COUNTER // 10, date=DATES) == "date"
