"""Detect test rows that follow the train rows in time, and measure their horizon."""

import re
from collections.abc import Iterable

import pandas as pd

# Two time-ordered folds need one period to train on and two to validate.
MIN_PERIOD_COUNT = 3
MIN_NON_MISSING_FRACTION = 0.9
PERIOD_TOKEN_PATTERN = re.compile(
    r"(year|yr|season|quarter|month|week|day|hour|date|dt|time|timestamp|datetime|period|epoch"
    r"|era)s?"
)
NAME_TOKEN_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# The integer ranges of YYYY, YYYYMM and YYYYMMDD.
CALENDAR_RANGES = ((1900, 2100), (1900_01, 2100_12), (1900_01_01, 2100_12_31))


def find_time_column(train_frame: pd.DataFrame, test_frame: pd.DataFrame) -> str | None:
    """Find a date or period column whose test values all follow its train values.

    The last train period may continue into the test rows. A numeric column qualifies only if its
    name or its values denote a period, so a row counter does not.

    Args:
        train_frame: The parsed train rows, with the id column.
        test_frame: The parsed test rows.

    Returns:
        The column's name, or None. Dates take priority, then the column with the most periods.
    """
    priorities = {}
    for name in train_frame.columns.intersection(test_frame.columns, sort=False):
        train_times, test_times = train_frame[name], test_frame[name]
        is_date = train_times.dtype.kind == test_times.dtype.kind == "M"
        if not is_date:
            if not (_has_period_name(name) or _has_calendar_values(train_times)):
                continue
            train_times = pd.to_numeric(train_times, errors="coerce")
            test_times = pd.to_numeric(test_times, errors="coerce")
        if _is_forecast(train_times, test_times) and train_times.nunique() >= MIN_PERIOD_COUNT:
            priorities[name] = (is_date, train_times.nunique())
    return max(priorities, key=priorities.__getitem__, default=None)


def count_horizon_periods(train_times: pd.Series, test_times: pd.Series) -> int | None:
    """Measure the span from the end of train to the end of test, as a number of train periods.

    Returns:
        The number of distinct `train_times` within that span of the end of train, or None if the
        test rows do not follow the train rows.
    """
    if train_times.dtype.kind != "M":
        test_times = pd.to_numeric(test_times, errors="coerce")
    elif test_times.dtype.kind != "M":
        return None
    if not _is_forecast(train_times, test_times):
        return None
    periods = train_times.dropna().drop_duplicates().sort_values()
    train_end = periods.iloc[-1]
    if train_times.dtype.kind != "M" and _is_in_ranges(periods, CALENDAR_RANGES[1:]):
        # Differences of YYYYMM and YYYYMMDD codes are not durations.
        return int(test_times[test_times > train_end].nunique())
    # Half a step is the tolerance for the unequal lengths of months and years.
    window_start = train_end - (test_times.max() - train_end) + periods.diff().median() / 2
    return max(int((periods > window_start).sum()), 1)


def _is_forecast(train_times: pd.Series, test_times: pd.Series) -> bool:
    """Return whether `test_times` start no earlier than `train_times` end, and end later."""
    for times in (train_times, test_times):
        if times.empty or times.notna().mean() < MIN_NON_MISSING_FRACTION:
            return False
    train_end = train_times.max()
    return bool(test_times.min() >= train_end and test_times.max() > train_end)


def _has_period_name(name: str) -> bool:
    return any(
        PERIOD_TOKEN_PATTERN.fullmatch(token.lower()) for token in NAME_TOKEN_PATTERN.findall(name)
    )


def _is_in_ranges(values: pd.Series, ranges: Iterable[tuple[int, int]]) -> bool:
    minimum, maximum = values.min(), values.max()
    return any(start <= minimum and maximum <= end for start, end in ranges)


def _has_calendar_values(values: pd.Series) -> bool:
    if values.dtype.kind not in "iuf" or not _is_in_ranges(values, CALENDAR_RANGES):
        return False
    non_missing_values = values.dropna()
    # A row counter can lie in a calendar range too, but its values do not repeat.
    is_repeating = 2 * non_missing_values.nunique() <= len(non_missing_values)
    return bool(is_repeating and (non_missing_values % 1 == 0).all())
